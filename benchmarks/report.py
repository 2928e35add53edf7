"""The results, as a Markdown table and as JSON."""

import os
import platform
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import psutil

from benchmarks.measuring import Figure


@dataclass
class Report:
    hardware: str
    versions: dict[str, str] = field(default_factory=lambda: {"Python": platform.python_version()})
    figures: dict[str, dict[str, Figure]] = field(default_factory=dict)  # By system, then by label.
    failures: list[str] = field(default_factory=list)

    def markdown(self) -> str:
        systems = list(self.figures)
        labels = dict.fromkeys(label for figures in self.figures.values() for label in figures)
        rows = [["", *systems], ["---", *["---:"] * len(systems)], *map(self._row, labels)]
        paragraphs = ["\n".join(f"| {' | '.join(row)} |" for row in rows)]
        if len(systems) > 1:
            paragraphs.append(
                f"In brackets: how many times better the first column ({systems[0]}) is. Below 1, it loses."
            )
        paragraphs.append(f"{self.hardware}. {', '.join(' '.join(pair) for pair in self.versions.items())}.")
        return "\n\n".join([*paragraphs, *(f"FAILED: {failure}" for failure in self.failures)])

    def json(self) -> dict[str, Any]:
        figures = {
            system: {label: {"value": figure.value, **asdict(figure)} for label, figure in figures.items()}
            for system, figures in self.figures.items()
        }
        return {"hardware": self.hardware, "versions": self.versions, "figures": figures, "failures": self.failures}

    def _row(self, label: str) -> list[str]:
        figures = [by_label.get(label) for by_label in self.figures.values()]
        usual = next(figure.note for figure in figures if figure)
        cells = [f"{label} ({usual})" if usual else label]
        for column, figure in enumerate(figures):
            cell = _number(figure.value) if figure else ""
            if figure and column and (first := figures[0]) and min(figure.value, first.value) > 0:
                ratio = first.value / figure.value if figure.more_is_better else figure.value / first.value
                cell += f" ({_number(ratio, digits=2)}x)"
            cells.append(f"{cell}, {figure.note}" if figure and figure.note not in ("", usual) else cell)
        return cells


def describe_hardware() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    return f"{cores} cores of {models[0]}, {memory:.0f} GiB, {platform.system()} {platform.release()}"


def _number(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"

"""The results of systems side by side, as Markdown and as JSON."""

import json
import os
import platform
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from benchmarks.measuring import Figure
from benchmarks.tables import number, table
from benchmarks.targets import judged

RESULTS = Path(__file__).parent / "results"


@dataclass
class Report:
    hardware: str
    versions: dict[str, str] = field(default_factory=dict)
    figures: dict[str, dict[str, Figure]] = field(default_factory=dict)  # By system, then by label.
    failures: list[str] = field(default_factory=list)

    def markdown(self) -> str:
        systems = list(self.figures)
        labels = dict.fromkeys(label for figures in self.figures.values() for label in figures)
        paragraphs = [table(["", *systems], map(self._row, labels))]
        if len(systems) > 1:
            paragraphs += [
                f"In brackets: how many times better the first column ({systems[0]}) is. Below 1, it loses.",
                "\n".join(self._losses()),
                judged(self.figures),
            ]
        paragraphs += [describe(self.hardware, self.versions), *(f"FAILED: {failure}" for failure in self.failures)]
        return "\n\n".join(filter(None, paragraphs))

    def save(self, folder: Path) -> None:
        figures = {
            system: {label: {"value": figure.value, **asdict(figure)} for label, figure in figures.items()}
            for system, figures in self.figures.items()
        }
        everything = {"set_up": describe(self.hardware, self.versions), "figures": figures, "failures": self.failures}
        (folder / "peers.json").write_text(json.dumps(everything, indent=1))
        (folder / "peers.md").write_text(self.markdown() + "\n")

    def _row(self, label: str) -> list[str]:
        figures = [by_label.get(label) for by_label in self.figures.values()]
        usual = next(figure.note for figure in figures if figure)
        cells = [f"{label} ({usual})" if usual else label]
        for column, figure in enumerate(figures):
            cell = number(figure.value) if figure else ""
            if figure and column and (first := figures[0]) and min(figure.value, first.value) > 0:
                cell += f" ({number(first.times_better_than(figure), digits=2)}x)"
            cells.append(f"{cell}, {figure.note}" if figure and figure.note not in ("", usual) else cell)
        return cells

    def _losses(self) -> list[str]:
        (_, ours), *others = self.figures.items()
        wins = {
            system: [label for label, figure in theirs.items() if label in ours and figure.beats(ours[label])]
            for system, theirs in others
        }
        return [f"- {system} wins: {'; '.join(labels)}." for system, labels in wins.items() if labels]


def describe_hardware() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    return f"{cores} cores of {models[0]}, {memory:.0f} GiB, {platform.system()} {platform.release()}"


def describe(hardware: str, versions: dict[str, str]) -> str:
    named = {"Python": platform.python_version(), **versions}
    return f"{hardware}. {', '.join(' '.join(pair) for pair in named.items())}."

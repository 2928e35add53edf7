"""Draws the figures that several systems share: `plot.py peers.json peers.svg`. The suffix gives the format."""

import json
import math
import sys
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt

OURS, AHEAD, BEHIND = "#2563eb", "#f59e0b", "#9ca3af"


def draw(axes, label, figures):
    first = next(iter(figures.values()))
    sign = 1 if first["more_is_better"] else -1
    values = [figure["value"] for figure in figures.values()]
    colours = [OURS, *(AHEAD if sign * (value - values[0]) > 0 else BEHIND for value in values[1:])]
    bars = axes.barh(list(figures), values, color=colours)
    texts = [f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in values]
    notes = ["" if each["note"] in ("", first["note"]) else f" ({each['note']})" for each in figures.values()]
    axes.bar_label(bars, [text + note for text, note in zip(texts, notes, strict=True)], padding=3, fontsize=8)
    detail = ", ".join(filter(None, [first["note"], "more is better" if sign > 0 else "less is better"]))
    axes.set_title(f"{label}\n{detail}", loc="left", fontsize=10)
    # The right part is left free for the bars' labels.
    low, high = min(values) / 3, max(values)
    axes.set(xscale="log", xlim=(low, high * max(10, (high / low) ** 0.7)))
    axes.invert_yaxis()
    axes.tick_params(labelsize=8)
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)


def main(source, target):
    results = json.loads(Path(source).read_text())
    ours = next(iter(results["figures"].values()))
    panels = {
        label: {system: figures[label] for system, figures in results["figures"].items() if label in figures}
        for label in ours
    }
    panels = {label: row for label, row in panels.items() if len(row) > 1 and all(f["value"] > 0 for f in row.values())}
    if not panels:
        return
    rows = math.ceil(len(panels) / 2)
    plt.rcParams["svg.fonttype"] = "none"
    page, grid = plt.subplots(rows, 2, figsize=(12, 2.3 * rows + 0.8), layout="constrained", squeeze=False)
    for axes, (label, figures) in zip(grid.flat, panels.items(), strict=False):
        draw(axes, label, figures)
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    legend = f"The scales are logarithmic. Amber marks a system that beats the first. {results['set_up']}"
    page.supxlabel(textwrap.fill(legend, 170), fontsize=8)
    page.savefig(target, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])

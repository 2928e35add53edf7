"""Where tasks, groups and edges are drawn. A document holds no positions, so they follow from its edges."""

from dataclasses import dataclass
from typing import NamedTuple

from rayflow_ui.web.drawing.layout import Box, Drawing, Item, arrange
from rayflow_ui.web.editor.outline import Outline, Step

MOST_STEPS, MOST_EDGES = 1000, 5000
_MOST_LETTERS = 32
_MOST_NESTED = 40

_ICONS = {
    "Sensor": "hourglass",
    "Branch": "git-branch",
    "Approval": "user-check",
    "HITL": "user-check",
    "Bash": "terminal",
    "Python": "code",
    "SQL": "database",
    "Trigger": "play",
    "Empty": "circle-dashed",
}


class Node(NamedTuple):
    step: Step
    label: str
    detail: str
    icon: str
    box: Box


class Wire(NamedTuple):
    source: str
    target: str
    path: str
    middle: tuple[float, float]
    is_value: bool  # It is there because one task takes the other's value, so only that argument can remove it.


@dataclass
class Canvas:
    drawing: Drawing
    nodes: list[Node]
    wires: list[Wire]


def icon_of(label: str) -> str:
    return next((icon for word, icon in _ICONS.items() if word in label), "box")


def canvas_of(outline: Outline) -> Canvas | None:
    """None if it is too large."""
    if len(outline.steps) > MOST_STEPS:
        return None
    lines = {name: _line_of(outline, name) for name in outline.steps}
    steps = sorted(outline.steps.values(), key=lambda step: len(lines[step.name]))
    numbers = {step.name: number for number, step in enumerate(steps)}
    links: dict[tuple[int, int], bool] = {}
    for step in steps:
        values = dict.fromkeys((each.name for each in outline.inputs(step.config)), True)
        for source, is_value in (values | dict.fromkeys(outline.after(step), False)).items():
            if source in numbers and source not in lines[step.name] and step.name not in lines[source]:
                links[numbers[source], numbers[step.name]] = is_value
    if len(links) > MOST_EDGES:
        return None
    texts = [(_clipped(step.name), _clipped(_detail_of(outline, step))) for step in steps]
    items = tuple(
        Item(
            max(132, round(64 + max(7.6 * len(label), 6.3 * len(detail)))),
            next((numbers[parent] for parent in lines[step.name][1:]), None),
        )
        for step, (label, detail) in zip(steps, texts, strict=True)
    )
    drawing = arrange(items, tuple(links))
    nodes = [
        Node(step, label, detail, icon_of(detail), box)
        for step, (label, detail), box in zip(steps, texts, drawing.boxes, strict=True)
    ]
    wires = [
        Wire(steps[a].name, steps[b].name, drawing.paths[a, b], drawing.middles[a, b], is_value)
        for (a, b), is_value in links.items()
    ]
    return Canvas(drawing, nodes, wires)


def _line_of(outline: Outline, name: str) -> list[str]:
    """It and the groups around it. Groups that are inside each other are drawn apart."""
    line = [name]
    while parent := outline.parent(outline.steps[line[-1]]):
        if len(line) > _MOST_NESTED:
            return [name]
        line.append(parent)
    return line


def _detail_of(outline: Outline, step: Step) -> str:
    if step.is_group:
        return ""
    named = outline.operator_of(step) or step.config.get("decorator") or ""
    return "@" * ("decorator" in step.config) + str(named).rpartition(".")[2] + " [ ]" * ("expand" in step.config)


def _clipped(text: str) -> str:
    return text if len(text) <= _MOST_LETTERS else text[: _MOST_LETTERS - 1] + "…"

"""Boxes from left to right, joined by wires. A box may be a frame around others."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from math import isqrt
from typing import NamedTuple

HEIGHT = 48

_COLUMN_GAP, _ROW_GAP = 40, 16
_PADDING, _CAPTION = 12, 32  # Inside a frame.
_MOST_POLISHED = 150  # Boxes. The better ranking takes half a second for 1,000.
_MOST_BENDS = 3000

Edge = tuple[int, int]


class Item(NamedTuple):
    width: int  # A frame's least.
    parent: int | None = None  # The frame around it, which comes before it in the list.


@dataclass(slots=True)
class Box:
    width: float
    height: float
    x: float = 0
    y: float = 0
    column: tuple[float, float] = (0, 0)  # Its column's edges, relative to `x`.

    @property
    def middle(self) -> float:
        return self.y + self.height / 2

    @property
    def edges(self) -> tuple[float, float]:
        return self.x + self.column[0], self.x + self.column[1]


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    boxes: list[Box]
    paths: dict[Edge, str]  # SVG path data, like `heads`.
    heads: str
    middles: dict[Edge, tuple[float, float]]

    @property
    def wires(self) -> str:
        return "".join(self.paths.values())


@dataclass
class _Level:
    """The boxes directly inside one frame."""

    members: list[int] = field(default_factory=list)
    bends: dict[Edge, list[Box]] = field(default_factory=dict)


@lru_cache(maxsize=64)
def arrange(items: tuple[Item, ...], edges: tuple[Edge, ...]) -> Drawing:
    levels = defaultdict[int | None, _Level](_Level)
    for number, item in enumerate(items):
        levels[item.parent].members.append(number)
    lifted = {edge: _lift(items, edge) for edge in edges}
    for pair in lifted.values():
        levels[items[pair[0]].parent].bends[pair] = []
    boxes = [Box(item.width, HEIGHT) for item in items]
    frames = sorted(frame for frame in levels if frame is not None)
    for frame in reversed(frames):
        width, height = _place(levels[frame], boxes)
        boxes[frame].width = max(width + 2 * _PADDING, boxes[frame].width)
        boxes[frame].height = height + _CAPTION + _PADDING
    width, height = _place(levels[None], boxes)
    for frame in frames:
        level = levels[frame]
        for box in [
            *map(boxes.__getitem__, level.members),
            *(each for bends in level.bends.values() for each in bends),
        ]:
            box.x, box.y = box.x + boxes[frame].x + _PADDING, box.y + boxes[frame].y + _CAPTION
    paths, middles = {}, {}
    for (source, target), (left, right) in lifted.items():
        start, end = boxes[source], boxes[target]
        stops = [(boxes[left].edges, start.middle)]
        stops += [(bend.edges, bend.middle) for bend in levels[items[left].parent].bends[left, right]]
        stops.append((boxes[right].edges, end.middle))
        curves = "".join(_curves(stops))
        paths[source, target] = f"M{start.x + start.width:.0f} {start.middle:.0f}{curves}H{end.x - 2:.0f}"
        middles[source, target] = (stops[-2][0][1] + stops[-1][0][0]) / 2, (stops[-2][1] + end.middle) / 2
    heads = (f"M{boxes[each].x:.0f} {boxes[each].middle:.0f}l-7-4v8z" for each in sorted({end for _, end in edges}))
    return Drawing(round(width), round(height), boxes, paths, "".join(heads), middles)


def _lift(items: Sequence[Item], edge: Edge) -> Edge:
    """An edge counts between those two boxes of one level that hold its ends."""
    source, target = edge
    while (around_source := items[source].parent) != (around_target := items[target].parent):
        # Of two frames, the later in the list cannot be around the other.
        if around_source is not None and (around_target is None or around_source > around_target):
            source = around_source
        elif around_target is not None:
            target = around_target
    return source, target


def _curves(stops: Sequence[tuple[tuple[float, float], float]]) -> Iterator[str]:
    for ((_, start), y1), ((end, _), y2) in pairwise(stops):
        end -= 6  # So that the wire meets its head straight on.
        pull = max((end - start) / 2, _COLUMN_GAP / 2 if end > start else 2 * _COLUMN_GAP)
        yield f"H{start:.0f}C{start + pull:.0f} {y1:.0f} {end - pull:.0f} {y2:.0f} {end:.0f} {y2:.0f}"


def _place(level: _Level, boxes: list[Box]) -> tuple[float, float]:
    """Give the level's boxes their places, and its long edges their bends. Returns its size."""
    width = top = 0.0
    joined: set[int] = set()
    for spots, edges in map(_layers, _connected(_manageable(list(level.bends)))):
        joined.update(spots)
        own = {node: boxes[node] if node >= 0 else Box(0, 0) for node in spots}
        columns = defaultdict(list)
        for node, (column, row) in sorted(spots.items(), key=lambda each: each[1]):
            columns[column].append((own[node], row * (HEIGHT + _ROW_GAP)))
        right, top = _fill(list(columns.values()), top)
        width, following = max(width, right), dict(edges)
        for source, node in edges:
            bends = []
            while node < 0 <= source:
                bends.append(own[node])
                node = following[node]
            if bends:
                level.bends[source, node] = bends
    if loose := [boxes[each] for each in level.members if each not in joined]:
        across, widest = max(1, isqrt(len(loose) // 4)), max(box.width for box in loose)
        for box in loose:
            box.width = widest if box.height == HEIGHT else box.width
        for start in range(0, len(loose), across):
            right, top = _fill([[(box, 0)] for box in loose[start : start + across]], top)
            width = max(width, right)
    return width, max(0, top - _ROW_GAP)


def _fill(columns: Sequence[Sequence[tuple[Box, float]]], top: float) -> tuple[float, float]:
    """Each box comes with the height that it would like its middle at. Returns the right edge and the next top."""
    left = 0.0
    for column in columns:
        width = max(box.width for box, _ in column)
        plain = max((box.width for box, _ in column if box.height == HEIGHT), default=0)
        for box, _ in column:
            box.width = plain if box.height == HEIGHT else box.width
            box.x = left + (width - box.width) / 2
            box.column = left - box.x, left + width - box.x
        _spread(column)
        left += width + _COLUMN_GAP
    every = [box for column in columns for box, _ in column]
    shift = top - min(box.y for box in every)
    for box in every:
        box.y += shift
    return left - _COLUMN_GAP, max(box.y + box.height for box in every) + _ROW_GAP


def _spread(column: Sequence[tuple[Box, float]]) -> None:
    """Boxes that would overlap form a stack, which moves as little as it can."""
    stacks: list[tuple[float, int]] = []  # The sum of the shifts that its boxes would like, and their number.
    below = 0.0
    for box, wanted in column:
        box.y, below = below, below + box.height + _ROW_GAP
        total, count = wanted - box.middle, 1
        while stacks and stacks[-1][0] / stacks[-1][1] > total / count:
            above = stacks.pop()
            total, count = total + above[0], count + above[1]
        stacks.append((total, count))
    shifts = (total / count for total, count in stacks for _ in range(count))
    for (box, _), shift in zip(column, shifts, strict=True):
        box.y += shift


def _layers(edges: Sequence[Edge]) -> tuple[Mapping[int, tuple[float, float]], list[Edge]]:
    """The columns and rows of a connected graph's nodes, and its edges. Negative nodes are bends of long edges."""
    from fast_sugiyama import from_edges

    nodes = sorted({node for edge in edges for node in edge})
    numbers = {node: number for number, node in enumerate(nodes)}

    def named(number: int | str) -> int:
        return nodes[int(number)] if int(number) < len(nodes) else -int(number)

    ((spots, _, _, parts),) = from_edges(
        [(numbers[a], numbers[b]) for a, b in edges],
        vertex_spacing=1,
        dummy_vertices=True,
        dummy_size=0.3,
        ranking_type="minimize" if len(nodes) <= _MOST_POLISHED else "up",
        transpose=len(nodes) <= _MOST_POLISHED,
        check_layout=False,
    )
    return {named(n): (-y, x) for n, (x, y) in spots}, [(named(a), named(b)) for a, b in parts or ()]


def _connected(edges: Sequence[Edge]) -> list[list[Edge]]:
    """Given several parts at once, fast-sugiyama numbers one's bends like another's nodes."""
    leaders: dict[int, int] = {}

    def leader(node: int) -> int:
        while leaders.setdefault(node, node) != node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    for edge in edges:
        first, second = sorted(map(leader, edge))
        leaders[second] = first
    parts = defaultdict(list)
    for edge in edges:
        parts[leader(edge[0])].append(edge)
    return [parts[each] for each in sorted(parts)]


def _manageable(edges: Sequence[Edge]) -> list[Edge]:
    """Without those that close a cycle and, if there would be too many bends, the long ones. Those are drawn direct."""
    before = defaultdict[int, list[int]](list)
    for source, target in edges:
        before[target].append(source)
    while True:
        try:
            order = list(TopologicalSorter(before).static_order())
            break
        except CycleError as error:
            source, target = max(pairwise(error.args[1]), key=lambda edge: edge[0] - edge[1])
            before[target].remove(source)
    ranks: dict[int, int] = {}
    for node in order:
        ranks[node] = max((ranks[source] + 1 for source in before[node]), default=0)
    bends = {(source, target): ranks[target] - ranks[source] - 1 for target in order for source in before[target]}
    is_few = sum(bends.values()) <= _MOST_BENDS
    return [edge for edge, count in bends.items() if is_few or not count]

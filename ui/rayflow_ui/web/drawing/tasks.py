"""A DAG's tasks and groups: as the rows of a grid, and as the nodes of a graph."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from rayflow.spec import DagSpec, TaskSpec
from rayflow_storage.views.progress import Tallies, Tally
from rayflow_ui.web.drawing.layout import Box, Drawing, Item, arrange
from rayflow_ui.web.formats import LOOKS, count, duration
from rayflow_ui.web.visit import Visit

_OPEN_UP_TO = 40  # Tasks. In a larger DAG, groups are closed at first.
_LONGEST_LABEL = 30


@dataclass(slots=True)
class Entry:
    name: str
    label: str
    task: TaskSpec | None = None  # None for a group.
    children: list["Entry"] = field(default_factory=list)
    task_ids: list[str] = field(default_factory=list)
    is_open: bool = False
    toggle: str = ""  # The address that opens or closes it.
    depth: int = 0
    is_mapped: bool = False

    def tally(self, tallies: Tallies) -> Tally | None:
        if self.task:
            return tallies.get(self.name)
        parts = [tallies[each] for each in self.task_ids if each in tallies]
        return Tally.of(parts) if parts else None


@dataclass(frozen=True, slots=True)
class Node:
    box: Box
    label: str
    detail: str
    hint: str
    href: str | None
    state: str
    kind: str = "task"
    tally: Tally | None = None  # If it stands for several instances.


@dataclass(frozen=True)
class Graph:
    drawing: Drawing
    nodes: list[Node]
    labels: list[tuple[str, float, float]] = field(default_factory=list)


def outline(spec: DagSpec, visit: Visit) -> list[Entry]:
    """What is not inside a closed group, each group before its members. `flip` in the address opens or closes one."""
    flipped, parents = set(visit.some("flip")), {group.group_id: group for group in spec.groups}
    members = defaultdict[str | None, list[Entry]](list)
    groups: dict[str, Entry] = {}

    def enter(name: str | None, task_id: str) -> None:
        if name is None:
            return
        group = parents[name]
        if name not in groups:
            groups[name] = Entry(name, group.label, children=members[name], is_mapped=bool(group.expand))
            groups[name].is_open = (len(spec.tasks) <= _OPEN_UP_TO) != (name in flipped)
            groups[name].toggle = visit.link(flip=sorted(flipped ^ {name}), offset=visit.get("offset"))
            members[group.parent].append(groups[name])
        groups[name].task_ids.append(task_id)
        enter(group.parent, task_id)

    for task in spec.tasks:
        enter(task.group, task.task_id)
        label = task.display_name or task.task_id.removeprefix(f"{task.group}.")
        members[task.group].append(Entry(task.task_id, label, task, [], [task.task_id], is_mapped=bool(task.expand)))

    def walk(entries: list[Entry], depth: int) -> Iterator[Entry]:
        for entry in entries:
            entry.depth = depth
            yield entry
            if entry.is_open:
                yield from walk(entry.children, depth + 1)

    return list(walk(members[None], 0))


def graph(spec: DagSpec, visit: Visit, tallies: Tallies, run_link: str | None) -> Graph:
    entries = outline(spec, visit)
    items, frames, shown_as = [], list[int](), dict[str, int]()
    for number, entry in enumerate(entries):
        del frames[entry.depth :]
        least = 136 if entry.task and not entry.is_mapped else 164
        items.append(Item(max(least, width_for(entry.label)), frames[-1] if frames else None))
        frames.append(number)
        shown_as |= dict.fromkeys(entry.task_ids, number)
    pairs = ((shown_as[source], shown_as[task.task_id]) for task in spec.tasks for source in task.upstream)
    drawing = arrange(tuple(items), tuple(dict.fromkeys(pair for pair in pairs if pair[0] != pair[1])))
    labels = [
        (shortened(text), *drawing.middles[pair])
        for task in spec.tasks
        for source, text in task.edge_labels.items()
        if (pair := (shown_as.get(source, -1), shown_as[task.task_id])) in drawing.middles
    ]
    nodes = [_node(entry, box, tallies, run_link) for entry, box in zip(entries, drawing.boxes, strict=True)]
    return Graph(drawing, nodes, labels)


def width_for(label: str) -> int:
    return round(7.3 * len(shortened(label))) + 50


def shortened(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 11]}…{label[-10:]}"


def _node(entry: Entry, box: Box, tallies: Tallies, run_link: str | None) -> Node:
    tally = entry.tally(tallies)
    state, label = tally.state if tally else "none", shortened(entry.label)
    several = tally if tally and (tally.is_mapped or not entry.task) else None
    if several:
        failed = several.counts.get("failed")
        detail = f"{failed:,} of {several.total:,} failed" if failed else f"{several.done:,} of {several.total:,} done"
    elif state not in ("success", "failed", "none"):
        detail = LOOKS[state].label
    elif entry.task:
        detail = "mapped" if entry.is_mapped else (tally and duration(tally.seconds)) or entry.task.operator
    else:
        detail = count(len(entry.task_ids), "task")
    if entry.task:
        room = int(box.width - 44) // 6
        detail = detail if len(detail) <= room else f"{detail[: room - 1]}…"
        href = f"{run_link}/tasks/{entry.name}" if run_link and tally else None
        kind = "mapped" if entry.is_mapped or several else "task"
        return Node(box, label, detail, f"{entry.name} ({entry.task.operator})", href, state, kind, several)
    kind, hint = ("frame", f"Close {entry.name}") if entry.is_open else ("group", f"Open {entry.name}")
    return Node(box, label, detail, hint, entry.toggle, state, kind, several)

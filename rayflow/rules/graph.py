"""A `DagSpec` arranged for the rules: who waits for whom, and what expands with what. All runs of a spec share one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from rayflow.spec import CombinedLength, DagSpec, Length, TaskSpec, XComLength
from rayflow.states import TriggerRule


@dataclass(eq=False, slots=True)
class Scope:
    """One level of mapping: a mapped group, or a mapped task by itself."""

    length: Length
    depth: int  # How many scopes lie around it.
    nodes: list[Node] = field(default_factory=list)


# Why one task looks at another. A number stands for "it gives the length of my scope at that depth".
Role = Literal["upstream", "direct_setup", "indirect_setup", "torn_down"] | int


@dataclass(eq=False, slots=True)
class Watch:
    """A task's interest in some others, which all share `shared` scopes with it.

    An instance is concerned with just those instances of theirs whose map paths agree with its own that far.
    """

    watcher: Node
    shared: int


@dataclass(eq=False, slots=True, weakref_slot=True)
class Node:
    task: TaskSpec
    position: int  # Greater than that of every upstream task.
    scopes: tuple[Scope, ...]
    upstream: list[Node] = field(default_factory=list)
    downstream: list[Node] = field(default_factory=list)
    watches: dict[Role, dict[int, Watch]] = field(default_factory=dict)
    watched_by: list[Watch] = field(default_factory=list)
    decides_run: bool = False

    def shared_depth(self, other: Node) -> int:
        return sum(mine is theirs for mine, theirs in zip(self.scopes, other.scopes, strict=False))


class Graph:
    def __init__(self, spec: DagSpec) -> None:
        self.spec = spec
        self.nodes: dict[str, Node] = {}
        self.weight = max((task.weight for task in spec.tasks), default=1)
        self._add_nodes()
        self.looking_back = [n for n in self.nodes.values() if n.task.depends_on_past or n.task.wait_for_downstream]
        for node in self.nodes.values():
            self._watch(node, "upstream", node.upstream)
            if node.task.trigger_rule is TriggerRule.ALL_DONE_SETUP_SUCCESS:
                self._watch(node, "direct_setup", [parent for parent in node.upstream if parent.task.is_setup])
            for scope in node.scopes:
                self._watch(node, scope.depth, [self.nodes[source.task_id] for source in sources(scope.length)])
        self._link_setups()
        self._mark_leaves()

    def _add_nodes(self) -> None:
        around: dict[str | None, tuple[Scope, ...]] = {None: ()}
        for group in self.spec.groups:
            around[group.group_id] = _within(around[group.parent], group.expand)
        for position, task in enumerate(self.spec.tasks):
            node = self.nodes[task.task_id] = Node(task, position, _within(around[task.group], task.expand))
            for scope in node.scopes:
                scope.nodes.append(node)
            for task_id in task.upstream:
                node.upstream.append(self.nodes[task_id])
                self.nodes[task_id].downstream.append(node)

    def _watch(self, watcher: Node, role: Role, others: Iterable[Node]) -> None:
        for other in others:
            shared = watcher.shared_depth(other)
            by_depth = watcher.watches.setdefault(role, {})
            other.watched_by.append(by_depth.setdefault(shared, Watch(watcher, shared)))

    def _link_setups(self) -> None:
        """A setup gates all work up to its teardowns (with none, all work behind it), and they wait for that work."""
        torn_down: dict[Node, set[Node]] = {}
        for setup in (node for node in self.nodes.values() if node.task.is_setup):
            for node in served_by(setup).difference(setup.downstream):
                if not node.task.is_teardown:
                    self._watch(node, "indirect_setup", [setup])
            for teardown in teardowns_of(setup):
                torn_down.setdefault(teardown, set()).update(_between(setup, [teardown]))
        for teardown, work in torn_down.items():
            self._watch(teardown, "torn_down", work.difference(teardown.upstream))

    def _mark_leaves(self) -> None:
        def counts(node: Node) -> bool:
            return not node.task.is_teardown or node.task.on_failure_fail_dagrun

        nodes = self.nodes.values()
        leaves = [node for node in nodes if counts(node) and not any(map(counts, node.downstream))]
        for node in leaves or [node for node in nodes if not node.downstream]:
            node.decides_run = True


def _within(outer: tuple[Scope, ...], length: Length | None) -> tuple[Scope, ...]:
    return outer if length is None else (*outer, Scope(length, len(outer)))


def sources(length: Length) -> Iterator[XComLength]:
    """The XComs that a length is made of."""
    if isinstance(length, XComLength):
        yield length
    elif isinstance(length, CombinedLength):
        for part in length.parts:
            yield from sources(part)


def teardowns_of(setup: Node) -> list[Node]:
    return [child for child in setup.downstream if child.task.is_teardown]


def served_by(setup: Node) -> set[Node]:
    teardowns = teardowns_of(setup)
    return _between(setup, teardowns) if teardowns else descendants([setup])


def _between(start: Node, ends: list[Node]) -> set[Node]:
    """It looks no further than the ends, or each of a long row of setups would cost the whole DAG."""
    last = max(end.position for end in ends)
    behind = _reachable([start], lambda node: [child for child in node.downstream if child.position < last])
    return _reachable(ends, lambda node: [parent for parent in node.upstream if parent in behind])


def descendants(nodes: Iterable[Node]) -> set[Node]:
    return _reachable(nodes, lambda node: node.downstream)


def ancestors(nodes: Iterable[Node]) -> set[Node]:
    return _reachable(nodes, lambda node: node.upstream)


def _reachable(nodes: Iterable[Node], step: Callable[[Node], list[Node]]) -> set[Node]:
    found: set[Node] = set()
    frontier = list(nodes)
    while frontier:
        fresh = [node for node in step(frontier.pop()) if node not in found]
        found.update(fresh)
        frontier += fresh
    return found

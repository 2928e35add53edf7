"""The task instances of one run, and the counts that let the rules judge them without looking at each."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from msgspec import Struct

from rayflow.protocol.work import Deferred, Fired
from rayflow.rules.graph import Node, Role, Scope, Watch
from rayflow.rules.trigger_rules import Tally
from rayflow.states import FINISHED
from rayflow.states import TaskInstanceState as State

MapPath = tuple[int, ...]


class Memo(Struct, frozen=True, omit_defaults=True):
    """What only some instances have to remember."""

    losses: int = 0
    memory: int = 0  # What it asks for since it ran out of memory.
    # Of the try in progress:
    has_missed: bool = False  # The cache has been asked.
    reschedules: int = 0
    resume: bytes | None = None
    deferred: Deferred | None = None
    fired: Fired | None = None
    # Of a success:
    lengths: dict[str, int] = {}
    skip: tuple[str, ...] = ()


NO_MEMO = Memo()


@dataclass(eq=False, slots=True)
class Instance:
    """A task at one place of its mapping. While its path is shorter than its scopes, it stands for all below it."""

    node: Node
    path: MapPath = ()
    map_index: int = -1
    state: State | None = None
    try_number: int = 0
    max_tries: int = 0
    attempt_id: str | None = None  # The latest.
    worker_id: str | None = None
    scheduled_at: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    wake_at: datetime | None = None
    error: str | None = None
    host: str | None = None
    resources: str | None = None
    cached_from: str | None = None
    memo: Memo = NO_MEMO

    @property
    def task_id(self) -> str:
        return self.node.task.task_id

    @property
    def is_placeholder(self) -> bool:
        return len(self.path) < len(self.node.scopes)

    @property
    def is_mid_try(self) -> bool:
        """Whether its next attempt goes on with the current try."""
        return self.memo.resume is not None or self.memo.reschedules > 0 or self.memo.has_missed

    def below(self, path: MapPath, map_index: int) -> Instance:
        """One of the instances that this placeholder stands for."""
        child = Instance(self.node, path, map_index, self.state, self.try_number, self.max_tries)
        child.started_at, child.ended_at, child.error = self.started_at, self.ended_at, self.error
        return child


@dataclass(slots=True)
class _Family:
    """The instances of one task."""

    by_path: dict[MapPath, Instance] = field(default_factory=dict)
    tally: Tally = field(default_factory=Tally)
    lowest: int = -1
    highest: int = -1


class Instances:
    def __init__(self) -> None:
        self.unfinished = 0
        self._families: dict[Node, _Family] = {}
        self._lengths: dict[tuple[Scope, MapPath], int] = {}
        self._tallies: dict[tuple[Watch, MapPath], Tally] = {}

    def __iter__(self) -> Iterator[Instance]:
        for family in self._families.values():
            yield from family.by_path.values()

    def at(self, node: Node, path: MapPath) -> Instance | None:
        family = self._families.get(node)
        return family.by_path.get(path) if family else None

    def under(self, node: Node, prefix: MapPath = ()) -> Iterator[Instance]:
        """A task's instances whose paths start with `prefix`, in map order."""
        if instance := self.at(node, prefix):
            yield instance
        elif node in self._families and len(prefix) < len(node.scopes):
            for index in range(self._lengths.get((node.scopes[len(prefix)], prefix), 0)):
                yield from self.under(node, (*prefix, index))

    def of_task(self, node: Node) -> Tally:
        family = self._families.get(node)
        return family.tally if family else _NOTHING

    def seen_by(self, instance: Instance, role: Role) -> Tally:
        """The instances that play `role` for this one."""
        seen = _NOTHING
        if watches := instance.node.watches.get(role):
            for shared, watch in watches.items():
                tally = self._tallies.get((watch, instance.path[:shared]), _NOTHING)
                seen = tally if seen is _NOTHING else seen + tally
        return seen

    def next_index(self, node: Node, path: MapPath) -> int:
        """The map index for a new instance. Nested ones count up as they appear, their placeholders down from -2."""
        if len(node.scopes) == 1:
            return path[0]
        family = self._families[node]
        return family.lowest - 1 if len(path) < len(node.scopes) else family.highest + 1

    def add(self, instance: Instance) -> None:
        node, path = instance.node, instance.path
        family = self._families.get(node) or self._families.setdefault(node, _Family())
        family.by_path[path] = instance
        for depth, index in enumerate(path):
            place = node.scopes[depth], path[:depth]
            self._lengths[place] = max(self._lengths.get(place, 0), index + 1)
        if len(node.scopes) > 1:
            family.lowest = min(family.lowest, instance.map_index)
            family.highest = max(family.highest, instance.map_index)
        self.count(instance, +1)

    def remove(self, instance: Instance) -> None:
        del self._families[instance.node].by_path[instance.path]
        self.count(instance, -1)

    def count(self, instance: Instance, change: int) -> None:
        self._families[instance.node].tally.add(instance.state, change)
        if instance.state not in FINISHED:
            self.unfinished += change
        for watch in instance.node.watched_by:
            key = watch, instance.path[: watch.shared]
            tally = self._tallies.get(key) or self._tallies.setdefault(key, Tally())
            tally.add(instance.state, change)

    def finish(self, instance: Instance, state: State) -> list[Instance]:
        """Move an unfinished instance to its final state, and return those for whom that may change a verdict."""
        instance.state = state
        self.unfinished -= 1
        own = self._families[instance.node].tally
        own.unfinished -= 1
        own.add(state)
        concerned: list[Instance] = []
        for watch in instance.node.watched_by:
            prefix = instance.path[: watch.shared]
            tally = self._tallies[watch, prefix]
            tally.unfinished -= 1
            if tally.add(state) == 1 or not tally.unfinished:
                concerned += self.under(watch.watcher, prefix)
        return concerned


_NOTHING = Tally()

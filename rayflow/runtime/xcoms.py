"""An attempt's reads and writes of XComs."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from rayflow.protocol.requests import FindInstances, Keep, Link, ListXComs, PullXComs, PushXCom, Spill
from rayflow.protocol.work import Assignment, Value
from rayflow.runtime import values
from rayflow.runtime.items import ItemTable
from rayflow.runtime.values import Unloaded
from rayflow.states import FINISHED, TriggerRule

if TYPE_CHECKING:
    from rayflow.sdk.dag import DAG

T = TypeVar("T")
MapPath = tuple[int, ...]
Memory = dict[tuple[object, ...], Any]  # What a worker has learned about one run.

PAGE = 500
_REMEMBERED = 64
_DIGEST = re.compile(r", digest [0-9a-f]{32}>$")  # At the end of a preview.
MAY_START_EARLY = {TriggerRule.ALWAYS, TriggerRule.ONE_DONE, TriggerRule.ONE_FAILED, TriggerRule.ONE_SUCCESS}


class LazyValues(Sequence[Any]):
    """A sequence that loads what is asked for. For a range of positions, `load` gives a decoder each."""

    def __init__(self, count: Callable[[], int], load: Callable[[range], list[Callable[[], Any]]]) -> None:
        self._count, self._load = count, load
        self._page, self._loaded = range(0), list[Any]()

    def __len__(self) -> int:
        return self._count()

    def __getitem__(self, index: Any) -> Any:
        positions = range(len(self))
        if isinstance(index, slice):
            return list(self._read(positions[index]))
        try:
            position = positions[index]
        except IndexError:
            raise IndexError(f"index {index} is out of range for {len(positions)} results") from None
        if position not in self._page:
            # A mapped task wants one item. Only a reader that goes on to the next is worth a whole page.
            size = PAGE if self._page and position == self._page.stop else 1
            page = positions[position : position + size]
            self._page, self._loaded = page, self._load(page)
        return self._loaded[position - self._page.start]()

    def __iter__(self) -> Iterator[Any]:
        return self._read(range(len(self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple | LazyValues) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def _read(self, positions: range) -> Iterator[Any]:
        for start in range(0, len(positions), PAGE):
            for decode in self._load(positions[start : start + PAGE]):
                yield decode()


class Several(list[Any]):
    """The results of a mapped task, of which some may be `Unloaded`."""


def load(found: Any) -> Any:
    """What would have been found if nothing were left `Unloaded`."""
    if type(found) is Several:
        return LazyValues(found.__len__, lambda positions: [partial(load, found[at]) for at in positions])
    if type(found) is list and any(type(item) is Unloaded for item in found):
        return list(map(load, found))
    return found.load() if type(found) is Unloaded else found


class XComs:
    pushed: dict[str, Value] | None = None  # While a cached task runs.
    _loads = True

    def __init__(self, assignment: Assignment, dag: DAG, link: Link, spill: Spill, memory: Memory) -> None:
        self.lengths: dict[str, int] = {}  # Of what this try pushed under keys that something expands over.
        self._assignment, self._dag, self.link, self._spill, self._memory = assignment, dag, link, spill, memory
        self._task = dag.task_dict.get(assignment.task_id)
        self._zero_copy = self._task is not None and bool(self._task._zero_copy)

    def reconnect(self, link: Link, spill: Spill) -> None:
        """The attempt has ended, and its callbacks speak through a line of their own."""
        self.link, self._spill = link, spill

    @property
    def checkpoint_url(self) -> str:
        return self._spill.checkpoint_url

    def decode(self, value: Value) -> Any:
        if not self._loads and _DIGEST.search(value.preview):
            decode = partial(values.decode, value, self._spill, zero_copy=self._zero_copy)
            return Unloaded(value, decode)
        return values.decode(value, self._spill, zero_copy=self._zero_copy)

    def without_loading(self) -> XComs:
        twin = copy.copy(self)
        twin._loads = False
        return twin

    def encode(self, key: str, value: object, keep: Keep = "run") -> Value:
        if not isinstance(key, str) or not key:
            raise TypeError(f"An XCom's key must be text that is not empty, not {key!r}.")
        expanded = self._task is not None and key in self._task.expanded_keys
        try:
            encoded = values.encode(value, self._spill, expanded=expanded, keep=keep)
        except Exception as error:
            error.add_note(f"While storing a {type(value).__name__} as the XCom {key!r}.")
            raise
        if expanded:
            self.lengths[key] = values.length(value)
        if encoded.path and self._task and any(task._cache for task in (self._task, *self._task.downstream_list)):
            return _with_digest(encoded, value)
        return encoded

    def push(self, key: str, value: object) -> None:
        encoded = self.encode(key, value, "run" if self.pushed is None else "cache")
        self.link.call(PushXCom(key=key, value=encoded))
        if self.pushed is not None:
            self.pushed[key] = encoded

    def pull(self, task_id: str, key: str, map_indexes: Sequence[int], **where: Any) -> dict[int, Any]:
        """The values that these instances have, in the order asked for."""
        found: dict[int, Any] = {}
        for start in range(0, len(map_indexes), PAGE):
            page = tuple(map_indexes[start : start + PAGE])
            stored = self.link.call(PullXComs(task_id=task_id, key=key, map_indexes=page, **where))
            found |= {index: self.decode(stored[index]) for index in page if index in stored}
        return found

    def one(self, task_id: str, key: str, within: MapPath, default: Any) -> Any:
        stored = self._stored(task_id, key, within)
        return default if stored is None else self.decode(stored)

    def many(self, task_id: str, key: str, within: MapPath) -> LazyValues:
        listed: list[list[int]] = []  # Asked for once, so that the sequence keeps its length.

        def indexes() -> list[int]:
            if not listed:
                request = ListXComs(task_id=task_id, key=key, within=within)
                listed.append(self._recall("indexes", task_id, key, within, lambda: self.link.call(request)))
            return listed[0]

        def load(positions: range) -> list[Callable[[], Any]]:
            page = tuple(map(indexes().__getitem__, positions))
            stored = self.link.call(PullXComs(task_id=task_id, key=key, map_indexes=page))
            if len(stored) < len(page):
                raise LookupError(f"Results of task {task_id!r} were cleared while this task was reading them.")
            return [partial(self.decode, stored[index]) for index in page]

        return LazyValues(lambda: len(indexes()), load)

    def items(self, task_id: str, key: str, within: MapPath) -> LazyValues:
        source, table = self._recall("items", task_id, key, within, lambda: self._item_table(task_id, key, within))

        def decode(position: int) -> Any:
            start, end = table.span(position)
            data = self._spill.read(source, start, end) if isinstance(source, str) else source[start:end]
            return values.decode_item(data, zero_copy=self._zero_copy)

        return LazyValues(table.__len__, lambda positions: [partial(decode, position) for position in positions])

    def _item_table(self, task_id: str, key: str, within: MapPath) -> tuple[str | memoryview, ItemTable]:
        stored = self._stored(task_id, key, within)
        if stored is not None and stored.format == "items" and (path := stored.path):
            return path, ItemTable(lambda start, end: self._spill.read(path, start, end))
        whole = None if stored is None else values.decode(stored, self._spill)
        if stored is None or values.length(whole) < 0:
            raise TypeError(f"Task {task_id!r} pushed no list or dict as {key!r}.")
        packed = memoryview(b"".join(values.pack_items(whole, as_json=stored.format == "json")))
        return packed, ItemTable(lambda start, end: packed[start:end])

    def _stored(self, task_id: str, key: str, within: MapPath) -> Value | None:
        def fetch() -> Value | None:
            indexes = within or (-1,)
            if len(within) > 1:  # Nested instances are numbered in the order in which they appear.
                indexes = tuple(self.link.call(ListXComs(task_id=task_id, key=key, within=within)))
            found = self.link.call(PullXComs(task_id=task_id, key=key, map_indexes=indexes))
            return next(iter(found.values()), None)

        return self._recall("value", task_id, key, within, fetch)

    def _recall(self, what: str, task_id: str, key: str, within: MapPath, fetch: Callable[[], T]) -> T:
        """Instances that all ask the same of a finished task share the answer. This keeps a large mapping linear."""
        if len(within) >= len(self._assignment.map_path):
            return fetch()  # No other instance of this task has the same question.
        question = (what, task_id, key, within)
        if question in self._memory:
            answer: T = self._memory.pop(question)
        elif self._has_finished(task_id):
            answer = fetch()
        else:
            return fetch()
        self._memory[question] = answer
        if len(self._memory) > _REMEMBERED:
            self._memory.pop(next(iter(self._memory)), None)
        return answer

    def _has_finished(self, task_id: str) -> bool:
        me, run = self._dag.task_dict[self._assignment.task_id], self._assignment.run
        if task_id in me.upstream_task_ids and me.trigger_rule not in MAY_START_EARLY:
            return True
        found = self.link.call(FindInstances(dag_id=run.dag_id, run_id=run.run_id, task_ids=(task_id,)))
        return all(instance.state in FINISHED for instance in found)


def _with_digest(encoded: Value, value: object) -> Value:
    from rayflow.runtime.fingerprint import Unsure, fingerprint

    try:
        return replace(encoded, preview=f"{encoded.preview.removesuffix('>')}, digest {fingerprint(value)[:32]}>")
    except Unsure:
        return encoded

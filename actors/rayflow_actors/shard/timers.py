"""Things to do at a time of day."""

import heapq
import itertools
from collections.abc import Callable, Hashable
from datetime import datetime
from typing import Any


class Timers:
    """At most one timer for each key."""

    def __init__(self) -> None:
        self._heap: list[list[Any]] = []
        self._entries: dict[Hashable, list[Any]] = {}
        self._order = itertools.count()

    def set(self, key: Any, when: datetime | None, action: Callable[[Any], None]) -> None:
        """Call `action(key)` at `when`, or with no time never."""
        self.cancel(key)
        if when is not None:
            entry = self._entries[key] = [when.timestamp(), next(self._order), key, action]
            heapq.heappush(self._heap, entry)

    def set_once(self, key: Any, when: datetime, action: Callable[[Any], None]) -> None:
        """Like `set`, but a timer that the key has already stands."""
        if key not in self._entries:
            self.set(key, when, action)

    def is_set(self, key: Hashable, when: datetime | None) -> bool:
        entry = self._entries.get(key)
        return entry is not None and when is not None and entry[0] == when.timestamp()

    def cancel(self, key: Hashable) -> None:
        if entry := self._entries.pop(key, None):
            entry[2:] = None, None
            if len(self._heap) > 2 * len(self._entries) + 1000:
                self._heap = list(self._entries.values())
                heapq.heapify(self._heap)

    def next_due(self) -> float | None:
        while self._heap and self._heap[0][3] is None:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def fire(self, now: float, most: int) -> None:
        for _ in range(most):
            due = self.next_due()
            if due is None or due > now:
                return
            _, _, key, action = heapq.heappop(self._heap)
            del self._entries[key]
            action(key)

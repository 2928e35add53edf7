"""When brief tasks keep the cores busy, so that it is faster to hold a worker back."""

from collections.abc import Hashable, Iterable
from itertools import islice

LARGE = 100  # Tasks. A smaller file is executed in a few milliseconds.
_BRIEF = 0.005  # An attempt that takes longer is probably waiting for something, and leaves its core free.
_PER_TASK = 0.00015  # To execute the file, when others do so too.
_LONGEST = 0.5
_PER_CPU = 2  # One works while the other waits for its commit.
_RECENT = 0.04  # An attempt that began earlier than this may go on for any time.


def is_crowded(queued: int, began: Iterable[float], now: float, cpus: float) -> bool:
    """Whether a worker that reports should wait for others, so that they share a commit.

    `queued` tasks wait in its lane. `began` is when each running attempt did, latest first.
    """
    return queued > 0 and any(moment > now - _RECENT for moment in islice(began, int(cpus), int(cpus) + 1))


class Pace:
    """How fast a large run takes on workers.

    Each worker executes a run's file before its first task of that run. For a thousand tasks that costs as much as a
    hundred short tasks do, so a run whose few workers keep the cores busy gains nothing from more. A further worker
    joins each time that the attempts have waited, in sum, for as long as it will need to load. So one hiccup lets in
    few, and tasks that really wait get ever more.
    """

    def __init__(self, tasks: int) -> None:
        self._loading = min(tasks * _PER_TASK, _LONGEST)
        self._waits_from: dict[Hashable, float] = {}  # For each attempt that is running.
        self._credit = 0.0

    def began(self, attempt: Hashable, now: float, *, must_load: bool) -> None:
        self._waits_from[attempt] = now + _BRIEF + (self._loading if must_load else 0)

    def ended(self, attempt: Hashable, now: float) -> None:
        self._credit += max(now - self._waits_from.pop(attempt, now), 0)

    def ask_to_join(self, now: float, cpus: float) -> float | None:
        """For a worker that is new to the run: when to ask again, or None if it may join now."""
        waiting = sum(now - since for since in self._waits_from.values() if since < now)
        if (running := len(self._waits_from)) < _PER_CPU * max(cpus, 1):
            self._credit = -waiting  # A slow task before the wide part says nothing about that part.
            return None
        lacking = self._loading - self._credit - waiting
        if lacking > 0:
            return now + max(lacking / running, _BRIEF)
        self._credit -= self._loading
        return None

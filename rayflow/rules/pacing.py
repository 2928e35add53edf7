"""When brief tasks keep the cores busy, so that it is faster to hold a worker back."""

from collections.abc import Hashable, Iterable
from itertools import islice

LARGE = 100  # Tasks. A smaller file is executed in a few milliseconds.
# Attempts that take longer are probably waiting for something, and leave their cores free: on average, and one alone.
_BRIEF, _PATIENCE = 0.005, 0.025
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
    hundred short tasks do, so a run whose few workers keep the cores busy gains nothing from more.
    """

    def __init__(self, tasks: int) -> None:
        self._loading = min(tasks * _PER_TASK, _LONGEST)
        self._busy_until: dict[Hashable, float] = {}
        self._timed: dict[Hashable, float] = {}
        self._average = 0.0

    def began(self, attempt: Hashable, now: float, *, must_load: bool) -> None:
        if must_load:
            self._busy_until[attempt] = now + self._loading + _PATIENCE
        else:
            self._timed[attempt] = now
            if self._average < _BRIEF:
                self._busy_until[attempt] = now + _PATIENCE

    def ended(self, attempt: Hashable, now: float) -> None:
        self._busy_until.pop(attempt, None)
        if (began := self._timed.pop(attempt, None)) is not None:
            self._average += (min(now - began, _PATIENCE) - self._average) / 20

    def holds_until(self, now: float, cpus: float) -> float | None:
        """When to ask again, or None if a worker that is new to the run may join it now."""
        self._busy_until = {attempt: until for attempt, until in self._busy_until.items() if until > now}
        return min(self._busy_until.values()) if len(self._busy_until) >= _PER_CPU * max(cpus, 1) else None

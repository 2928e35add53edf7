"""How fast a large run takes on workers.

Each worker executes a run's file before its first task of that run. For a thousand tasks that costs as much as a
hundred short tasks do, so a run whose few workers keep the cores busy gains nothing from more.
"""

from collections.abc import Hashable

LARGE = 100  # Tasks. A smaller file is executed in a few milliseconds.
_BRIEF = 0.005  # An attempt that takes longer is probably waiting for something, and leaves its core free.
_PER_TASK = 0.00015  # To execute the file, when others do so too.
_LONGEST = 0.5
_PER_CPU = 2  # One works while the other waits for its commit.


class Pace:
    def __init__(self, tasks: int) -> None:
        self._loading = min(tasks * _PER_TASK, _LONGEST)
        self._busy_until: dict[Hashable, float] = {}

    def began(self, attempt: Hashable, now: float, *, must_load: bool) -> None:
        self._busy_until[attempt] = now + _BRIEF + self._loading * must_load

    def ended(self, attempt: Hashable) -> None:
        self._busy_until.pop(attempt, None)

    def holds_until(self, now: float, cpus: float) -> float | None:
        """When to ask again, or None if a worker that is new to the run may join it now."""
        self._busy_until = {attempt: until for attempt, until in self._busy_until.items() if until > now}
        return min(self._busy_until.values()) if len(self._busy_until) >= _PER_CPU * max(cpus, 1) else None

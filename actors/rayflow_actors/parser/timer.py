"""When unchanged files are imported again: what they define may depend on the world outside the folder."""

import heapq

CPU_SHARE = 0.03  # Of one core.
_OVERHEAD = 0.006  # CPU seconds that an import costs the other processes.


class Timer:
    """Gives out one file at a time, the longest overdue first, and rests after each in proportion to its cost."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._due: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []  # May hold entries that `_due` has replaced.
        self._rested = 0.0
        self._given: set[str] = set()

    def add(self, file: str, now: float, delay: float | None = None) -> None:
        self._due[file] = due = now + (self._interval if delay is None else delay)
        heapq.heappush(self._heap, (due, file))

    def look_again(self, file: str, now: float, delay: float) -> None:
        """Make this file the next, however many others are overdue."""
        self._rested = max(self._rested, now + delay)
        self.add(file, 0, 0)

    def remove(self, file: str) -> None:
        self._due.pop(file, None)
        self._given.discard(file)

    def imported(self, file: str, now: float, cpu_seconds: float, *, timed_out: bool) -> None:
        rest = (cpu_seconds + _OVERHEAD) / CPU_SHARE
        if timed_out:  # A file that spins pays for that itself, instead of stopping the timer for all.
            self.add(file, now, max(self._interval, 3 * rest))
        else:
            self.add(file, now)
            if file in self._given:
                self._rested = max(self._rested, now) + rest
        self._given.discard(file)

    def next_at(self) -> float:
        while self._heap and self._due.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return max(self._heap[0][0], self._rested) if self._heap else float("inf")

    def take(self, now: float) -> str | None:
        if self.next_at() > now:
            return None
        _, file = heapq.heappop(self._heap)
        del self._due[file]
        self._given.add(file)
        # Its cost is not known yet. Each that has not come back makes the next wait longer.
        self._rested = now + 0.05 * 4 ** min(len(self._given) - 1, 3)
        return file

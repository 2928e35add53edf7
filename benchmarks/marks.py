"""What the task bodies wrote. Every figure comes from this, never from a system's own records."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Mark:
    start: float
    end: float


class WrongTasks(Exception):
    """A task ran twice, or not at all."""


class Marks:
    def __init__(self, path: Path) -> None:
        path.touch()
        self.path = path
        self._offset = 0
        self._lines: list[bytes] = []

    def count(self) -> int:
        """How many have come since the last `take`. It reads only what is new, so it is cheap to poll."""
        with self.path.open("rb") as file:
            file.seek(self._offset)
            *whole, partial = file.read().split(b"\n")
            self._offset = file.tell() - len(partial)
        self._lines += whole
        return len(self._lines)

    def take(self, names: Collection[str]) -> dict[str, Mark]:
        """Those since the last `take`, which must be of these tasks, each exactly once."""
        self.count()
        rows, self._lines = [line.decode().split() for line in self._lines], []
        ran, expected = Counter(name for name, _, _ in rows), Counter(names)
        if ran != expected:
            raise WrongTasks(f"Never ran: {list(expected - ran)[:5]}. Ran too often: {list(ran - expected)[:5]}.")
        return {name: Mark(float(start), float(end)) for name, start, end in rows}

"""What all workloads are made of."""

import math
import random
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from benchmarks.systems.base import System

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Figure:
    label: str  # With its unit. Figures with the same label share a row.
    samples: list[float]
    percentile: int = 50
    more_is_better: bool = False
    note: str = ""  # How this system's work differs from the label.

    @property
    def value(self) -> float:
        if self.percentile == 50:
            return statistics.median(self.samples)
        return sorted(self.samples)[math.ceil(len(self.samples) * self.percentile / 100) - 1]

    def beats(self, other: "Figure") -> bool:
        return self.value > other.value if self.more_is_better else self.value < other.value

    def times_better_than(self, other: "Figure") -> float:
        return self.value / other.value if self.more_is_better else other.value / self.value


@dataclass(frozen=True, slots=True)
class Workload:
    measure: Callable[[System], Iterator[Figure]]
    applies_to: Callable[[System], bool] = lambda system: True
    alone: bool = False  # It starts installations of its own, instead of sharing a running one.


def warmed(system: System, measure: Callable[[], T], repeats: int) -> list[T]:
    measure()
    system.settle()
    return repeated(measure, repeats)


def repeated(measure: Callable[[], T], repeats: int) -> list[T]:
    samples = []
    for _ in range(repeats):
        time.sleep(random.uniform(0, 0.05))  # Never in step with a system that polls.
        samples.append(measure())
    return samples


def hand_over(system: System, flow: str, size: int) -> float:
    """Seconds from the producer's last line to the consumer's first."""
    _, marks = system.run(flow, size, ["producer", "consumer"])
    return marks["consumer"].start - marks["producer"].end

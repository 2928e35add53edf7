"""Scales and lines. Places are percentages, so that a chart takes whatever width it is given."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from rayflow_ui.web.formats import duration, number

MOST_LINES = 6

_TIME_STEPS = (15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200, 86400)


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: list[tuple[float, str]]  # Places and labels.

    @classmethod
    def of(cls, low: float, high: float, *, is_time: bool = False, steps: int = 4) -> Self:
        """From a round number to a round number."""
        low, high = max(low, -1e300), min(high, 1e300)
        rough = max(high - low, abs(high) * 1e-3, 0.004 if is_time else 1e-300) / steps if high or low else 0.25
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(each * power for each in (1, 2, 5, 10) if each * power >= rough * 0.999)
        if is_time and rough > 10:
            step = next((each for each in _TIME_STEPS if each >= rough), math.ceil(rough / 86400) * 86400)
        first = math.floor(low / step)
        count = max(1, math.ceil(high / step) - first)
        say = _round_time if is_time else number
        ticks = [(100 * n / count, say((first + n) * step)) for n in range(count + 1)]
        return cls(first * step, (first + count) * step, ticks)

    def place(self, value: float) -> float:
        return round(min(100, max(0, 100 * (value - self.low) / (self.high - self.low))), 2)


class Point(NamedTuple):
    x: float
    value: float
    name: str  # Of its place along the bottom.
    href: str | None = None


class Dot(NamedTuple):
    x: float
    y: float
    hint: str
    href: str | None


@dataclass(frozen=True)
class Chart:
    title: str
    scale: Scale
    lines: dict[str, list[Dot]]
    ends: tuple[str, str]
    latest: dict[str, str]


def lines(title: str, series: Mapping[str, Sequence[Point]], *, is_time: bool = False) -> Chart | None:
    """Of the first `MOST_LINES` series that have points."""
    series = dict([each for each in series.items() if each[1]][:MOST_LINES])
    if not (every := sorted(point for points in series.values() for point in points)):
        return None
    values = [point.value for point in every]
    scale = Scale.of(0 if is_time else min(values), max(values), is_time=is_time)
    first, span = every[0].x, every[-1].x - every[0].x
    say: Callable[[float], str] = duration if is_time else number

    def dot(point: Point) -> Dot:
        x = round(100 * (point.x - first) / span, 2) if span else 50
        return Dot(x, round(100 - scale.place(point.value), 2), f"{point.name}: {say(point.value)}", point.href)

    drawn = {name: list(map(dot, points)) for name, points in series.items()}
    latest = {name: say(points[-1].value) for name, points in series.items()}
    return Chart(title, scale, drawn, (every[0].name, every[-1].name), latest)


def _round_time(seconds: float) -> str:
    return duration(seconds).replace(".0 s", " s").removesuffix(" 0 s").removesuffix(" 0 min") if seconds else "0"

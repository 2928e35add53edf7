"""The instants at which a cron expression fires in a time zone.

A cron expression names wall-clock times, and clock changes skip or repeat some of them. If it fires in every hour, it
follows the real hours: skipped times are left out and repeated ones fire twice. If it names its hours, each time fires
once: a skipped one moves on by the length of the gap, and a repeated one fires the second time round.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from functools import lru_cache

from croniter import CroniterBadCronError, CroniterBadDateError, croniter
from pendulum import DateTime

from rayflow.timetables.base import in_utc

_HOUR = 3600
_LONGEST_CLOCK_CHANGE = 3 * _HOUR


class NeverFires(ValueError):
    """The expression is well formed, but names a day that does not come, such as 30 February."""


@lru_cache(maxsize=16384)
def parse(expression: str) -> croniter:
    try:
        return croniter(expression)
    except (CroniterBadCronError, CroniterBadDateError) as error:
        raise ValueError(f"{expression!r} is neither a cron expression nor a preset: {error}") from None


def after(expression: str, zone: tzinfo, moment: datetime) -> DateTime:
    return _found(expression, _tick(expression, zone, math.floor(moment.timestamp()), 1))


def before(expression: str, zone: tzinfo, moment: datetime) -> DateTime:
    return _found(expression, _tick(expression, zone, math.ceil(moment.timestamp()), -1))


def _found(expression: str, moment: DateTime | None) -> DateTime:
    if moment is None:
        raise NeverFires(f"{expression!r} never fires")
    return moment


def _tick(expression: str, zone: tzinfo, second: int, direction: int) -> DateTime | None:
    """Many DAGs share an expression. What is nearest to the edge of the hour mostly answers for all of that hour."""
    around = (second - 2 * _LONGEST_CLOCK_CHANGE, second + 2 * _LONGEST_CLOCK_CHANGE)
    if len({datetime.fromtimestamp(probe, zone).utcoffset() for probe in around}) == 1:
        tick = _nearest(expression, zone, second * direction // _HOUR * _HOUR * direction, direction)
        if tick is None or (tick.timestamp() - second) * direction > 0:
            return tick
    return _nearest(expression, zone, second, direction)


@lru_cache(maxsize=65536)
def _nearest(expression: str, zone: tzinfo, second: int, direction: int) -> DateTime | None:
    cron = parse(expression)
    every_hour = cron.expanded[1] == ["*"]
    moment = datetime.fromtimestamp(second, UTC).replace(tzinfo=None)
    # Near a clock change the wall clock has two readings, and the nearest tick may be found from either.
    probes = (second, second + direction * _LONGEST_CLOCK_CHANGE) if every_hour else (second,)
    offsets = {datetime.fromtimestamp(probe, zone).utcoffset() for probe in probes}
    distances = []
    for offset in offsets:
        assert offset is not None
        for wall in _wall_times(cron, moment + offset, direction):
            ahead = [(instant - second) * direction for instant in _instants(wall, zone, every_hour)]
            if ahead := [distance for distance in ahead if distance > 0]:
                distances += ahead
                break
    return in_utc(datetime.fromtimestamp(second + min(distances) * direction, UTC)) if distances else None


def _wall_times(cron: croniter, start: datetime, direction: int) -> Iterator[datetime]:
    cursor = copy.copy(cron)  # A croniter keeps its position, and the parsed one is shared.
    cursor.set_current(start)
    try:
        while True:
            yield cursor.get_next(datetime) if direction > 0 else cursor.get_prev(datetime)
    except CroniterBadDateError:
        return


def _instants(wall: datetime, zone: tzinfo, every_hour: bool) -> tuple[float, ...]:
    by_old_clock, by_new_clock = (wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    if not every_hour:
        return (max(by_old_clock, by_new_clock),)
    return () if by_old_clock > by_new_clock else (by_old_clock, by_new_clock)

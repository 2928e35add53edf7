"""Days of the week, numbered as `datetime.isoweekday` does."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum


class WeekDay(IntEnum):
    MONDAY = 1
    TUESDAY = 2
    WEDNESDAY = 3
    THURSDAY = 4
    FRIDAY = 5
    SATURDAY = 6
    SUNDAY = 7

    @classmethod
    def convert(cls, day: str | WeekDay) -> WeekDay:
        if isinstance(day, WeekDay):
            return day
        if not isinstance(day, str) or day.upper() not in cls.__members__:
            raise ValueError(f"{day!r} is not a day of the week; use a name such as 'Monday', or a WeekDay")
        return cls[day.upper()]

    get_weekday_number = convert

    @classmethod
    def validate_week_day(cls, week_day: Days) -> set[WeekDay]:
        one = isinstance(week_day, str) or not isinstance(week_day, Iterable)
        return set(map(cls.convert, [week_day] if one else week_day))  # type: ignore[arg-type]


Days = str | WeekDay | Iterable[str | WeekDay]

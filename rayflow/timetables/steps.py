"""The two ways in which a timetable steps through time: by a cron expression, or by a fixed delta.

The underscored names are Airflow's, because users' subclasses call and override them.
"""

from __future__ import annotations

from datetime import datetime, timedelta, tzinfo
from typing import Any

import pendulum
from dateutil.relativedelta import relativedelta, weekday
from pendulum import DateTime, FixedTimezone, Timezone

from rayflow.timetables import cron as ticks
from rayflow.timetables.base import in_utc

Delta = timedelta | relativedelta

PRESETS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 */3 *",
    "@yearly": "0 0 1 1 *",
}


def zone_for(value: str | int | tzinfo) -> Timezone | FixedTimezone:
    """A time zone, from its name, its offset in seconds or any `tzinfo`."""
    if isinstance(value, tzinfo):
        return pendulum.instance(datetime(2000, 1, 1, tzinfo=value)).timezone or pendulum.UTC
    try:
        return pendulum.timezone(value)
    except ValueError:
        raise ValueError(f"{value!r} is not a time zone; use a name such as 'Europe/Berlin'") from None


def delta_to_json(delta: Delta) -> float | dict[str, Any]:
    if isinstance(delta, timedelta):
        return delta.total_seconds()
    fields = {name: value for name, value in vars(delta).items() if value is not None and not name.startswith("_")}
    return fields | {"weekday": [delta.weekday.weekday, delta.weekday.n]} if delta.weekday else fields


def delta_from_json(data: float | dict[str, Any]) -> Delta:
    if not isinstance(data, dict):
        return timedelta(seconds=data)
    return relativedelta(**(data | {"weekday": weekday(*data["weekday"])} if "weekday" in data else data))


class Steps:
    def _get_next(self, current: DateTime) -> DateTime:
        raise NotImplementedError

    def _get_prev(self, current: DateTime) -> DateTime:
        raise NotImplementedError

    def _align_to_next(self, current: DateTime) -> DateTime:
        """The first step at or after `current`."""
        return current

    def _align_to_prev(self, current: DateTime) -> DateTime:
        """The last step at or before `current`."""
        return current


class CronMixin(Steps):
    def __init__(self, cron: str, timezone: str | int | tzinfo) -> None:
        self._expression = self.expression = PRESETS.get(cron, cron)
        self._timezone = self.timezone = zone_for(timezone)
        self.description = f"Cron {self._expression} in {self._timezone.name}"

    @property
    def summary(self) -> str:
        return self._expression

    def validate(self) -> None:
        ticks.parse(self._expression)

    def serialize(self) -> dict[str, Any]:
        zone = self._timezone
        return {
            "expression": self._expression,
            "timezone": zone.offset if isinstance(zone, FixedTimezone) else zone.name,
        }

    def _get_next(self, current: DateTime) -> DateTime:
        return ticks.after(self._expression, self._timezone, current)

    def _get_prev(self, current: DateTime) -> DateTime:
        return ticks.before(self._expression, self._timezone, current)

    def _align_to_next(self, current: DateTime) -> DateTime:
        following = self._get_next(current)
        return current if self._get_prev(following) == in_utc(current) else following

    def _align_to_prev(self, current: DateTime) -> DateTime:
        previous = self._get_prev(current)
        return current if self._get_next(previous) == in_utc(current) else previous


class DeltaMixin(Steps):
    def __init__(self, delta: Delta) -> None:
        self._delta = self.delta = delta
        self.description = f"Every {delta}"

    @property
    def summary(self) -> str:
        return str(self._delta)

    def validate(self) -> None:
        # Twice, because a relativedelta that only sets fields, such as `day=5`, moves once and then stands still.
        start = datetime(2001, 1, 1) + self._delta
        if start + self._delta <= start:
            raise ValueError(f"A schedule must move forward in time, and {self._delta!r} does not")

    def serialize(self) -> dict[str, Any]:
        return {"delta": delta_to_json(self._delta)}

    def _get_next(self, current: DateTime) -> DateTime:
        return shifted(current, self._delta)

    def _get_prev(self, current: DateTime) -> DateTime:
        return shifted(current, -self._delta)


def shifted(moment: DateTime, delta: Delta) -> DateTime:
    if not delta:
        return moment
    if isinstance(delta, timedelta) and moment.tzinfo is pendulum.UTC:
        # Plain arithmetic gives the same answer here, in a fraction of pendulum's time.
        return in_utc(datetime.combine(moment, datetime.time(moment)) + timedelta(seconds=delta.total_seconds()))
    return in_utc(moment + delta)

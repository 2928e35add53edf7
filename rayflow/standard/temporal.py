"""Waiting for a time. The engine keeps the timer, so these need neither a worker nor the triggerer."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from datetime import datetime, time, timedelta
from typing import TYPE_CHECKING, Any

import pendulum

from rayflow.sdk.triggers import BaseTrigger, TaskSuccessEvent, TriggerEvent
from rayflow.standard.dates import as_moment, run_date
from rayflow.standard.waiting import DeferringSensor
from rayflow.standard.weekday import Days, WeekDay
from rayflow.timetables.base import in_utc

if TYPE_CHECKING:
    from rayflow.sdk.context import Context


class DateTimeTrigger(BaseTrigger):
    """Fires at a moment, which is also its event. With `end_from_trigger` the task succeeds there and then."""

    def __init__(
        self,
        moment: datetime | None = None,
        *,
        target_time: str | datetime | None = None,
        end_from_trigger: bool = False,
    ) -> None:
        super().__init__()
        if (moment is None) == (target_time is None):
            raise TypeError("Give DateTimeTrigger either moment or target_time")
        if moment is not None and getattr(moment, "tzinfo", None) is None:
            raise ValueError(f"moment must be a datetime with a time zone, not {moment!r}")
        self.moment = in_utc(moment or as_moment("target_time", target_time))
        self.end_from_trigger = end_from_trigger

    @property
    def wake_at(self) -> datetime | None:
        """Unset for a subclass with a `run` of its own, which has to be run."""
        return self.moment if type(self).run is DateTimeTrigger.run else None

    def wake_event(self) -> TriggerEvent:
        return TaskSuccessEvent() if self.end_from_trigger else TriggerEvent(self.moment)

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.DateTimeTrigger", {"moment": self.moment, "end_from_trigger": self.end_from_trigger}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        while (left := self.moment.timestamp() - datetime.now().timestamp()) > 0:
            await asyncio.sleep(min(left, 600))  # The loop's clock may drift from the wall clock.
        yield self.wake_event()


class TimeDeltaTrigger(DateTimeTrigger):
    def __init__(self, delta: timedelta, *, end_from_trigger: bool = False) -> None:
        super().__init__(pendulum.now("UTC") + delta, end_from_trigger=end_from_trigger)


class _MomentSensor(DeferringSensor):
    """`start_from_trigger` needs no doing: the task reaches its timer within milliseconds anyway."""

    def __init__(
        self,
        *,
        start_from_trigger: bool = False,
        end_from_trigger: bool = False,
        trigger_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if trigger_kwargs:
            raise ValueError("trigger_kwargs is not supported: give the time to the sensor itself")
        self.end_from_trigger = end_from_trigger

    def _target(self, context: Context) -> datetime:
        raise NotImplementedError

    def poke(self, context: Context) -> bool:
        return pendulum.now("UTC") >= self._target(context)

    def _trigger(self, context: Context) -> BaseTrigger:
        moment = self._target(context)
        self.log.info("Waiting until %s", moment.isoformat())
        return DateTimeTrigger(moment, end_from_trigger=self.end_from_trigger and self.deferrable)

    def _patience(self) -> float | None:
        return None if self.deferrable else super()._patience()


class DateTimeSensor(_MomentSensor):
    """Wait until a date and time."""

    template_fields: Sequence[str] = ("target_time",)

    def __init__(self, *, target_time: str | datetime, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.target_time = target_time

    def _target(self, context: Context) -> datetime:
        return as_moment("target_time", self.target_time)


class TimeSensor(_MomentSensor):
    """Wait until a time of day in the DAG's zone, on the day that the try starts."""

    def __init__(self, *, target_time: time, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.target_time = target_time

    def _target(self, context: Context) -> datetime:
        zone = context["dag"].timezone
        today = context["ti"].start_date.astimezone(zone)
        return in_utc(datetime.combine(today, self.target_time, zone))


def _as_delta(value: timedelta | int | str) -> timedelta:
    return timedelta(minutes=int(value)) if isinstance(value, int | float | str) else value


class TimeDeltaSensor(_MomentSensor):
    """Wait until `delta` after the end of the run's data interval. A number is minutes."""

    template_fields: Sequence[str] = ("delta",)

    def __init__(self, *, delta: timedelta | int | str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.delta = delta

    def _target(self, context: Context) -> datetime:
        end: datetime = context.get("data_interval_end") or context["dag_run"].run_after
        return end + _as_delta(self.delta)

    def _patience(self) -> float | None:
        return self.timeout if self.deferrable else super()._patience()

    def execute(self, context: Context) -> Any:
        result = super().execute(context)
        return True if self.deferrable else result  # Airflow's value when there was nothing to wait for.


class WaitSensor(_MomentSensor):
    """Wait for a length of time, whatever `timeout` says. A number is minutes."""

    template_fields: Sequence[str] = ("time_to_wait",)

    def __init__(self, *, time_to_wait: timedelta | int | str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.time_to_wait = time_to_wait

    def _target(self, context: Context) -> datetime:
        started: datetime = context["ti"].start_date
        return started + _as_delta(self.time_to_wait)

    def _patience(self) -> float | None:
        return None

    def _is_out_of_time(self, waited: float) -> bool:
        return False


class DayOfWeekSensor(_MomentSensor):
    """Wait until today in UTC, or the logical date, is one of the days."""

    def __init__(
        self,
        *,
        week_day: Days,
        use_task_logical_date: bool = False,
        use_task_execution_day: bool = False,  # Airflow 2's spelling.
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.week_day = week_day
        self.use_task_logical_date = use_task_logical_date or use_task_execution_day
        self.deferrable = False  # It has no such form on Airflow, so `default_args` must not lift its timeout.
        self._days = WeekDay.validate_week_day(week_day)

    def poke(self, context: Context) -> bool:
        day = run_date(context) if self.use_task_logical_date else pendulum.now("UTC")
        return day.isoweekday() in self._days

    def _woken(self, context: Context, event: Any = None) -> Any:
        return self.execute(context)

    def _target(self, context: Context) -> datetime:
        today = pendulum.today("UTC")
        days = min(((day - today.isoweekday()) % 7 for day in self._days), default=7)
        # The logical date never changes, so then there is only the timeout to wait for.
        return today.add(days=7 if self.use_task_logical_date else days)


class _AlwaysDeferrable(_MomentSensor):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.deferrable = True


class DateTimeSensorAsync(_AlwaysDeferrable, DateTimeSensor):
    pass


class TimeSensorAsync(_AlwaysDeferrable, TimeSensor):
    pass


class TimeDeltaSensorAsync(_AlwaysDeferrable, TimeDeltaSensor):
    pass

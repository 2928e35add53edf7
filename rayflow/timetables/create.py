"""From the value of `DAG(schedule=...)` to a timetable."""

from __future__ import annotations

from datetime import timedelta, tzinfo
from typing import Any

from rayflow.timetables.assets import AssetTriggeredTimetable
from rayflow.timetables.base import Timetable
from rayflow.timetables.simple import ContinuousTimetable, NullTimetable, OnceTimetable


def timetable_for(schedule: Any, timezone: str | tzinfo, *, data_intervals: bool) -> Timetable:
    """Raise `ValueError` if the schedule is bad. `data_intervals` gives crons and deltas Airflow 2's meaning."""
    timetable = _choose(schedule, timezone, data_intervals)
    timetable.validate()
    if hasattr(timetable, "generate_run_id"):
        raise ValueError(
            f"{type(timetable).__name__}.generate_run_id is not supported: scheduled runs are named after their time. "
            "Remove the method."
        )
    return timetable


def _choose(schedule: Any, timezone: str | tzinfo, data_intervals: bool) -> Timetable:
    if isinstance(schedule, Timetable):
        return schedule
    if schedule is None:
        return NullTimetable()
    if schedule == "@once":
        return OnceTimetable()
    if schedule == "@continuous":
        return ContinuousTimetable()

    # Imported here so that a DAG with no rhythm does not load croniter.
    from dateutil.relativedelta import relativedelta

    from rayflow.timetables.interval import CronDataIntervalTimetable, DeltaDataIntervalTimetable
    from rayflow.timetables.trigger import CronTriggerTimetable, DeltaTriggerTimetable

    if isinstance(schedule, str):
        return (CronDataIntervalTimetable if data_intervals else CronTriggerTimetable)(schedule, timezone)
    if isinstance(schedule, timedelta | relativedelta):
        return (DeltaDataIntervalTimetable if data_intervals else DeltaTriggerTimetable)(schedule)
    if type(schedule).__module__ != "builtins" and hasattr(schedule, "__and__"):
        return AssetTriggeredTimetable(schedule)
    raise ValueError(f"{schedule!r} is not a schedule; use a cron expression, a timedelta, a timetable, assets or None")

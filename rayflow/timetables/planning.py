"""Which runs a schedule has. Pure functions: the present is an argument."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any

from rayflow.protocol.work import RunPlan
from rayflow.timetables.base import (
    DagRunInfo,
    DataInterval,
    TimeRestriction,
    Timetable,
    in_utc,
    plain_time,
    planning_time,
)
from rayflow.timetables.cron import NeverFires
from rayflow.timetables.stored import describe, rebuild

if TYPE_CHECKING:
    from rayflow.spec import ScheduleSpec


def next_run(schedule: ScheduleSpec, last: RunPlan | None, now: datetime) -> RunPlan | None:
    """The scheduled run that follows `last`, or None if there are no more. For every kind but "custom"."""
    restriction = _restriction(schedule.earliest, schedule.latest, schedule.catchup)
    return _following(rebuild(schedule.kind, schedule.args), restriction, last, now)


def manual_interval(schedule: ScheduleSpec, logical_date: datetime) -> tuple[datetime, datetime]:
    """The data interval of a run that someone triggers for `logical_date`."""
    try:
        interval = rebuild(schedule.kind, schedule.args).infer_manual_data_interval(run_after=in_utc(logical_date))
    except NeverFires:
        return logical_date, logical_date
    return plain_time(interval.start), plain_time(interval.end)


def runs_between(schedule: ScheduleSpec, start: datetime, end: datetime) -> Iterator[RunPlan]:
    """The runs of a backfill from `start` to `end`, both inclusive. A schedule that is not periodic has none."""
    timetable, restriction = rebuild(schedule.kind, schedule.args), _restriction(start, end, True)
    run = None
    while timetable.periodic and (run := _following(timetable, restriction, run, end)):
        yield run


def next_run_of(dag: Any, last: RunPlan | None, now: datetime) -> RunPlan | None:
    """As `next_run`, for a live DAG with any timetable."""
    return _following(dag.timetable, restriction_of(dag), last, now)


def preview(dag: Any, now: datetime, count: int) -> list[RunPlan]:
    """The first runs of a DAG that is new at `now`, if each is created on time."""
    if describe(dag.timetable)[0] == "continuous":
        count = min(count, 1)  # The others depend on how long runs take.
    restriction = restriction_of(dag)
    runs: list[RunPlan] = []
    while len(runs) < count and (run := _following(dag.timetable, restriction, runs[-1] if runs else None, now)):
        runs.append(run)
        now = max(in_utc(now), run.run_after)
    return runs


def restriction_of(dag: Any) -> TimeRestriction:
    """A DAG is scheduled for as long as any of its tasks is within its own dates."""
    starts = [in_utc(part.start_date) for part in (dag, *dag.tasks) if part.start_date]
    ends = [task.end_date for task in dag.tasks]
    last_of_tasks = max(ends, default=None) if all(ends) else None
    return _restriction(min(starts, default=None), dag.end_date or last_of_tasks, dag.catchup)


def _restriction(earliest: datetime | None, latest: datetime | None, catchup: bool) -> TimeRestriction:
    return TimeRestriction(in_utc(earliest) if earliest else None, in_utc(latest) if latest else None, catchup)


def _following(
    timetable: Timetable, restriction: TimeRestriction, last: RunPlan | None, now: datetime
) -> RunPlan | None:
    previous = None
    if last:
        interval = DataInterval(in_utc(last.data_interval_start), in_utc(last.data_interval_end))
        previous = DagRunInfo(in_utc(last.run_after), interval)
    token = planning_time.set(in_utc(now))
    try:
        info = timetable.next_dagrun_info_v2(last_dagrun_info=previous, restriction=restriction)
    except (NeverFires, OverflowError):  # The second is the end of the calendar.
        return None
    finally:
        planning_time.reset(token)
    if info is None:
        return None
    if not isinstance(info, DagRunInfo):
        raise TypeError(f"{type(timetable).__name__}.next_dagrun_info must return a DagRunInfo or None, not {info!r}")
    start, end = info.data_interval or (info.run_after, info.run_after)
    run = RunPlan(
        run_after=plain_time(info.run_after), data_interval_start=plain_time(start), data_interval_end=plain_time(end)
    )
    if last and run.run_after <= last.run_after and run.logical_date <= last.logical_date:
        # Whoever creates runs would otherwise go round for ever.
        raise ValueError(
            f"{type(timetable).__name__}.next_dagrun_info must move forward, "
            f"but gave {run.logical_date.isoformat()} after {last.logical_date.isoformat()}"
        )
    return run

"""Branching on the calendar and the clock."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, time, timedelta
from typing import TYPE_CHECKING, Any

import pendulum

from rayflow.sdk.branching import BaseBranchOperator
from rayflow.standard.dates import run_date
from rayflow.standard.weekday import Days, WeekDay
from rayflow.states import DagRunType
from rayflow.timetables.base import DataInterval, TimeRestriction, in_utc

if TYPE_CHECKING:
    from rayflow.sdk.context import Context


class _YesOrNoBranch(BaseBranchOperator):
    def __init__(
        self,
        *,
        follow_task_ids_if_true: str | Iterable[str],
        follow_task_ids_if_false: str | Iterable[str],
        use_task_logical_date: bool = False,
        use_task_execution_date: bool = False,  # Airflow 2's two spellings.
        use_task_execution_day: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.follow_task_ids_if_true = follow_task_ids_if_true
        self.follow_task_ids_if_false = follow_task_ids_if_false
        self.use_task_logical_date = use_task_logical_date or use_task_execution_date or use_task_execution_day

    def _follow(self, answer: bool) -> str | Iterable[str]:
        return self.follow_task_ids_if_true if answer else self.follow_task_ids_if_false


class BranchDateTimeOperator(_YesOrNoBranch):
    """Branch on whether the present, or the logical date, is between two bounds, both inclusive.

    Bounds with no zone are in the DAG's. Times of day are on that date in UTC, and an upper one that comes before the
    lower one is on the next day.
    """

    def __init__(
        self, *, target_lower: datetime | time | None, target_upper: datetime | time | None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if target_lower is None and target_upper is None:
            raise ValueError("Give target_lower, target_upper or both")
        self.target_lower = target_lower
        self.target_upper = target_upper

    def choose_branch(self, context: Context) -> str | Iterable[str]:
        now = run_date(context) if self.use_task_logical_date else pendulum.now("UTC")

        def placed(bound: datetime | time | None) -> datetime | None:
            moment = datetime.combine(now, bound) if isinstance(bound, time) else bound
            return moment and pendulum.instance(moment, tz=context["dag"].timezone)

        lower, upper = placed(self.target_lower), placed(self.target_upper)
        by_time_of_day = isinstance(self.target_lower, time) or isinstance(self.target_upper, time)
        if lower and upper and upper < lower and by_time_of_day:
            upper += timedelta(days=1)
        return self._follow((lower is None or lower <= now) and (upper is None or now <= upper))


class BranchDayOfWeekOperator(_YesOrNoBranch):
    """Branch on whether today in the DAG's zone, or the logical date, is one of the days."""

    def __init__(self, *, week_day: Days, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.week_day = week_day
        self._days = WeekDay.validate_week_day(week_day)

    def choose_branch(self, context: Context) -> str | Iterable[str]:
        day = run_date(context) if self.use_task_logical_date else datetime.now(context["dag"].timezone)
        return self._follow(day.isoweekday() in self._days)


class LatestOnlyOperator(BaseBranchOperator):
    """Skip the tasks directly downstream, unless this is the schedule's latest run or a manual one."""

    def choose_branch(self, context: Context) -> str | Iterable[str]:
        return sorted(self.downstream_task_ids) if self._is_latest(context) else []

    def _is_latest(self, context: Context) -> bool:
        run = context["dag_run"]
        if run.run_type == DagRunType.MANUAL:
            return True
        date = run_date(context)
        interval = DataInterval(in_utc(run.data_interval_start or date), in_utc(run.data_interval_end or date))
        following = context["dag"].timetable.next_dagrun_info(
            last_automated_data_interval=interval, restriction=TimeRestriction(interval.end, None, catchup=True)
        )
        return following is None or bool(interval.start < pendulum.now("UTC") <= following.data_interval.end)

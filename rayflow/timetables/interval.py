"""Timetables that run at the end of each period, with its start as the logical date. They were Airflow 2's default."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import Any

from dateutil.relativedelta import relativedelta
from pendulum import DateTime

from rayflow.timetables.base import BuiltIn, DagRunInfo, DataInterval, TimeRestriction, in_utc, unless_too_late, utcnow
from rayflow.timetables.steps import CronMixin, DeltaMixin, Steps, delta_from_json, shifted


class _DataIntervalTimetable(Steps, BuiltIn):
    def _latest_boundary(self, now: DateTime, earliest: DateTime | None) -> DateTime:
        return self._align_to_prev(now)

    def _skip_to_latest(self, earliest: DateTime | None) -> DateTime:
        """The start of the last period that is over, or of the DAG's first if that is later."""
        start = self._get_prev(self._latest_boundary(utcnow(), earliest))
        return self._align_to_next(earliest) if earliest and earliest > start else start

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        end = self._align_to_prev(run_after)
        return DataInterval(self._get_prev(end), end)

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        last, start = last_automated_data_interval, restriction.earliest
        if not restriction.catchup:
            start = self._skip_to_latest(start)
        elif start:
            start = self._align_to_next(start)
        if last:
            # The last run may be from another schedule, so its end need not be one of our boundaries.
            resumed = self._align_to_prev(last.end)
            start = max(start, resumed) if start else resumed
            while start <= last.start:
                start = self._get_next(start)
        if start is None:
            return None
        return unless_too_late(DagRunInfo.interval(start, self._get_next(start)), start, restriction)


class CronDataIntervalTimetable(CronMixin, _DataIntervalTimetable):
    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> CronDataIntervalTimetable:
        return cls(data["expression"], data["timezone"])


class DeltaDataIntervalTimetable(DeltaMixin, _DataIntervalTimetable):
    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> DeltaDataIntervalTimetable:
        return cls(delta_from_json(data["delta"]))

    def _latest_boundary(self, now: DateTime, earliest: DateTime | None) -> DateTime:
        """Periods of one length are counted from 1970, and months from the start date."""
        delta = self._delta
        if isinstance(delta, relativedelta):
            if delta.years or delta.months:
                return _last_month_boundary(earliest or now, delta, now)
            delta = timedelta(days=delta.days, hours=delta.hours, minutes=delta.minutes, seconds=delta.seconds)
        seconds = now.timestamp()
        return in_utc(datetime.fromtimestamp(seconds - seconds % (delta.total_seconds() or 1), UTC))


def _last_month_boundary(boundary: DateTime, delta: relativedelta, now: DateTime) -> DateTime:
    months = 12 * delta.years + delta.months
    only_months = delta == relativedelta(months=months)
    while (following := shifted(boundary, delta)) <= now:
        # A short month pulls a later day back for good, so steps can be added up only from the 28th or before.
        behind = 12 * (now.year - following.year) + now.month - following.month - 1
        skipped = max(behind // months, 0) if only_months and following.day <= 28 else 0
        boundary = shifted(following, relativedelta(months=skipped * months))
    return boundary

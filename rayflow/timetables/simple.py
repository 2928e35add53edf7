"""Timetables with no fixed rhythm: never, once, back to back, and on listed dates."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from pendulum import DateTime

from rayflow.timetables.base import BuiltIn, DagRunInfo, DataInterval, TimeRestriction, in_utc, unless_too_late, utcnow


class _Unperiodic(BuiltIn):
    periodic = False

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        return DataInterval.exact(run_after)


class NullTimetable(_Unperiodic):
    description = "Only when triggered"
    summary = "None"
    can_be_scheduled = False

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        return None


class OnceTimetable(_Unperiodic):
    description = "One run, at the start date"
    summary = "@once"

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        if last_automated_data_interval:
            return None
        moment = restriction.earliest or utcnow()
        return unless_too_late(DagRunInfo.exact(moment), moment, restriction)


class ContinuousTimetable(_Unperiodic):
    """Each run covers the time since the one before. The engine asks for it when that one has ended."""

    description = "Each run starts when the last has ended"
    summary = "@continuous"
    active_runs_limit = 1

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        now, last = utcnow(), last_automated_data_interval
        # After a run that covered no time, the next still needs a logical date of its own.
        start = max(last.end, last.start + timedelta(microseconds=1)) if last else restriction.earliest or now
        end = max(start, now)
        return unless_too_late(DagRunInfo.interval(start, end), end, restriction)


class EventsTimetable(BuiltIn):
    """Runs at the listed moments. With `restrict_to_events`, a manual run takes the date of the latest of them."""

    def __init__(
        self,
        event_dates: Iterable[datetime],
        restrict_to_events: bool = False,
        presorted: bool = False,  # Sorting a sorted list costs next to nothing, so it is done either way.
        description: str | None = None,
    ) -> None:
        self.event_dates = sorted(map(in_utc, event_dates))
        self.restrict_to_events = restrict_to_events
        self.description = description or f"{len(self.event_dates)} events"

    @property
    def summary(self) -> str:
        return self.description

    def serialize(self) -> dict[str, Any]:
        return {
            "event_dates": [moment.isoformat() for moment in self.event_dates],
            "restrict_to_events": self.restrict_to_events,
            "description": self.description,
        }

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> EventsTimetable:
        dates = map(datetime.fromisoformat, data["event_dates"])
        return cls(dates, restrict_to_events=data["restrict_to_events"], description=data["description"])

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        if self.restrict_to_events and self.event_dates:
            run_after = self.event_dates[max(bisect_right(self.event_dates, run_after) - 1, 0)]
        return DataInterval.exact(run_after)

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        dates, last = self.event_dates, last_automated_data_interval
        index = max(
            bisect_right(dates, last.end) if last else 0,
            bisect_left(dates, restriction.earliest) if restriction.earliest else 0,
            0 if restriction.catchup else bisect_left(dates, utcnow()),
        )
        if index == len(dates):
            return None
        return unless_too_late(DagRunInfo.exact(dates[index]), dates[index], restriction)

"""What every timetable is made of. Users subclass `Timetable` as they do on Airflow."""

from __future__ import annotations

from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pendulum
from pendulum import DateTime

planning_time: ContextVar[DateTime | None] = ContextVar("planning_time", default=None)


def utcnow() -> DateTime:
    """The present, or the moment that the caller plans from. A timetable that reads it can be previewed and tested."""
    return planning_time.get() or pendulum.now(pendulum.UTC)


def in_utc(moment: datetime) -> DateTime:
    """The same instant as a pendulum time in UTC. A naive time is taken to be in UTC."""
    if moment.tzinfo is pendulum.UTC and isinstance(moment, DateTime):
        return moment
    # The base class's method and the bare constructor are several times quicker than pendulum's own conversions.
    t = moment if moment.tzinfo is None else datetime.astimezone(moment, UTC)
    return DateTime(t.year, t.month, t.day, t.hour, t.minute, t.second, t.microsecond, pendulum.UTC)


def plain_time(moment: datetime) -> datetime:
    """Messages and the database take the standard type, not pendulum's subclass."""
    t = in_utc(moment)
    return datetime(t.year, t.month, t.day, t.hour, t.minute, t.second, t.microsecond, UTC)


class DataInterval(NamedTuple):
    start: DateTime
    end: DateTime

    @classmethod
    def exact(cls, at: DateTime) -> DataInterval:
        return cls(at, at)


class TimeRestriction(NamedTuple):
    """The DAG's dates, both inclusive, and whether runs that were missed are made up for."""

    earliest: DateTime | None
    latest: DateTime | None
    catchup: bool


class DagRunInfo(NamedTuple):
    run_after: DateTime
    data_interval: DataInterval

    @classmethod
    def exact(cls, at: DateTime) -> DagRunInfo:
        return cls(at, DataInterval(at, at))

    @classmethod
    def interval(cls, start: DateTime, end: DateTime) -> DagRunInfo:
        return cls(end, DataInterval(start, end))

    @property
    def logical_date(self) -> DateTime:
        return self.data_interval.start


class Timetable:
    """Says which run follows which. Override `next_dagrun_info` and `infer_manual_data_interval`."""

    description: str = ""
    periodic: bool = True
    can_be_scheduled: bool = True
    active_runs_limit: int | None = None
    asset_condition: Any = None
    assets_gate_time: bool = False
    batch_asset_events: bool = False

    @property
    def summary(self) -> str:
        return type(self).__name__

    def validate(self) -> None:
        """Raise an error if the arguments make no schedule."""

    def serialize(self) -> dict[str, Any]:
        return {}

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> Timetable:
        return cls()

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        raise NotImplementedError(f"{type(self).__name__} must define infer_manual_data_interval")

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        raise NotImplementedError(f"{type(self).__name__} must define next_dagrun_info")

    def next_dagrun_info_v2(
        self, *, last_dagrun_info: DagRunInfo | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        last = last_dagrun_info.data_interval if last_dagrun_info else None
        return self.next_dagrun_info(last_automated_data_interval=last, restriction=restriction)


class BuiltIn(Timetable):
    """A timetable whose stored arguments say all there is to say about it."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BuiltIn) and (type(self), self.serialize()) == (type(other), other.serialize())

    def __hash__(self) -> int:
        return hash((type(self), self.summary))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.summary!r})"


def unless_too_late(run: DagRunInfo, moment: DateTime, restriction: TimeRestriction) -> DagRunInfo | None:
    return run if restriction.latest is None or moment <= restriction.latest else None

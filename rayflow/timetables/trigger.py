"""Timetables that run at each step. The logical date is the time of the run, less the optional `interval`."""

from __future__ import annotations

from datetime import timedelta, tzinfo
from typing import Any

from pendulum import DateTime

from rayflow.timetables.base import BuiltIn, DagRunInfo, DataInterval, TimeRestriction, unless_too_late, utcnow
from rayflow.timetables.cron import NeverFires
from rayflow.timetables.steps import CronMixin, Delta, DeltaMixin, Steps, delta_from_json, delta_to_json, shifted


class _TriggerTimetable(Steps, BuiltIn):
    _interval: Delta

    def _calc_first_run(self) -> DateTime:
        """When a DAG with no start date first runs."""
        return utcnow()

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        return DataInterval(shifted(run_after, -self._interval), run_after)

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        last, earliest = last_automated_data_interval, restriction.earliest
        if last:
            moment = self._get_next(last.end)
        else:
            moment = self._align_to_next(earliest) if earliest else self._calc_first_run()
        if not restriction.catchup:
            moment = max(moment, self._align_to_prev(utcnow()))
            if earliest and earliest > moment:
                moment = self._align_to_next(earliest)
        return unless_too_late(DagRunInfo.interval(shifted(moment, -self._interval), moment), moment, restriction)


class DeltaTriggerTimetable(DeltaMixin, _TriggerTimetable):
    def __init__(self, delta: Delta, *, interval: Delta = timedelta()) -> None:
        super().__init__(delta)
        self._interval = self.interval = interval

    def serialize(self) -> dict[str, Any]:
        return super().serialize() | {"interval": delta_to_json(self._interval)}

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> DeltaTriggerTimetable:
        return cls(delta_from_json(data["delta"]), interval=delta_from_json(data["interval"]))


def _cron_options(data: dict[str, Any]) -> dict[str, Any]:
    grace = data["run_immediately"]
    return {
        "timezone": data["timezone"],
        "interval": delta_from_json(data["interval"]),
        "run_immediately": grace if isinstance(grace, bool) else timedelta(seconds=grace),
    }


class CronTriggerTimetable(CronMixin, _TriggerTimetable):
    """`run_immediately` says how late a DAG with no start date may be for the tick that it has just missed."""

    def __init__(
        self,
        cron: str,
        timezone: str | int | tzinfo,
        *,
        interval: Delta = timedelta(),
        run_immediately: bool | timedelta = False,
    ) -> None:
        super().__init__(cron, timezone)
        self._interval = self.interval = interval
        self._run_immediately = self.run_immediately = run_immediately

    def serialize(self) -> dict[str, Any]:
        grace = self._run_immediately
        return super().serialize() | {
            "interval": delta_to_json(self._interval),
            "run_immediately": grace.total_seconds() if isinstance(grace, timedelta) else bool(grace),
        }

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> CronTriggerTimetable:
        return cls(data["expression"], **_cron_options(data))

    def _calc_first_run(self) -> DateTime:
        now = utcnow()
        missed, coming = self._align_to_prev(now), self._align_to_next(now)
        if isinstance(self._run_immediately, timedelta):
            grace = self._run_immediately.total_seconds()
        elif self._run_immediately:
            return missed
        else:
            grace = max(300, (coming.timestamp() - missed.timestamp()) / 10)
        return missed if now.timestamp() - missed.timestamp() <= grace else coming


class MultipleCronTriggerTimetable(BuiltIn):
    """Runs whenever any of the expressions fires, and once if several fire together."""

    def __init__(
        self,
        *crons: str,
        timezone: str | int | tzinfo,
        interval: Delta = timedelta(),
        run_immediately: bool | timedelta = False,
    ) -> None:
        if not crons:
            raise ValueError("MultipleCronTriggerTimetable needs at least one cron expression")
        self._timetables = self.timetables = [
            CronTriggerTimetable(cron, timezone, interval=interval, run_immediately=run_immediately) for cron in crons
        ]
        self.description = f"Cron {self.summary} in {self._timetables[0].timezone.name}"

    @property
    def summary(self) -> str:
        return ", ".join(part.summary for part in self._timetables)

    def validate(self) -> None:
        for part in self._timetables:
            part.validate()

    def serialize(self) -> dict[str, Any]:
        shared = self._timetables[0].serialize()
        del shared["expression"]
        return {"expressions": [part.expression for part in self._timetables], **shared}

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> MultipleCronTriggerTimetable:
        return cls(*data["expressions"], **_cron_options(data))

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        return self._timetables[0].infer_manual_data_interval(run_after=run_after)

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        runs = []
        for part in self._timetables:
            try:
                run = part.next_dagrun_info(
                    last_automated_data_interval=last_automated_data_interval, restriction=restriction
                )
            except NeverFires:
                continue
            if run:
                runs.append(run)
        now = utcnow()
        due = [] if restriction.catchup else [run for run in runs if run.run_after <= now]
        return max(due) if due else min(runs, default=None)

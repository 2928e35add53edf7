"""Timetables that involve assets. They only carry the condition: the engine evaluates it."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from pendulum import DateTime

from rayflow.timetables.base import DagRunInfo, DataInterval, TimeRestriction, Timetable
from rayflow.timetables.simple import NullTimetable


def _all_of(assets: list[Any]) -> Any:
    """Joined by halves, so that a long list does not make a deep condition."""
    half = len(assets) // 2
    return _all_of(assets[:half]) & _all_of(assets[half:]) if half else assets[0]


class AssetTimetable(Timetable):
    """An asset condition beside the `timetable` that gives the times, if there are any."""

    _joint: str

    def __init__(self, timetable: Timetable, assets: Any) -> None:
        if not isinstance(timetable, Timetable) or timetable.asset_condition is not None:
            raise ValueError(f"{type(self).__name__} needs a timetable that has no assets itself, not {timetable!r}")
        if isinstance(assets, Collection):
            if not assets:
                raise ValueError(f"{type(self).__name__} needs at least one asset")
            assets = _all_of(list(assets))
        self.timetable = timetable
        self.asset_condition = assets
        self.periodic = timetable.periodic
        self.can_be_scheduled = timetable.can_be_scheduled
        self.active_runs_limit = timetable.active_runs_limit
        self.description = self.summary

    @property
    def summary(self) -> str:
        return f"Asset {self._joint} {self.timetable.summary}"

    def validate(self) -> None:
        self.timetable.validate()

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        return self.timetable.infer_manual_data_interval(run_after=run_after)

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        return self.timetable.next_dagrun_info(
            last_automated_data_interval=last_automated_data_interval, restriction=restriction
        )


class AssetTriggeredTimetable(AssetTimetable):
    summary = "Asset"

    def __init__(self, assets: Any, *, batch_asset_events: bool = False) -> None:
        super().__init__(NullTimetable(), assets)
        self.batch_asset_events = batch_asset_events


class AssetOrTimeSchedule(AssetTimetable):
    """Runs at the timetable's times, and also whenever the condition is met."""

    _joint = "or"

    def __init__(self, *, timetable: Timetable, assets: Any, batch_asset_events: bool = False) -> None:
        super().__init__(timetable, assets)
        self.batch_asset_events = batch_asset_events


class AssetAndTimeSchedule(AssetTimetable):
    """Runs at the timetable's times, each run waiting until the condition is met."""

    _joint = "and"
    assets_gate_time = True

    def __init__(self, *, timetable: Timetable, assets: Any) -> None:
        super().__init__(timetable, assets)


class DatasetOrTimeSchedule(AssetOrTimeSchedule):
    """Airflow 2's spelling."""

    def __init__(self, *, timetable: Timetable, datasets: Any) -> None:
        super().__init__(timetable=timetable, assets=datasets)

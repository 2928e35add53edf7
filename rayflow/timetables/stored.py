"""Built-in timetables as JSON, so that the engine can plan their runs without the DAG's file."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import Any

import msgspec

from rayflow.timetables.assets import (
    AssetAndTimeSchedule,
    AssetOrTimeSchedule,
    AssetTimetable,
    AssetTriggeredTimetable,
    DatasetOrTimeSchedule,
)
from rayflow.timetables.base import Timetable
from rayflow.timetables.interval import CronDataIntervalTimetable, DeltaDataIntervalTimetable
from rayflow.timetables.simple import ContinuousTimetable, EventsTimetable, NullTimetable, OnceTimetable
from rayflow.timetables.trigger import CronTriggerTimetable, DeltaTriggerTimetable, MultipleCronTriggerTimetable

_CLASSES: dict[str, type[Timetable]] = {
    "never": NullTimetable,
    "once": OnceTimetable,
    "continuous": ContinuousTimetable,
    "events": EventsTimetable,
    "cron": CronTriggerTimetable,
    "crons": MultipleCronTriggerTimetable,
    "cron_interval": CronDataIntervalTimetable,
    "delta": DeltaTriggerTimetable,
    "delta_interval": DeltaDataIntervalTimetable,
}
_KINDS = {cls: kind for kind, cls in _CLASSES.items()}
_WITH_ASSETS = (AssetTriggeredTimetable, AssetOrTimeSchedule, AssetAndTimeSchedule, DatasetOrTimeSchedule)


def describe(timetable: Timetable) -> tuple[str, dict[str, Any]]:
    """The kind and arguments of the times, assets aside. A subclass may override anything, so it is "custom"."""
    if isinstance(timetable, AssetTimetable) and type(timetable) in _WITH_ASSETS:
        kind, args = describe(timetable.timetable)
        return kind, args | {"batch_asset_events": True} if timetable.batch_asset_events else args
    if type(timetable) in _KINDS:
        return _KINDS[type(timetable)], timetable.serialize()
    return "custom", {}


def rebuild(kind: str, args: dict[str, Any]) -> Timetable:
    return _rebuild(kind, msgspec.json.encode(args))


@lru_cache(maxsize=16384)
def _rebuild(kind: str, args: bytes) -> Timetable:
    if kind not in _CLASSES:
        raise ValueError(f"A schedule of kind {kind!r} can only be evaluated with its DAG's file")
    return _CLASSES[kind].deserialize(json.loads(args))

"""When DAGs run: Airflow's timetables, and the planning that the engine does with them.

Names resolve on first use, because a worker should not pay for `croniter` unless its DAG file needs it.
"""

from importlib import import_module
from typing import Any


def _names(module: str, *names: str) -> dict[str, str]:
    return {name: f"{__name__}.{module}:{name}" for name in names}


_BASE = _names("base", "DagRunInfo", "DataInterval", "TimeRestriction", "Timetable")
_SIMPLE = _names("simple", "ContinuousTimetable", "NullTimetable", "OnceTimetable")
_EVENTS = _names("simple", "EventsTimetable")
_INTERVAL = _names("interval", "CronDataIntervalTimetable", "DeltaDataIntervalTimetable")
_TRIGGER = _names("trigger", "CronTriggerTimetable", "DeltaTriggerTimetable", "MultipleCronTriggerTimetable")
_ASSETS = _names("assets", "AssetAndTimeSchedule", "AssetOrTimeSchedule", "AssetTriggeredTimetable")
_DATASETS = _names("assets", "DatasetOrTimeSchedule")
_ALL = _BASE | _SIMPLE | _EVENTS | _INTERVAL | _TRIGGER | _ASSETS | _names("base", "utcnow")

AIRFLOW_MODULES: dict[str, dict[str, str]] = {
    "airflow.timetables.base": _BASE,
    "airflow.timetables._cron": _names("steps", "CronMixin"),
    "airflow.timetables._delta": _names("steps", "DeltaMixin"),
    "airflow.timetables.assets": _ASSETS,
    "airflow.timetables.datasets": _DATASETS,
    "airflow.timetables.events": _EVENTS,
    "airflow.timetables.interval": _INTERVAL,
    "airflow.timetables.simple": _SIMPLE | _names("assets", "AssetTriggeredTimetable"),
    "airflow.timetables.trigger": _TRIGGER,
    "airflow.sdk.bases.timetable": {"BaseTimetable": _BASE["Timetable"]},
    "airflow.sdk.definitions.timetables.assets": _ASSETS,
    "airflow.sdk.definitions.timetables.events": _EVENTS,
    "airflow.sdk.definitions.timetables.interval": _INTERVAL,
    "airflow.sdk.definitions.timetables.simple": _SIMPLE,
    "airflow.sdk.definitions.timetables.trigger": _TRIGGER,
}


def __getattr__(name: str) -> Any:
    if name not in _ALL:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_ALL[name].partition(":")[0]), name)

"""The operators, sensors, triggers and hooks of Airflow's standard provider.

`from rayflow.standard import BashOperator` works for every name below. Names resolve on first use, so a DAG file pays
only for what it imports.
"""

from importlib import import_module
from typing import Any


def _names(module: str, *names: str) -> dict[str, str]:
    return {name: f"{__name__}.{module}:{name}" for name in names}


DECORATORS: dict[str, str] = {
    "bash": "rayflow.standard.bash:bash_task",
    "sensor": "rayflow.standard.sensors:sensor_task",
    "virtualenv": "rayflow.standard.virtualenv:virtualenv_task",
    "external_python": "rayflow.standard.virtualenv:external_python_task",
    "branch_virtualenv": "rayflow.standard.virtualenv:branch_virtualenv_task",
    "branch_external_python": "rayflow.standard.virtualenv:branch_external_python_task",
}

_PYTHON = (
    _names("python", "BranchPythonOperator", "PythonOperator", "ShortCircuitOperator")
    | _names("virtualenv", "BranchExternalPythonOperator", "BranchPythonVirtualenvOperator")
    | _names("virtualenv", "ExternalPythonOperator", "PythonVirtualenvOperator")
    | {"get_current_context": "rayflow.sdk.context:get_current_context"}
)
_DUMMY = {"DummyOperator": "rayflow.standard.empty:EmptyOperator"}

# Airflow 3 has these under `airflow.providers.standard`, and Airflow 2 had them under `airflow`.
_MOVED: dict[str, dict[str, str]] = {
    "operators.bash": _names("bash", "BashOperator"),
    "operators.branch": {name: f"rayflow.sdk.branching:{name}" for name in ("BaseBranchOperator", "BranchMixIn")},
    "operators.datetime": _names("branches", "BranchDateTimeOperator"),
    "operators.empty": _names("empty", "EmptyOperator"),
    "operators.latest_only": _names("branches", "LatestOnlyOperator"),
    "operators.python": _PYTHON,
    "operators.smooth": _names("smooth", "SmoothOperator"),
    "operators.trigger_dagrun": _names(
        "trigger_dagrun", "DagIsPaused", "TriggerDagRunOperator", "XCOM_LOGICAL_DATE_ISO", "XCOM_RUN_ID"
    ),
    "operators.weekday": _names("branches", "BranchDayOfWeekOperator"),
    "sensors.bash": _names("sensors", "BashSensor"),
    "sensors.date_time": _names("temporal", "DateTimeSensor", "DateTimeSensorAsync"),
    "sensors.external_task": _names("external_task", "ExternalTaskMarker", "ExternalTaskSensor"),
    "sensors.filesystem": _names("files", "FileSensor"),
    "sensors.python": _names("sensors", "PythonSensor"),
    "sensors.time_delta": _names("temporal", "TimeDeltaSensor", "TimeDeltaSensorAsync", "WaitSensor"),
    "sensors.weekday": _names("temporal", "DayOfWeekSensor"),
    "triggers.external_task": _names("external_triggers", "DagStateTrigger", "WorkflowTrigger"),
    "triggers.file": _names("files", "DirectoryFileDeleteTrigger", "FileDeleteTrigger", "FileTrigger"),
    "triggers.temporal": _names("temporal", "DateTimeTrigger", "TimeDeltaTrigger"),
    "hooks.filesystem": _names("hooks", "FSHook"),
    "hooks.package_index": _names("hooks", "PackageIndexHook"),
    "hooks.subprocess": _names("processes", "SubprocessHook", "SubprocessResult"),
    "utils.weekday": _names("weekday", "WeekDay"),
    "decorators.bash": _names("bash", "bash_task"),
    "decorators.sensor": _names("sensors", "DecoratedSensorOperator", "sensor_task"),
    "decorators.python_virtualenv": _names("virtualenv", "virtualenv_task"),
    "decorators.external_python": _names("virtualenv", "external_python_task"),
    "decorators.branch_virtualenv": _names("virtualenv", "branch_virtualenv_task"),
    "decorators.branch_external_python": _names("virtualenv", "branch_external_python_task"),
    "decorators.python": _names("python", "python_task", "_PythonDecoratedOperator"),
    "decorators.branch_python": _names("python", "branch_task"),
    "decorators.short_circuit": _names("python", "short_circuit_task"),
}

_ONLY_AIRFLOW_3: dict[str, dict[str, str]] = {
    "exceptions": _names(
        "exceptions",
        "AirflowExternalTaskSensorException",
        "DuplicateStateError",
        "ExternalDagDeletedError",
        "ExternalDagFailedError",
        "ExternalDagNotFoundError",
        "ExternalTaskFailedError",
        "ExternalTaskGroupFailedError",
        "ExternalTaskGroupNotFoundError",
        "ExternalTaskNotFoundError",
        "HITLRejectException",
        "HITLTimeoutError",
        "HITLTriggerEventError",
    ),
    "operators.hitl": _names("hitl", "ApprovalOperator", "HITLBranchOperator", "HITLEntryOperator", "HITLOperator"),
    "sensors.asset": _names(
        "asset_sensor",
        "AssetEventSensor",
        "DataIntervalEnd",
        "DataIntervalStart",
        "LogicalDate",
        "RunAfter",
        "RunStart",
    ),
    "sensors.time": _names("temporal", "TimeSensor", "TimeSensorAsync"),
    "utils.skipmixin": {"SkipMixin": "rayflow.sdk.branching:SkipMixin"},
}

AIRFLOW_MODULES: dict[str, dict[str, str]] = {
    **{f"airflow.providers.standard.{module}": names for module, names in (_MOVED | _ONLY_AIRFLOW_3).items()},
    **{f"airflow.{module}": names for module, names in _MOVED.items()},
    "airflow.sensors.time_sensor": _ONLY_AIRFLOW_3["sensors.time"],
    # Airflow 1's names, which Airflow 2 still accepted.
    "airflow.operators.bash_operator": _MOVED["operators.bash"],
    "airflow.operators.branch_operator": _MOVED["operators.branch"],
    "airflow.operators.dagrun_operator": _MOVED["operators.trigger_dagrun"],
    "airflow.operators.dummy": _DUMMY,
    "airflow.operators.dummy_operator": _DUMMY,
    "airflow.operators.latest_only_operator": _MOVED["operators.latest_only"],
    "airflow.operators.python_operator": _PYTHON,
    "airflow.sensors.date_time_sensor": _MOVED["sensors.date_time"],
    "airflow.sensors.external_task_sensor": _MOVED["sensors.external_task"],
    "airflow.sensors.time_delta_sensor": _MOVED["sensors.time_delta"],
    "airflow.contrib.sensors.file_sensor": _MOVED["sensors.filesystem"],
    "airflow.contrib.sensors.python_sensor": _MOVED["sensors.python"],
}

_ALL = {name: target for names in AIRFLOW_MODULES.values() for name, target in names.items()}
_ALL |= _names("program", "ProgramOperator")


def __getattr__(name: str) -> Any:
    if name not in _ALL:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, _, attribute = _ALL[name].partition(":")
    return getattr(import_module(module), attribute)

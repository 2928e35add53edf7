"""The context that tasks, templates and callbacks see."""

from __future__ import annotations

from datetime import datetime, timedelta
from functools import partial
from typing import Any

from lazy_object_proxy import Proxy

from rayflow.exceptions import AirflowNotFoundException
from rayflow.protocol.requests import FindInstances
from rayflow.protocol.work import RunInfo
from rayflow.runtime.asset_events import InletEvents, OutletEvents, TriggeringEvents
from rayflow.runtime.checkpoints import CheckpointDir
from rayflow.runtime.dag_run import DagRun, previous_run
from rayflow.runtime.link import current_link
from rayflow.runtime.loaded import Loaded
from rayflow.runtime.task_instance import TaskInstance
from rayflow.sdk import macros
from rayflow.sdk.configuration import conf
from rayflow.sdk.connection import Connection
from rayflow.sdk.context import Context
from rayflow.sdk.dag import DAG
from rayflow.sdk.state_stores import AssetStateStore, TaskStateStore
from rayflow.sdk.variable import Variable
from rayflow.states import DagRunState
from rayflow.timetables.base import in_utc


class _ByName:
    """Looks things up as attributes, which is how templates name them."""

    __slots__ = ("_find",)

    def __init__(self, find: Any) -> None:
        self._find = find

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("_", "jinja_", "unsafe_callable", "alters_data")):
            raise AttributeError(name)
        return self._find(name)

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self._find(name)
        except AirflowNotFoundException:
            return default


def _connection(conn_id: str) -> Connection:
    return Connection.get(conn_id)  # Looked up each time, so that a test's mock holds.


def _variable(key: str, **options: Any) -> Any:
    return Variable.get(key, **options)


_VARIABLES = {"value": _ByName(_variable), "json": _ByName(partial(_variable, deserialize_json=True))}
_CONNECTIONS = _ByName(_connection)
_PREVIOUS_SUCCESS = {
    f"prev_{field}_success": field for field in ("start_date", "end_date", "data_interval_start", "data_interval_end")
}


def run_context(loaded: Loaded, dag_run: DagRun) -> Context:
    """What does not depend on a task. `params` is left to the caller, because working it out can fail."""
    run = dag_run.info
    if loaded.run_names is None:
        loaded.run_names = _run_names(loaded, run)
    context = loaded.run_names.copy()
    if "data_interval_start" in context and run.data_interval_start is None:
        dag_run.data_interval_start, dag_run.data_interval_end = (context[name] for name in _INTERVAL)
    context.update(dag_run=dag_run, params={}, var=_VARIABLES.copy(), triggering_asset_events=TriggeringEvents())
    for name, field in _PREVIOUS_SUCCESS.items():
        context[name] = Proxy(partial(_of_previous_success, run, field))
    if "conf" in context:
        context["triggering_dataset_events"] = context["triggering_asset_events"]
        context["prev_execution_date_success"] = Proxy(partial(_of_previous_success, run, "logical_date"))
    return context


def task_context(loaded: Loaded, ti: TaskInstance) -> Context:
    context = run_context(loaded, ti.dag_run)
    context.update(
        ti=ti,
        task_instance=ti,
        task=ti.task,
        task_instance_key_str=f"{ti.dag_id}__{ti.task_id}__{context.get('ds_nodash', ti.run_id)}",
        task_reschedule_count=ti.reschedules,
        try_number=ti.try_number,
        expanded_ti_count=Proxy(partial(_count_instances, ti)) if ti.map_path else None,
        map_index_template=ti.task.map_index_template,
        inlet_events=InletEvents(ti),
        outlet_events=OutletEvents(),
        task_state_store=TaskStateStore(ti.task_id, ti.map_index),
        checkpoint_dir=CheckpointDir(ti.checkpoint_url),
        asset_state_store=AssetStateStore(ti.task.inlets, ti.task.outlets),
    )
    return context


def context_variables(ti: TaskInstance, context: Context) -> dict[str, str]:
    """What child processes learn about the task from their environment."""
    email = ti.task.email
    variables = {
        "AIRFLOW_CTX_DAG_ID": ti.dag_id,
        "AIRFLOW_CTX_DAG_RUN_ID": ti.run_id,
        "AIRFLOW_CTX_TASK_ID": ti.task_id,
        "AIRFLOW_CTX_TRY_NUMBER": str(ti.try_number),
        "AIRFLOW_CTX_DAG_OWNER": ti.task.owner,
        "AIRFLOW_CTX_DAG_EMAIL": email if email is None or isinstance(email, str) else ",".join(email),
        "AIRFLOW_CTX_LOGICAL_DATE": context.get("ts"),
        "AIRFLOW_CTX_EXECUTION_DATE": context.get("ts") if "execution_date" in context else None,
    }
    return {name: value for name, value in variables.items() if value}


_INTERVAL = ("data_interval_start", "data_interval_end")


def _run_names(loaded: Loaded, run: RunInfo) -> Context:
    dag = loaded.dag
    airflow2 = dag.airflow2 or loaded.has_airflow_2_names
    names = {"dag": dag, "run_id": run.run_id, "macros": macros, "conn": _CONNECTIONS}
    names |= {"test_mode": False, "partition_key": None}
    if airflow2:
        names["conf"] = conf
    # In Airflow 2 every run had a logical date. In Airflow 3 a run without one has none of these names.
    moment = run.logical_date or (run.run_after if airflow2 else None)
    if moment is None:
        return names
    date = in_utc(moment)
    if run.data_interval_start and run.data_interval_end:
        interval = in_utc(run.data_interval_start), in_utc(run.data_interval_end)
    elif run.logical_date:
        interval = dag.timetable.infer_manual_data_interval(run_after=date)
    else:
        interval = date, date
    names |= {"logical_date": date, **dict(zip(_INTERVAL, interval, strict=True)), **_day("", date)}
    names["ts"] = ts = date.isoformat()
    names["ts_nodash"] = date.strftime("%Y%m%dT%H%M%S")
    names["ts_nodash_with_tz"] = ts.replace("-", "").replace(":", "")
    return names | _airflow_2_dates(dag, DagRun(run), date, interval[1]) if airflow2 else names


def _airflow_2_dates(dag: DAG, run: DagRun, date: datetime, interval_end: datetime) -> Context:
    """A run that someone triggered is its own neighbour. So is one of a schedule that cannot step back."""
    previous = following = date
    if not run.external_trigger and hasattr(dag.timetable, "_get_prev"):
        previous = dag.timetable._get_prev(date)
        following = interval_end if interval_end > date else dag.timetable._get_next(date)
    return {
        "execution_date": date,
        "prev_execution_date": previous,
        "next_execution_date": following,
        **_day("prev_", previous),
        **_day("next_", following),
        **_day("yesterday_", datetime.__sub__(date, timedelta(1))),
        **_day("tomorrow_", datetime.__add__(date, timedelta(1))),
    }


def _day(prefix: str, moment: datetime) -> dict[str, str]:
    day = moment.isoformat()[:10]
    return {f"{prefix}ds": day, f"{prefix}ds_nodash": day.replace("-", "")}


def _of_previous_success(run: RunInfo, field: str) -> Any:
    return getattr(previous_run(run, DagRunState.SUCCESS), field, None)


def _count_instances(ti: TaskInstance) -> int:
    return len(current_link().call(FindInstances(dag_id=ti.dag_id, run_id=ti.run_id, task_ids=(ti.task_id,))))

"""`dag_run`: a run as its tasks and callbacks see it."""

from __future__ import annotations

import json
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import Any
from urllib.parse import quote

from rayflow.protocol.requests import FindInstances, FindRuns, InstanceInfo
from rayflow.protocol.work import RunInfo
from rayflow.runtime.link import current_link
from rayflow.sdk.configuration import conf
from rayflow.sdk.context import get_current_context
from rayflow.states import DagRunState, DagRunType, TaskInstanceState
from rayflow.timetables.base import in_utc


class DagRun:
    """It has the fields of `RunInfo`, with dates as pendulum's."""

    partition_key = None
    note = None
    data_interval_start: Any
    data_interval_end: Any

    def __init__(self, info: RunInfo) -> None:
        self.info = info

    def __getattr__(self, name: str) -> Any:
        if name not in RunInfo.__struct_fields__:
            raise AttributeError(f"dag_run has no attribute {name!r}")
        value = getattr(self.info, name)
        return in_utc(value) if isinstance(value, datetime) else value

    def __repr__(self) -> str:
        return f"<DagRun {self.dag_id} {self.run_id} {self.state}>"

    @cached_property
    def conf(self) -> Any:
        return {} if self.info.conf == b"{}" else json.loads(self.info.conf)

    @property
    def execution_date(self) -> Any:
        return self.logical_date

    @property
    def external_trigger(self) -> bool:
        return self.run_type in (DagRunType.MANUAL, DagRunType.OPERATOR_TRIGGERED)

    def get_state(self) -> DagRunState:
        return self.info.state

    def get_task_instances(self, state: Iterable[str | None] | str | None = None) -> list[FoundInstance]:
        states = None if state is None else {state} if isinstance(state, str) else set(state)
        found = current_link().call(FindInstances(dag_id=self.dag_id, run_id=self.run_id))
        return [FoundInstance(self, instance) for instance in found if states is None or instance.state in states]

    def get_task_instance(self, task_id: str, map_index: int = -1) -> FoundInstance | None:
        found = current_link().call(FindInstances(dag_id=self.dag_id, run_id=self.run_id, task_ids=(task_id,)))
        return next((FoundInstance(self, instance) for instance in found if instance.map_index == map_index), None)

    def get_previous_dagrun(self, state: str | None = None) -> DagRun | None:
        return previous_run(self.info, DagRunState(state) if state else None)


class FoundInstance:
    """Any task instance of a run, as it was when it was looked up."""

    def __init__(self, run: DagRun, info: InstanceInfo) -> None:
        self.dag_run, self.dag_id, self.run_id = run, run.dag_id, run.run_id
        self.logical_date = self.execution_date = run.logical_date
        self.task_id, self.map_index, self.try_number = info.task_id, info.map_index, info.try_number
        self.state, self.start_date, self.end_date = info.state, info.start_date, info.end_date

    def __repr__(self) -> str:
        return f"<TaskInstance: {self.dag_id}.{self.task_id} {self.run_id} map_index={self.map_index} [{self.state}]>"

    @property
    def duration(self) -> float | None:
        return (self.end_date - self.start_date).total_seconds() if self.start_date and self.end_date else None

    @property
    def log_url(self) -> str:
        return page_of(self)

    def current_state(self) -> TaskInstanceState | None:
        now = self.dag_run.get_task_instance(self.task_id, self.map_index)
        return now.state if now else None

    def xcom_pull(self, task_ids: str | Iterable[str] | None = None, *args: Any, **kwargs: Any) -> Any:
        """From its run, and by default its own."""
        if task_ids is None:
            task_ids = self.task_id
            kwargs.setdefault("map_indexes", self.map_index)
        where = {"run_id": self.run_id} if args else {"run_id": self.run_id, "dag_id": self.dag_id}
        return get_current_context()["ti"].xcom_pull(task_ids, *args, **where | kwargs)


def page_of(ti: Any) -> str:
    base = str(conf.get("api", "base_url", fallback="http://localhost:8080")).rstrip("/")
    place = f"/mapped/{ti.map_index}" if ti.map_index >= 0 else ""
    page = f"/dags/{ti.dag_id}/runs/{ti.run_id}/tasks/{ti.task_id}{place}"
    return f"{base}{quote(page)}?try_number={ti.try_number}"


def previous_run(run: RunInfo, state: DagRunState | None) -> DagRun | None:
    if run.logical_date is None:
        return None
    found = current_link().call(FindRuns(dag_id=run.dag_id, before=run.logical_date, state=state, limit=1))
    return DagRun(found[0]) if found else None

"""`dag_run`: a run as its tasks and callbacks see it."""

from __future__ import annotations

import json
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import Any

from rayflow.protocol.requests import FindInstances, FindRuns, InstanceInfo
from rayflow.protocol.work import RunInfo
from rayflow.runtime.link import current_link
from rayflow.states import DagRunState, DagRunType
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

    def get_task_instances(self, state: Iterable[str | None] | str | None = None) -> list[InstanceInfo]:
        states = None if state is None else {state} if isinstance(state, str) else set(state)
        found = current_link().call(FindInstances(dag_id=self.dag_id, run_id=self.run_id))
        return [instance for instance in found if states is None or instance.state in states]

    def get_task_instance(self, task_id: str, map_index: int = -1) -> InstanceInfo | None:
        found = current_link().call(FindInstances(dag_id=self.dag_id, run_id=self.run_id, task_ids=(task_id,)))
        return next((instance for instance in found if instance.map_index == map_index), None)

    def get_previous_dagrun(self, state: str | None = None) -> DagRun | None:
        return previous_run(self.info, DagRunState(state) if state else None)


def previous_run(run: RunInfo, state: DagRunState | None) -> DagRun | None:
    if run.logical_date is None:
        return None
    found = current_link().call(FindRuns(dag_id=run.dag_id, before=run.logical_date, state=state, limit=1))
    return DagRun(found[0]) if found else None

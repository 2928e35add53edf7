"""Task instances."""

import json
from collections import Counter
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal
from uuid import NAMESPACE_OID, UUID, uuid5

from pydantic import BaseModel, Field

from rayflow.errors import NotFound, RayflowError
from rayflow.states import FINISHED, TaskInstanceState
from rayflow_actors.commands import Why
from rayflow_storage.listings import instances
from rayflow_storage.listings.instances import InstanceKey
from rayflow_storage.listings.paging import Record
from rayflow_ui.backend import Backend
from rayflow_ui.operations import runs
from rayflow_ui.operations.base import MapIndex, Paging, seconds_between


class Instance(BaseModel):
    id: UUID
    dag_id: str
    dag_run_id: str
    task_id: str
    map_index: int
    dag_display_name: str
    task_display_name: str
    rendered_map_index: str | None
    state: TaskInstanceState | None
    try_number: int
    max_tries: int
    logical_date: datetime | None
    run_after: datetime
    scheduled_when: datetime | None
    queued_when: datetime | None
    start_date: datetime | None
    end_date: datetime | None
    duration: float | None
    hostname: str | None
    operator: str
    operator_name: str
    queue: str
    pool: str
    pool_slots: int
    priority_weight: int
    executor_config: Literal["{}"] = "{}"
    in_loop: Literal[False] = False
    rendered_fields: dict[str, Any]
    dag_version: runs.DagVersion
    error: str | None = Field(description="Rayflow's own: why the latest try failed.")
    waiting_for: str | None = Field(default=None, description="Rayflow's own: why it is not running. Not in lists.")


class Instances(BaseModel):
    task_instances: list[Instance]
    total_entries: int


class MappedFilter(Paging):
    state: list[TaskInstanceState | Literal["none"]] = []
    map_index: list[MapIndex] = Field(default=[], max_length=1000)


class InstanceFilter(MappedFilter):
    task_id: str | None = None


class RunView:
    """A run, and the way to its instances."""

    def __init__(self, backend: Backend, dag_id: str, run_id: str) -> None:
        self._backend = backend
        self.run, spec = runs.locate(backend, dag_id, run_id)
        self.tasks = {task.task_id: task for task in spec.tasks}
        self.version = runs.version_of(self.run, spec)

    def require_task(self, task_id: str) -> None:
        if task_id not in self.tasks:
            raise NotFound(f"Run {self.run.run_id!r} of DAG {self.run.dag_id!r} has no task {task_id!r}.")

    def row(self, task_id: str, map_index: int) -> Record:
        self.require_task(task_id)
        with self._backend.database.read() as connection:
            row = instances.get(connection, InstanceKey(self.run.key, task_id, map_index))
        if row is None:
            hint = " If the task is mapped, give a map index." if map_index < 0 else ""
            raise NotFound(f"Task {task_id!r} has no instance with map index {map_index} in this run.{hint}")
        return row

    def instance(self, row: Record) -> Instance:
        task = self.tasks[row.task_id]
        pool, slots = next(iter(task.pools.items()), ("default_pool", 1))
        return Instance(
            id=uuid5(NAMESPACE_OID, f"{row.run_key}/{row.task_id}/{row.map_index}"),
            dag_id=self.run.dag_id,
            dag_run_id=self.run.run_id,
            task_id=row.task_id,
            map_index=row.map_index,
            dag_display_name=self.version.dag_display_name,
            task_display_name=task.display_name or row.task_id,
            rendered_map_index=row.map_label or (str(row.map_index) if row.map_index >= 0 else None),
            state=row.state,
            try_number=row.try_number,
            max_tries=row.max_tries,
            logical_date=self.run.logical_date,
            run_after=self.run.run_after,
            scheduled_when=row.scheduled_at,
            queued_when=row.scheduled_at,
            start_date=row.started_at,
            end_date=row.ended_at,
            duration=seconds_between(row.started_at, row.ended_at),
            hostname=row.worker_id and row.worker_id.rpartition("/")[0],
            operator=task.operator,
            operator_name=task.operator,
            queue=task.queue,
            pool=pool,
            pool_slots=slots,
            priority_weight=task.priority,
            rendered_fields=json.loads(row.rendered or "{}"),
            dag_version=self.version,
            error=row.error,
        )


def list_instances(backend: Backend, dag_id: str, run_id: str, wanted: MappedFilter, task_id: str | None) -> Instances:
    view = RunView(backend, dag_id, run_id)
    if task_id is not None:
        view.require_task(task_id)
    states = {None if state == "none" else state for state in wanted.state}
    with backend.database.read() as connection:
        rows, total = instances.page_of(connection, view.run.key, wanted.page, task_id, wanted.map_index, states)
    return Instances(task_instances=[view.instance(row) for row in rows], total_entries=total)


def get_instance(backend: Backend, dag_id: str, run_id: str, task_id: str, map_index: int) -> Instance:
    view = RunView(backend, dag_id, run_id)
    found = view.instance(view.row(task_id, map_index))
    if found.state not in FINISHED and found.state is not TaskInstanceState.RUNNING:
        question = Why(dag_id=dag_id, run_id=run_id, task_id=task_id, map_index=map_index)
        found.waiting_for = reasons(backend, question).get(task_id)
    return found


def reasons(backend: Backend, question: Why) -> dict[str, str]:
    """By task id. Empty if no shard answers: whatever else there is to show comes from the database."""
    with suppress(RayflowError):
        return {each.task_id: each.reason for each in backend.hasty_gateway.send(question.dag_id, question)}
    return {}


def count_instances(backend: Backend, dag_id: str, run_id: str) -> Counter[str | None]:
    """By state."""
    run, _ = runs.locate(backend, dag_id, run_id)
    with backend.database.read() as connection:
        return sum(map(Counter, instances.counts(connection, run.key).values()), Counter())

"""Task instances and their tries."""

import json
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal, Self
from uuid import NAMESPACE_OID, UUID, uuid5

from pydantic import Field

from rayflow.errors import BadInput, NotFound, RayflowError
from rayflow.spec import DagSpec, TaskSpec
from rayflow.states import FINISHED, TaskInstanceState
from rayflow_actors.commands import Why
from rayflow_storage.listings import dags, instances, runs
from rayflow_storage.listings.instances import InstanceKey
from rayflow_storage.listings.paging import Record
from rayflow_storage.teams import Sight
from rayflow_ui.backend import Backend
from rayflow_ui.operations.base import (
    Count,
    HugeList,
    Listed,
    MapIndex,
    Model,
    Pattern,
    Some,
    TimeFilter,
    counted,
    seconds_between,
)
from rayflow_ui.operations.caller import ANY, Caller, Role, reads
from rayflow_ui.operations.runs import locate
from rayflow_ui.operations.tasks import first_pool
from rayflow_ui.operations.versions import DagVersion, version_of

States = list[TaskInstanceState | Literal["none"]]


class Instance(Model):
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
    hostname: str | None = Field(description="The node that it ran on.")
    operator: str
    operator_name: str
    queue: str
    pool: str
    pool_slots: int
    priority_weight: int
    executor_config: Literal["{}"] = "{}"
    in_loop: Literal[False] = False
    note: str | None
    rendered_fields: dict[str, Any]
    dag_version: DagVersion
    error: str | None = Field(description="Rayflow's own: why this try failed.")
    resources: dict[str, Any] | None = Field(description="Rayflow's own: what this try held.")
    cached_from: str | None = Field(description="Rayflow's own: whose result it reused instead of running.")
    waiting_for: str | None = Field(default=None, description="Rayflow's own: why it is not running. Not in lists.")


class Instances(HugeList):
    task_instances: list[Instance]


class Tries(Listed):
    task_instances: list[Instance]


class MappedFilter(TimeFilter):
    state: States = Field(default=[], max_length=20)
    map_index: Some[MapIndex] = []
    try_number: Some[Count] = []


class InstanceFilter(MappedFilter):
    task_id: str | None = None
    dag_id_pattern: Pattern | None = None
    run_id_pattern: Pattern | None = None
    version_number: Some[Count] = []
    task_group_id: str | None = Field(default=None, description="Only within one run, like the next three.")
    pool: Some[str] = []
    queue: Some[str] = []
    operator: Some[str] = []


@lru_cache(maxsize=256)  # Whoever reads a large run asks once for each task.
def _tasks_by_id(backend: Backend, digest: str) -> dict[str, TaskSpec]:
    return {task.task_id: task for task in backend.spec(digest).tasks}


class RunView:
    """A run, and the way to its instances. For operations, which have checked the DAG."""

    def __init__(self, caller: Caller, run: Record) -> None:
        self._caller = caller
        self.run = run
        self.spec: DagSpec = caller.backend.spec(run.spec_digest)
        self.version = version_of(run)

    @classmethod
    def of(cls, caller: Caller, dag_id: str, run_id: str) -> Self:
        return cls(caller, locate(caller, dag_id, run_id))

    @classmethod
    def by_key(cls, caller: Caller, run_keys: Collection[int]) -> dict[int, Self]:
        with caller.read() as connection:
            rows = runs.by_key(connection, run_keys)
        return {key: cls(caller, row) for key, row in rows.items()}

    @property
    def _tasks(self) -> dict[str, TaskSpec]:
        return _tasks_by_id(self._caller.backend, self.run.spec_digest)

    def task(self, task_id: str) -> TaskSpec:
        """The run may be moving to another version, so a task that it lacks is no error."""
        return self._tasks.get(task_id) or TaskSpec(task_id=task_id, operator="")

    def require_task(self, task_id: str) -> None:
        if task_id not in self._tasks:
            raise NotFound(f"Run {self.run.run_id!r} of DAG {self.run.dag_id!r} has no task {task_id!r}.")

    def key(self, task_id: str, map_index: int) -> InstanceKey:
        return InstanceKey(self.run.key, task_id, map_index)

    def row(self, task_id: str, map_index: int) -> Record:
        self.require_task(task_id)
        with self._caller.read() as connection:
            row = instances.get(connection, self.key(task_id, map_index))
        if row is None:
            hint = " If the task is mapped, give a map index." if map_index < 0 else ""
            raise NotFound(f"Task {task_id!r} has no instance with map index {map_index} in this run.{hint}")
        return row

    def instance(self, row: Record | Mapping[str, Any]) -> Instance:
        """From the row of an instance or an earlier try, or from no more than a task id and a map index."""
        has = row if isinstance(row, Mapping) else row._asdict()
        task, index, worker = self.task(has["task_id"]), has["map_index"], has.get("worker_id")
        pool, slots = first_pool(task)
        return Instance(
            id=uuid5(NAMESPACE_OID, f"{self.run.key}/{task.task_id}/{index}"),
            dag_id=self.run.dag_id,
            dag_run_id=self.run.run_id,
            task_id=task.task_id,
            map_index=index,
            dag_display_name=self.run.display_name,
            task_display_name=task.display_name or task.task_id,
            rendered_map_index=has.get("map_label") or (str(index) if index >= 0 else None),
            state=has.get("state"),
            try_number=has.get("try_number", 0),
            max_tries=has.get("max_tries", task.retry.retries),
            logical_date=self.run.logical_date,
            run_after=self.run.run_after,
            scheduled_when=has.get("scheduled_at"),
            queued_when=has.get("scheduled_at"),
            start_date=has.get("started_at"),
            end_date=has.get("ended_at"),
            duration=seconds_between(has.get("started_at"), has.get("ended_at")),
            hostname=has.get("host") or (worker and worker.rpartition("/")[0]),
            operator=task.operator,
            operator_name=task.operator,
            queue=task.queue,
            pool=pool,
            pool_slots=slots,
            priority_weight=task.priority,
            note=has.get("note"),
            rendered_fields=json.loads(has.get("rendered") or "{}"),
            dag_version=self.version,
            error=has.get("error"),
            resources=json.loads(has.get("resources") or "null"),
            cached_from=has.get("cached_from"),
        )


def choose_runs(caller: Caller, dag_id: str, run_id: str, **more: Any) -> runs.Criteria:
    """Either id may be `~`."""
    if dag_id != ANY:
        with caller.read() as connection:
            dags.get(connection, dag_id) if run_id == ANY else runs.get(connection, dag_id, run_id)
    return runs.Criteria(dag_ids={dag_id} - {ANY}, run_ids={run_id} - {ANY}, **more)


def as_states(states: States) -> set[TaskInstanceState | None]:
    return {None if state == "none" else state for state in states}


@reads(Role.VIEWER)
def get_task_instances(caller: Caller, dag_id: str, run_id: str, wanted: InstanceFilter) -> Instances:
    """`~` stands for any DAG or run."""
    of_runs = choose_runs(
        caller,
        dag_id,
        run_id,
        dag_id_pattern=wanted.dag_id_pattern,
        run_id_pattern=wanted.run_id_pattern,
        versions=wanted.version_number,
    )
    is_one_run = ANY not in (dag_id, run_id)
    if not is_one_run and (wanted.task_group_id or wanted.pool or wanted.queue or wanted.operator):
        raise BadInput("task_group_id, pool, queue and operator filter the instances of one run only.")
    task_ids = None if wanted.task_id is None else [wanted.task_id]
    criteria = instances.Criteria(
        task_ids=_chosen_tasks(RunView.of(caller, dag_id, run_id), wanted) if is_one_run else task_ids,
        map_indexes=wanted.map_index,
        try_numbers=wanted.try_number,
        states=as_states(wanted.state),
        bounds=wanted.bounds("logical_date", "run_after", "start_date", "end_date", "updated_at", "duration"),
    )
    with caller.read() as connection:
        conditions = of_runs.conditions(caller.sight if dag_id == ANY else Sight())  # One DAG was checked.
        rows, total = instances.search(connection, wanted.page, criteria, conditions, is_huge=not is_one_run)
    views = RunView.by_key(caller, {row.run_key for row in rows})
    found = [views[row.run_key].instance(row) for row in rows if row.run_key in views]
    return Instances(task_instances=found, **({"total_entries": total} if is_one_run else counted(total, wanted)))


def _chosen_tasks(view: RunView, wanted: InstanceFilter) -> list[str] | None:
    if wanted.task_id is not None:
        view.require_task(wanted.task_id)
    elif not (wanted.task_group_id or wanted.pool or wanted.queue or wanted.operator):
        return None
    grouped = set(view.spec.tasks_in(wanted.task_group_id)) if wanted.task_group_id else None
    return [
        task.task_id
        for task in view.spec.tasks
        if wanted.task_id in (None, task.task_id)
        and (grouped is None or task.task_id in grouped)
        and (not wanted.pool or not set(wanted.pool).isdisjoint(task.pools or first_pool(task)[:1]))
        and (not wanted.queue or task.queue in wanted.queue)
        and (not wanted.operator or task.operator in wanted.operator)
    ]


@reads(Role.VIEWER)
def get_mapped_task_instances(
    caller: Caller, dag_id: str, run_id: str, task_id: str, wanted: MappedFilter
) -> Instances:
    return get_task_instances(caller, dag_id, run_id, InstanceFilter(**vars(wanted), task_id=task_id))


@reads(Role.VIEWER)
def get_task_instance(caller: Caller, dag_id: str, run_id: str, task_id: str, map_index: MapIndex = -1) -> Instance:
    view = RunView.of(caller, dag_id, run_id)
    found = view.instance(view.row(task_id, map_index))
    if found.state not in FINISHED and found.state is not TaskInstanceState.RUNNING:
        found.waiting_for = waiting_reasons(caller, dag_id, run_id, task_id, map_index).get(task_id)
    return found


@reads(Role.VIEWER)
def get_task_instance_tries(caller: Caller, dag_id: str, run_id: str, task_id: str, map_index: MapIndex = -1) -> Tries:
    view = RunView.of(caller, dag_id, run_id)
    latest = view.row(task_id, map_index)
    with caller.read() as connection:
        rows = {row.try_number: row for row in instances.earlier_tries(connection, view.key(task_id, map_index))}
    # Between two tries, the instance still has the number of the one that is over.
    if latest.try_number not in rows or latest.state in FINISHED:
        rows[latest.try_number] = latest
    return Tries(task_instances=[view.instance(row) for row in rows.values()], total_entries=len(rows))


@reads(Role.VIEWER)
def get_task_instance_try(
    caller: Caller, dag_id: str, run_id: str, task_id: str, try_number: Count, map_index: MapIndex = -1
) -> Instance:
    for each in get_task_instance_tries(caller, dag_id, run_id, task_id, map_index).task_instances:
        if each.try_number == try_number:
            return each
    raise NotFound(f"Task {task_id!r} has no try {try_number} in this run.")


@reads(Role.VIEWER)
def waiting_reasons(
    caller: Caller, dag_id: str, run_id: str, task_id: str | None = None, map_index: int | None = None
) -> dict[str, str]:
    """By task id. Empty if no shard answers: whatever else there is to show comes from the database."""
    question = Why(dag_id=dag_id, run_id=run_id, task_id=task_id, map_index=map_index)
    with suppress(RayflowError):
        return {each.task_id: each.reason for each in caller.backend.hasty_gateway.send(dag_id, question)}
    return {}


@reads(Role.VIEWER)
def count_instances(caller: Caller, dag_id: str, run_id: str) -> Counter[str | None]:
    """By state."""
    run = locate(caller, dag_id, run_id)
    with caller.read() as connection:
        return sum(map(Counter, instances.counts(connection, run.key).values()), Counter())

"""A DAG's tasks."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import Any, Literal

from pydantic import Field

from rayflow.errors import NotFound
from rayflow.spec import DagSpec, TaskSpec
from rayflow_storage.listings import dags
from rayflow_ui.operations.base import Count, Listed, Model
from rayflow_ui.operations.caller import Caller, Role, reads
from rayflow_ui.operations.dags import current_spec, shown_params


class Span(Model):
    kind: Literal["TimeDelta"] = Field(default="TimeDelta", serialization_alias="__type")
    days: int
    seconds: int
    microseconds: int


class Task(Model):
    task_id: str
    task_display_name: str
    operator_name: str
    owner: str
    doc_md: str | None
    start_date: datetime | None
    end_date: datetime | None
    trigger_rule: str
    depends_on_past: bool
    wait_for_downstream: bool
    retries: int
    retry_delay: Span | None
    retry_exponential_backoff: float
    execution_timeout: Span | None
    queue: str
    pool: str
    pool_slots: int
    priority_weight: int
    template_fields: list[str]
    params: dict[str, Any]
    is_mapped: bool
    downstream_task_ids: list[str]
    extra_links: list[str] = Field(default=[], description="Not reported: ask for an instance's links.")
    upstream_task_ids: list[str] = Field(description="Rayflow's own.")
    task_group_id: str | None = Field(description="Rayflow's own.")


class Tasks(Listed):
    tasks: list[Task]


@reads(Role.VIEWER)
def get_tasks(
    caller: Caller,
    dag_id: str,
    order_by: Literal["task_id", "-task_id", "topological"] = "task_id",
    version_number: Count | None = None,
) -> Tasks:
    found = _tasks(get_structure(caller, dag_id, version_number))
    if order_by != "topological":
        found.sort(key=lambda task: task.task_id, reverse=order_by.startswith("-"))
    return Tasks(tasks=found, total_entries=len(found))


@reads(Role.VIEWER)
def get_task(caller: Caller, dag_id: str, task_id: str) -> Task:
    for task in _tasks(current_spec(caller, dag_id), task_id):
        return task
    raise NotFound(f"DAG {dag_id!r} has no task {task_id!r}.")


@reads(Role.VIEWER)
def get_structure(caller: Caller, dag_id: str, version_number: int | None = None) -> DagSpec:
    """All that is known of a version, for drawing it."""
    if version_number is None:
        return current_spec(caller, dag_id)
    with caller.read() as connection:
        digest = dags.get_version(connection, dag_id, version_number).spec_digest
    return caller.backend.spec(digest)


def first_pool(task: TaskSpec) -> tuple[str, int]:
    return next(iter(task.pools.items()), ("default_pool", 1))


def resolve(dag_id: str, specs: Collection[DagSpec], names: Iterable[str]) -> dict[str, list[str]]:
    """The task ids that each name, of a task or a task group, stands for in any of these versions."""
    known = {task.task_id for spec in specs for task in spec.tasks}
    found = {}
    for name in names:
        found[name] = [name] if name in known else sorted({each for spec in specs for each in spec.tasks_in(name)})
        if not found[name]:
            raise NotFound(f"DAG {dag_id!r} has no task or task group {name!r}.")
    return found


def _tasks(spec: DagSpec, only: str | None = None) -> list[Task]:
    downstream = defaultdict(list)
    for task in spec.tasks:
        for name in task.upstream:
            downstream[name].append(task.task_id)
    return [_task(task, sorted(downstream[task.task_id])) for task in spec.tasks if only in (None, task.task_id)]


def _span(span: timedelta | None) -> Span | None:
    return None if span is None else Span(days=span.days, seconds=span.seconds, microseconds=span.microseconds)


def _task(task: TaskSpec, downstream: list[str]) -> Task:
    pool, slots = first_pool(task)
    return Task(
        task_id=task.task_id,
        task_display_name=task.display_name or task.task_id,
        operator_name=task.operator,
        owner=task.owner,
        doc_md=task.doc_md,
        start_date=task.start_date,
        end_date=task.end_date,
        trigger_rule=task.trigger_rule,
        depends_on_past=task.depends_on_past,
        wait_for_downstream=task.wait_for_downstream,
        retries=task.retry.retries,
        retry_delay=_span(task.retry.delay),
        retry_exponential_backoff=task.retry.backoff,
        execution_timeout=_span(task.execution_timeout),
        queue=task.queue,
        pool=pool,
        pool_slots=slots,
        priority_weight=task.weight,
        template_fields=list(task.template_fields),
        params=shown_params(task.params),
        is_mapped=task.expand is not None,
        downstream_task_ids=downstream,
        upstream_task_ids=sorted(task.upstream),
        task_group_id=task.group,
    )

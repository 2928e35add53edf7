"""A run and its tasks."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from rayflow.spec import DagSpec
from rayflow_storage import metrics, xcoms
from rayflow_storage.listings import instances
from rayflow_storage.listings.paging import Record
from rayflow_storage.views import progress, values
from rayflow_storage.views.progress import Tallies
from rayflow_ui.operations.base import Paging
from rayflow_ui.operations.caller import Caller, Role, reads
from rayflow_ui.operations.instances import Instance, Instances, MappedFilter, RunView, as_states
from rayflow_ui.operations.runs import locate


@dataclass(frozen=True)
class Pushed:
    key: str
    size: int
    pushed_at: datetime
    shape: str | None  # Of a value that is large or a pickle, which is not read.
    value: Any


@dataclass(frozen=True)
class Placement:
    host: str | None
    resources: dict[str, Any]
    cached_from: str | None


@reads(Role.VIEWER)
def get_run_spec(caller: Caller, dag_id: str, run_id: str) -> DagSpec:
    return RunView.of(caller, dag_id, run_id).spec


@reads(Role.VIEWER)
def get_tallies(caller: Caller, dag_id: str, run_id: str) -> Tallies:
    run = locate(caller, dag_id, run_id)
    with caller.read() as connection:
        return progress.tallies(connection, run.key)


@reads(Role.VIEWER)
def get_earlier_tries(caller: Caller, dag_id: str, run_id: str, task_ids: Sequence[str]) -> Sequence[Record]:
    run = locate(caller, dag_id, run_id)
    with caller.read() as connection:
        return progress.earlier_tries(connection, run.key, task_ids)


@reads(Role.VIEWER)
def get_xcom_previews(
    caller: Caller, dag_id: str, run_id: str, task_id: str, map_index: int, wanted: Paging
) -> tuple[list[Pushed], int]:
    key = RunView.of(caller, dag_id, run_id).key(task_id, map_index)
    with caller.read() as connection:
        rows, total = values.page_of(connection, key, wanted.page)
    found = []
    for row in rows:
        is_read = row.path is None and row.format != "pickle"
        value = caller.backend.plain(xcoms.value_of(row)) if is_read else None
        found.append(Pushed(row.key, row.size, row.pushed_at, None if is_read else row.preview.strip("<>"), value))
    return found, total


@reads(Role.VIEWER)
def get_failures(caller: Caller, dag_id: str, run_id: str, limit: int) -> Sequence[Record]:
    """`task_id`, `map_index` and `error` of the first failed instances."""
    run = locate(caller, dag_id, run_id)
    with caller.read() as connection:
        return progress.failures(connection, run.key, limit)


@reads(Role.VIEWER)
def get_placements(caller: Caller, dag_id: str, run_id: str, task_id: str, map_index: int) -> dict[int, Placement]:
    """By the number of the try."""
    view = RunView.of(caller, dag_id, run_id)
    with caller.read() as connection:
        earlier = instances.earlier_tries(connection, view.key(task_id, map_index))
    rows = [view.row(task_id, map_index), *earlier]
    return {row.try_number: Placement(row.host, json.loads(row.resources or "{}"), row.cached_from) for row in rows}


@reads(Role.VIEWER)
def get_metric_steps(caller: Caller, dag_id: str, run_id: str, task_id: str, map_index: int) -> list[metrics.StepValue]:
    run = locate(caller, dag_id, run_id)
    with caller.read() as connection:
        return metrics.by_step(connection, run.key, task_id, map_index, most=200)


@reads(Role.VIEWER)
def get_instance(caller: Caller, dag_id: str, run_id: str, task_id: str, map_index: int) -> Instance:
    """From the database alone."""
    view = RunView.of(caller, dag_id, run_id)
    return view.instance(view.row(task_id, map_index))


@reads(Role.VIEWER)
def get_instances(caller: Caller, dag_id: str, run_id: str, task_id: str | None, wanted: MappedFilter) -> Instances:
    """By the run's key, which lets PostgreSQL take a page from the index where the API's list sorts them all."""
    view = RunView.of(caller, dag_id, run_id)
    with caller.read() as connection:
        rows, total = instances.page_of(connection, view.run.key, wanted.page, task_id, as_states(wanted.state))
    return Instances(task_instances=list(map(view.instance, rows)), total_entries=total)


@reads(Role.VIEWER)
def is_expanded(caller: Caller, dag_id: str, run_id: str, task_id: str) -> bool:
    """Whether the task has no instance but those with a map index."""
    view = RunView.of(caller, dag_id, run_id)
    view.require_task(task_id)
    with caller.read() as connection:
        return instances.get(connection, view.key(task_id, -1)) is None

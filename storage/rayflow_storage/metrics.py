"""The numbers that tasks record. A value of None was NaN or infinite."""

from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, and_, func, select

from rayflow.protocol.ml import RecentMetric, RecordMetrics
from rayflow.protocol.work import RunInfo
from rayflow.states import TaskInstanceState as State
from rayflow_storage.batch import Batch, put
from rayflow_storage.tables.ml import metric, metric_step
from rayflow_storage.tables.runs import instance, run

_RUNS_SEARCHED = 1000  # For a check's history, so that a new metric of an old DAG costs no more than any other.

_PUT_LAST, _PUT_STEP = put(metric), put(metric_step)


class RunValue(NamedTuple):
    """The last value of one metric of one task instance."""

    task_id: str
    name: str
    run_id: str
    run_after: datetime
    map_index: int
    try_number: int
    step: int | None
    value: float | None


class StepValue(NamedTuple):
    name: str
    try_number: int
    step: int | None  # None for a metric that was recorded without one.
    value: float | None
    recorded_at: datetime


def record(batch: Batch, instance_key: dict[str, Any], request: RecordMetrics, now: datetime) -> None:
    shared = instance_key | {"try_number": request.try_number, "step": request.step, "recorded_at": now}
    for name, value in request.values.items():
        row = shared | {"name": name, "value": value}
        batch.add(_PUT_LAST, row)
        if request.step is not None:
            batch.add(_PUT_STEP, row)


def over_runs(
    connection: Connection,
    dag_id: str,
    *,
    task_id: str | None = None,
    name: str | None = None,
    runs: int = 50,
    limit: int = 10_000,
) -> list[RunValue]:
    """What a DAG's latest `runs` recorded, by task and name and then oldest first. Beyond `limit`, the oldest go."""
    latest = select(*run.c["key", "run_id", "run_after"]).where(run.c.dag_id == dag_id)
    chosen = latest.order_by(run.c.run_after.desc()).limit(runs).subquery()
    later = metric.alias()
    same = [later.c[column] == metric.c[column] for column in ("run_key", "task_id", "map_index", "name")]
    query = (
        select(*metric.c["task_id", "name"], *chosen.c["run_id", "run_after"])
        .add_columns(*metric.c["map_index", "try_number", "step", "value"])
        .join_from(chosen, metric, metric.c.run_key == chosen.c.key)
        .where(~select(later.c.name).where(*same, later.c.try_number > metric.c.try_number).exists())
        .where(*(metric.c[column] == wanted for column, wanted in (("task_id", task_id), ("name", name)) if wanted))
        .order_by(chosen.c.run_after.desc(), metric.c.map_index)
    )
    found = [RunValue(*row) for row in connection.execute(query.limit(limit))]
    return sorted(found, key=lambda each: (each.task_id, each.name, each.run_after, each.map_index))


def by_step(
    connection: Connection, run_key: int, task_id: str, map_index: int = -1, *, most: int = 1000
) -> list[StepValue]:
    """One instance's values, by name, try and step. A series of more than `most` is thinned evenly."""
    whose = {"run_key": run_key, "task_id": task_id, "map_index": map_index}
    series = metric_step.c["name", "try_number"]
    rows = (
        select(*metric_step.c[StepValue._fields])
        .add_columns(
            func.row_number().over(partition_by=series, order_by=metric_step.c.step.desc()).label("place"),
            func.count().over(partition_by=series).label("total"),
        )
        .filter_by(**whose)
        .subquery()
    )
    stride = (rows.c.total + (most - 1)) // most
    queries = [
        select(*rows.c[StepValue._fields]).where((rows.c.place - 1) % stride == 0),
        select(*metric.c[StepValue._fields]).filter_by(**whose, step=None),
    ]
    found = [StepValue(*row) for query in queries for row in connection.execute(query)]
    return sorted(found, key=lambda each: (each.name, each.try_number, each.step is None, each.step))


def recent(connection: Connection, of: RunInfo, request: RecentMetric) -> list[float]:
    """Only successes count, so a value that failed its check does not become the norm."""
    before = select(*run.c["key", "run_after"]).where(run.c.dag_id == of.dag_id, run.c.run_after < of.run_after)
    earlier = before.order_by(run.c.run_after.desc()).limit(_RUNS_SEARCHED).subquery()
    same_try = (instance.c[name] == metric.c[name] for name in ("run_key", "task_id", "map_index", "try_number"))
    query = (
        select(metric.c.value)
        .filter_by(task_id=request.task_id, map_index=request.map_index, name=request.name)
        .join_from(earlier, metric, metric.c.run_key == earlier.c.key)
        .join(instance, and_(*same_try))
        .where(instance.c.state == State.SUCCESS.value, metric.c.value.is_not(None))
    )
    return list(connection.scalars(query.order_by(earlier.c.run_after.desc()).limit(request.limit)))

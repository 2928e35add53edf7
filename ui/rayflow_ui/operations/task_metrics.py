"""The numbers that tasks record, over runs and by step."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from rayflow_storage import dags, metrics
from rayflow_ui.operations.base import MAX_PAGE, MapIndex, Model
from rayflow_ui.operations.caller import Caller, Role, reads
from rayflow_ui.operations.instances import RunView


class Metric(Model):
    name: str
    try_number: int
    step: int | None
    value: float | None = Field(description="Null if it was NaN or infinite.")


class RunMetric(Metric):
    task_id: str
    run_id: str
    run_after: datetime
    map_index: int


class StepMetric(Metric):
    recorded_at: datetime


class RunMetrics(Model):
    metrics: list[RunMetric]


class StepMetrics(Model):
    metrics: list[StepMetric]


@reads(Role.VIEWER)
def get_dag_metrics(
    caller: Caller,
    dag_id: str,
    task_id: str | None = None,
    name: str | None = None,
    runs: Annotated[int, Field(ge=1, le=MAX_PAGE)] = 50,
) -> RunMetrics:
    """The last value of each metric in the latest `runs`, by task and name, oldest first. At most the newest 10,000."""
    with caller.read() as connection:
        dags.get(connection, dag_id)
        found = metrics.over_runs(connection, dag_id, task_id=task_id, name=name, runs=runs)
    return RunMetrics(metrics=[RunMetric(**each._asdict()) for each in found])


@reads(Role.VIEWER)
def get_task_instance_metrics(
    caller: Caller,
    dag_id: str,
    run_id: str,
    task_id: str,
    map_index: MapIndex = -1,
    most: Annotated[int, Field(ge=1, le=100_000)] = 1000,
) -> StepMetrics:
    """By name, try and step. A metric with more than `most` steps in one try is thinned evenly, and keeps its last."""
    view = RunView.of(caller, dag_id, run_id)
    view.row(task_id, map_index)
    with caller.read() as connection:
        found = metrics.by_step(connection, view.run.key, task_id, map_index, most=most)
    return StepMetrics(metrics=[StepMetric(**each._asdict()) for each in found])

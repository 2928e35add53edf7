"""When a run's deadlines and its tasks' SLAs fall due."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from rayflow.protocol.work import RunInfo
from rayflow.spec import DagSpec, DeadlineSpec

DEADLINE, SLA = "deadline", "sla"

Durations = Callable[[int], list[timedelta]]  # Those of up to so many of the latest successful runs.


def due_times(spec: DagSpec, run: RunInfo, durations: Durations) -> Iterator[tuple[str, datetime]]:
    """Each alert of a new run, named "deadline:POSITION" or "sla:TASK_ID"."""
    for position, deadline in enumerate(spec.deadlines):
        if reference := _reference(deadline, run, durations):
            yield f"{DEADLINE}:{position}", reference + deadline.interval
    if "sla_miss" in spec.callbacks:
        yield from ((f"{SLA}:{task.task_id}", run.run_after + task.sla) for task in spec.tasks if task.sla)


def _reference(deadline: DeadlineSpec, run: RunInfo, durations: Durations) -> datetime | None:
    match deadline.reference:
        case "logical_date":
            return run.logical_date
        case "queued_at":
            return run.queued_at
        case "fixed":
            return deadline.fixed
        case "average_runtime":
            known = durations(deadline.max_runs)
            if run.queued_at is None or len(known) < max(1, deadline.min_runs):
                return None
            return run.queued_at + sum(known, timedelta()) / len(known)

"""Callbacks of tasks and DAGs. They run after what they report has been committed."""

from __future__ import annotations

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from rayflow.exceptions import AirflowException
from rayflow.protocol.requests import FindInstances, InstanceInfo, Link, ScratchLost, Spill
from rayflow.protocol.work import Assignment, DagCallback, TaskCallback
from rayflow.runtime.attempt import Attempt
from rayflow.runtime.context import run_context
from rayflow.runtime.dag_run import DagRun
from rayflow.runtime.loaded import Loaded
from rayflow.runtime.signals import Stopper
from rayflow.sdk.context import use_context
from rayflow.sdk.params import process_params
from rayflow.states import TaskInstanceState as State

_STATES = {"success": State.SUCCESS, "failure": State.FAILED, "retry": State.UP_FOR_RETRY, "skipped": State.SKIPPED}


def has_callbacks(task: Any) -> bool:
    return any(vars(task).get(f"on_{event}_callback") for event in _STATES)


def run_task_callbacks(attempt: Attempt, job: TaskCallback) -> None:
    """`attempt` is the one that ended, or a stand-in if that ran in another process."""
    with use_context(attempt.context):
        if not attempt.context:
            with suppress(Exception, ScratchLost):  # This may be the very failure that the callback is to report.
                attempt.prepare()
        attempt.ti.state, attempt.ti.end_date = _STATES[job.event], datetime.now(UTC)
        if job.event in ("failure", "retry"):
            attempt.context["exception"] = attempt.error or AirflowException(job.error or "The task failed.")
        attempt.call_each(getattr(attempt.task, f"on_{job.event}_callback"))


def run_dag_callbacks(loaded: Loaded, job: DagCallback, link: Link, spill: Spill) -> None:
    dag, run = loaded.dag, job.run
    instances = link.call(FindInstances(dag_id=run.dag_id, run_id=run.run_id, task_ids=job.task_ids or None))
    context = _dag_context(loaded, job, [each for each in instances if each.task_id in dag.task_dict], link, spill)
    context["reason"] = job.reason
    arguments: tuple[Any, ...] = (context,)
    if job.event == "deadline":
        alert = dag.deadline[job.deadline]
        context["deadline"] = {"name": alert.name, "deadline_time": job.due}
        callbacks = [alert.callback]
    elif job.event == "sla_miss":
        late = [_SlaMiss(run.dag_id, task_id, context.get("logical_date"), job.due) for task_id in job.task_ids]
        names = "\n".join(job.task_ids)
        callbacks, arguments = dag.sla_miss_callback, (dag, names, names, late, instances)
    else:
        callbacks = getattr(dag, f"on_{job.event}_callback")
    with use_context(context):
        for callback in callbacks:
            with loaded.logging_errors():
                callback(*arguments)


def _dag_context(loaded: Loaded, job: DagCallback, instances: list[InstanceInfo], link: Link, spill: Spill) -> Any:
    """As in Airflow, it describes a task too: one that failed, else the last."""
    if not instances:
        context = run_context(loaded, DagRun(job.run))
        context["params"] = process_params(loaded.dag, None, context["dag_run"].conf, suppress_exception=True)
        return context
    last = max(reversed(instances), key=lambda each: each.state is State.FAILED)
    assignment = Assignment(
        attempt_id="",
        code=job.code,
        run=job.run,
        task_id=last.task_id,
        map_index=last.map_index,
        try_number=last.try_number,
        max_tries=loaded.dag.task_dict[last.task_id].retries,
        started_at=last.start_date or job.run.run_after,
    )
    attempt = Attempt(assignment, loaded, link, spill, {}, Stopper())
    attempt.ti.state, attempt.ti.end_date = last.state, last.end_date
    attempt.fill_context()
    return attempt.context


class _SlaMiss:
    def __init__(self, dag_id: str, task_id: str, logical_date: datetime | None, due: datetime | None) -> None:
        self.dag_id, self.task_id, self.timestamp = dag_id, task_id, due
        self.logical_date = self.execution_date = logical_date

    def __repr__(self) -> str:
        return f"SlaMiss({self.dag_id!r}, {self.task_id!r}, {self.logical_date})"

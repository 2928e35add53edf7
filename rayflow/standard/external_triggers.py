"""Watching the runs and tasks of another DAG."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection, Sequence
from datetime import datetime
from typing import Any, TypeVar

from rayflow.errors import NotFound
from rayflow.protocol.requests import FindInstances, FindRuns, FindTasks, Request
from rayflow.protocol.work import RunInfo
from rayflow.runtime.link import current_link
from rayflow.sdk.triggers import BaseTrigger, TriggerEvent, classpath_of
from rayflow.standard.exceptions import ExternalTaskGroupNotFoundError
from rayflow.standard.waiting import poll
from rayflow.timetables.base import plain_time

Reply = TypeVar("Reply")


def ask(request: Request[Reply]) -> Reply:
    return current_link().call(request)


def find_runs(
    dag_id: str, run_ids: Sequence[str] | None, dates: Sequence[datetime] | None, limit: int | None = None
) -> list[RunInfo]:
    logical_dates = None if dates is None else tuple(map(plain_time, dates))
    return ask(
        FindRuns(dag_id=dag_id, run_ids=tuple(run_ids) if run_ids else None, logical_dates=logical_dates, limit=limit)
    )


class WorkflowTrigger(BaseTrigger):
    """Fires when another DAG's runs, or some of their tasks, reach a state. The event's `status` says which kind.

    One failed or skipped instance is enough. Success takes every instance of every task in every run.
    """

    def __init__(
        self,
        external_dag_id: str,
        run_ids: Sequence[str] | None = None,
        execution_dates: Sequence[datetime] | None = None,
        logical_dates: Sequence[datetime] | None = None,
        external_task_ids: Collection[str] | None = None,
        external_task_group_id: str | None = None,
        failed_states: Collection[str | None] | None = None,
        skipped_states: Collection[str | None] | None = None,
        allowed_states: Collection[str | None] | None = None,
        poke_interval: float = 2.0,
        soft_fail: bool = False,
    ) -> None:
        super().__init__()
        self.external_dag_id = external_dag_id
        self.run_ids = run_ids
        self.logical_dates = execution_dates if logical_dates is None else logical_dates
        self.external_task_ids = external_task_ids
        self.external_task_group_id = external_task_group_id
        self.failed_states = failed_states
        self.skipped_states = skipped_states
        self.allowed_states = allowed_states
        self.poke_interval = poke_interval
        self.soft_fail = soft_fail

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ["external_dag_id", "run_ids", "logical_dates", "external_task_ids", "external_task_group_id"]
        names += ["failed_states", "skipped_states", "allowed_states", "poke_interval", "soft_fail"]
        return classpath_of(self), {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        yield TriggerEvent(await poll(self.look, self.poke_interval))

    def look(self) -> dict[str, Any] | None:
        """The event, if it is due. This blocks."""
        try:
            runs = find_runs(self.external_dag_id, self.run_ids, self.logical_dates)
        except NotFound:
            return None  # The DAG may yet be deployed.
        states = [state for run in runs for state in self._states_in(run)]
        wanted = len(set(self.run_ids or map(plain_time, self.logical_dates or ())))
        if any(state in (self.failed_states or ()) for state in states):
            status = "failed"
        elif any(state in (self.skipped_states or ()) for state in states):
            status = "skipped"
        elif len(runs) >= wanted and all(state in (self.allowed_states or ("success",)) for state in states):
            status = "success"
        else:
            return None
        return {"status": status, "run_ids": sorted(run.run_id for run in runs)}

    def _states_in(self, run: RunInfo) -> list[str | None]:
        if self.external_task_group_id:
            try:
                task_ids = tuple(ask(FindTasks(dag_id=self.external_dag_id, group_id=self.external_task_group_id)))
            except NotFound as error:
                raise ExternalTaskGroupNotFoundError(str(error)) from None
        elif self.external_task_ids:
            task_ids = tuple(self.external_task_ids)
        else:
            return [run.state]
        found = ask(FindInstances(dag_id=self.external_dag_id, run_id=run.run_id, task_ids=task_ids))
        missing = set(task_ids) - {instance.task_id for instance in found}
        # A task that the run does not have is in no state that anyone waits for, not even None.
        return [instance.state for instance in found] + ["missing"] * len(missing)


class DagStateTrigger(BaseTrigger):
    """Fires when all the runs are in one of `states`. The event is `serialize()` with each run's state added."""

    def __init__(
        self,
        dag_id: str,
        states: Collection[str],
        run_ids: Sequence[str] | None = None,
        execution_dates: Sequence[datetime] | None = None,
        poll_interval: float = 5.0,
    ) -> None:
        super().__init__()
        self.dag_id = dag_id
        self.states = states
        self.run_ids = run_ids
        self.execution_dates = execution_dates
        self.poll_interval = poll_interval

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("dag_id", "states", "run_ids", "execution_dates", "poll_interval")
        return classpath_of(self), {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        yield TriggerEvent(await poll(self.look, self.poll_interval))

    def look(self) -> tuple[str, dict[str, Any]] | None:
        """The event, if it is due. This blocks."""
        runs = find_runs(self.dag_id, self.run_ids, self.execution_dates or None)
        wanted = len(set(self.run_ids or self.execution_dates or ()))
        if len(runs) < wanted or any(run.state not in self.states for run in runs):
            return None
        classpath, kwargs = self.serialize()
        return classpath, kwargs | {run.run_id: run.state.value for run in runs}

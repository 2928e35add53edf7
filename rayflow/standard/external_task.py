"""Depending on another DAG's runs and tasks."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from rayflow.errors import NotFound
from rayflow.exceptions import AirflowSkipException
from rayflow.protocol.requests import FindTasks
from rayflow.sdk.decorators import determine_kwargs
from rayflow.standard import exceptions
from rayflow.standard.dates import run_date
from rayflow.standard.empty import EmptyOperator
from rayflow.standard.external_triggers import WorkflowTrigger, ask
from rayflow.standard.waiting import DeferringSensor
from rayflow.states import DagRunState, TaskInstanceState

if TYPE_CHECKING:
    from rayflow.sdk.context import Context


class ExternalTaskSensor(DeferringSensor):
    """Wait for another DAG's run, or for some of its tasks or one of its groups.

    It is the run with this run's logical date, or that less `execution_delta`, or those with the dates that
    `execution_date_fn` returns. With `check_existence`, a DAG, task or group that is not there is an error.
    """

    template_fields: Sequence[str] = (
        "external_dag_id",
        "external_task_id",
        "external_task_ids",
        "external_task_group_id",
    )

    def __init__(
        self,
        *,
        external_dag_id: str,
        external_task_id: str | None = None,
        external_task_ids: Collection[str] | None = None,
        external_task_group_id: str | None = None,
        allowed_states: Iterable[str | None] | None = None,
        skipped_states: Iterable[str | None] | None = None,
        failed_states: Iterable[str | None] | None = None,
        execution_delta: timedelta | None = None,
        execution_date_fn: Callable[..., Any] | None = None,
        check_existence: bool = False,
        poll_interval: float | None = None,  # An older name of `poke_interval`.
        **kwargs: Any,
    ) -> None:
        super().__init__(**(kwargs if poll_interval is None else {"poke_interval": poll_interval} | kwargs))
        targets = sum(map(bool, (external_task_id, external_task_ids, external_task_group_id)))
        if targets > 1:
            raise ValueError("Give only one of external_task_id, external_task_ids and external_task_group_id")
        if execution_delta is not None and execution_date_fn is not None:
            raise ValueError("Give execution_delta or execution_date_fn, not both")
        self.external_dag_id = external_dag_id
        self.external_task_id = external_task_id
        self.external_task_ids = [external_task_id] if external_task_id else external_task_ids or None
        self.external_task_group_id = external_task_group_id
        self.allowed_states = list(allowed_states or ["success"])
        self.skipped_states = list(skipped_states or ())
        self.failed_states = list(failed_states or ())
        self.execution_delta = execution_delta
        self.execution_date_fn = execution_date_fn
        self.check_existence = check_existence

        states = self.allowed_states + self.skipped_states + self.failed_states
        if len(set(states)) < len(states):
            raise exceptions.DuplicateStateError("A state may be in one of allowed, skipped and failed states only")
        known = {None, *TaskInstanceState} if targets else set(DagRunState)
        if unknown := [state for state in states if state not in known]:
            raise ValueError(f"{unknown[0]!r} is not a state of a {'task' if targets else 'run'}")

    def poke(self, context: Context) -> bool:
        if self.check_existence:
            self._check_existence()
        if event := self._trigger(context).look():
            self._conclude(context, event)
        return event is not None

    def execute_complete(self, context: Context, event: Any = None) -> None:
        self._conclude(context, event)

    def _woken(self, context: Context, event: Any = None) -> Any:
        # A failure goes through a poke, where `silent_fail` and `never_fail` apply.
        if event["status"] == "failed":
            return self.execute(context)
        return self._conclude(context, event)

    def _patience(self) -> float | None:
        return None if self.deferrable and not self.timeout else super()._patience()

    def _get_dttm_filter(self, context: Context) -> list[datetime]:
        date = run_date(context)
        if self.execution_date_fn is None:
            return [date - self.execution_delta if self.execution_delta else date]
        offered = {name: value for name, value in context.items() if name not in ("logical_date", "execution_date")}
        kwargs = determine_kwargs(self.execution_date_fn, [date], offered | {"context": context})
        dates = self.execution_date_fn(date, **kwargs)
        return list(dates) if isinstance(dates, list | tuple) else [dates]

    def _trigger(self, context: Context) -> WorkflowTrigger:
        return WorkflowTrigger(
            self.external_dag_id,
            logical_dates=self._get_dttm_filter(context),
            external_task_ids=self.external_task_ids and list(self.external_task_ids),
            external_task_group_id=self.external_task_group_id,
            allowed_states=self.allowed_states,
            skipped_states=self.skipped_states,
            failed_states=self.failed_states,
            poke_interval=self.poke_interval,
        )

    def _conclude(self, context: Context, event: dict[str, Any]) -> None:
        context["ti"].xcom_push(key="external_run_ids", value=event["run_ids"])
        if event["status"] == "success":
            return
        error: type[Exception] = exceptions.ExternalDagFailedError
        what = f"DAG {self.external_dag_id!r}"
        if self.external_task_ids:
            error, what = exceptions.ExternalTaskFailedError, f"One of {list(self.external_task_ids)} in {what}"
        elif self.external_task_group_id:
            error, what = exceptions.ExternalTaskGroupFailedError, f"Group {self.external_task_group_id!r} in {what}"
        if event["status"] == "skipped" or self.soft_fail:
            error = AirflowSkipException
        raise error(f"{what} reached one of the sensor's {event['status']}_states")

    def _check_existence(self) -> None:
        try:
            task_ids = ask(FindTasks(dag_id=self.external_dag_id))
        except NotFound as error:
            raise exceptions.ExternalDagNotFoundError(str(error)) from None
        if missing := sorted(set(self.external_task_ids or ()).difference(task_ids)):
            raise exceptions.ExternalTaskNotFoundError(f"DAG {self.external_dag_id!r} has no task {missing[0]!r}")
        if self.external_task_group_id:
            try:
                ask(FindTasks(dag_id=self.external_dag_id, group_id=self.external_task_group_id))
            except NotFound as error:
                raise exceptions.ExternalTaskGroupNotFoundError(str(error)) from None


class ExternalTaskMarker(EmptyOperator):
    """Records that a task of another DAG depends on this point. Clearing does not follow it into that DAG."""

    template_fields: Sequence[str] = ("external_dag_id", "external_task_id", "logical_date")

    def __init__(
        self,
        *,
        external_dag_id: str,
        external_task_id: str,
        logical_date: str | datetime | None = None,
        execution_date: str | datetime | None = None,  # Airflow 2's spelling.
        recursion_depth: int = 10,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if recursion_depth < 1:
            raise ValueError(f"recursion_depth must be 1 or more, not {recursion_depth}")
        date = logical_date or execution_date
        self.external_dag_id = external_dag_id
        self.external_task_id = external_task_id
        self.logical_date = date.isoformat() if isinstance(date, datetime) else date
        self.recursion_depth = recursion_depth

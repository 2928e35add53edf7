"""Starting a run of another DAG."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from enum import Enum
from typing import TYPE_CHECKING, Any

from rayflow.errors import BadInput, Conflict
from rayflow.exceptions import AirflowException, AirflowFailException, AirflowSkipException
from rayflow.protocol.requests import TriggerRun
from rayflow.protocol.work import RunInfo
from rayflow.sdk.operator import BaseOperator
from rayflow.standard.dates import as_moment
from rayflow.standard.external_triggers import DagStateTrigger, ask, find_runs
from rayflow.standard.waiting import is_overridden, poll
from rayflow.states import DagRunState, DagRunType
from rayflow.timetables.base import plain_time

if TYPE_CHECKING:
    from rayflow.sdk.context import Context

XCOM_RUN_ID = "trigger_run_id"
XCOM_LOGICAL_DATE_ISO = "trigger_logical_date_iso"


class _Unset(Enum):
    UNSET = "unset"


When = str | datetime | None | _Unset


class DagIsPaused(AirflowException):
    pass


class TriggerDagRunOperator(BaseOperator):
    """Start a run of a DAG, and with `wait_for_completion` defer until it ends.

    The logical date is the present unless it or `run_after` is given. If `durable`, a later try goes on waiting for the
    run that an earlier one started, and starts another only if that one failed.
    """

    template_fields: Sequence[str] = (
        "trigger_dag_id",
        "trigger_run_id",
        "logical_date",
        "conf",
        "wait_for_completion",
        "skip_when_already_exists",
    )

    def __init__(
        self,
        *,
        trigger_dag_id: str,
        trigger_run_id: str | None = None,
        conf: dict[str, Any] | str | None = None,
        logical_date: When = _Unset.UNSET,
        execution_date: When = None,  # Airflow 2's spelling.
        run_after: When = _Unset.UNSET,
        reset_dag_run: bool = False,
        wait_for_completion: bool = False,
        poke_interval: float = 60,
        allowed_states: Iterable[str] | None = None,
        failed_states: Iterable[str] | None = None,
        skip_when_already_exists: bool = False,
        fail_when_dag_is_paused: bool = False,
        note: str | None = None,
        deferrable: bool = False,
        durable: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.trigger_dag_id = trigger_dag_id
        self.trigger_run_id = trigger_run_id
        self.conf = conf
        self.logical_date = execution_date or logical_date
        self.run_after = run_after
        self.reset_dag_run = reset_dag_run
        self.wait_for_completion = wait_for_completion
        self.poke_interval = poke_interval
        self.allowed_states = [DagRunState(state) for state in allowed_states or ["success"]]
        self.failed_states = [DagRunState(state) for state in (["failed"] if failed_states is None else failed_states)]
        self.skip_when_already_exists = skip_when_already_exists
        self.fail_when_dag_is_paused = fail_when_dag_is_paused
        self.note = note
        self.deferrable = deferrable
        self.durable = durable

    def execute(self, context: Context) -> None:
        run = self._run_of_an_earlier_try(context) or self._start(context)
        self.trigger_run_id = run.run_id
        context["ti"].xcom_push(key=XCOM_RUN_ID, value=run.run_id)
        if not self.wait_for_completion:
            return
        states = [state.value for state in self.allowed_states + self.failed_states]
        trigger = DagStateTrigger(self.trigger_dag_id, states, [run.run_id], poll_interval=self.poke_interval)
        if self.deferrable or not is_overridden(self.execute):
            self.defer(trigger=trigger, method_name="execute_complete")
        # Deferring would cut a subclass's `execute` short.
        self.execute_complete(context, asyncio.run(poll(trigger.look, self.poke_interval)))

    def execute_complete(self, context: Context, event: Any) -> None:
        _, details = event
        (self.trigger_run_id,) = details["run_ids"]
        if (state := details[self.trigger_run_id]) in self.failed_states:
            raise AirflowException(f"Run {self.trigger_run_id!r} of {self.trigger_dag_id!r} ended as {state}")

    def _signature(self, context: Context) -> str:
        """Who starts the run. It is stored with the run, in the same commit, so a later try can recognise it."""
        ti = context["ti"]
        return f"{ti.dag_id}/{ti.run_id}/{ti.task_id}" + (f"[{ti.map_index}]" if ti.map_index >= 0 else "")

    def _run_of_an_earlier_try(self, context: Context) -> RunInfo | None:
        ti = context["ti"]
        # Clearing a task raises `max_tries` above its retries, and asks for the work to be done again.
        is_retry = ti.try_number > ti.max_tries - self.retries + 1
        if not self.durable or not is_retry or (self.reset_dag_run and self.trigger_run_id):
            return None
        signature = self._signature(context)
        run_ids = [str(self.trigger_run_id)] if self.trigger_run_id else None
        ours = [run for run in find_runs(self.trigger_dag_id, run_ids, None, 1000) if run.triggered_by == signature]
        latest = max(ours, key=lambda run: run.queued_at or run.run_after, default=None)
        return None if latest and self.wait_for_completion and latest.state in self.failed_states else latest

    def _start(self, context: Context) -> RunInfo:
        now = datetime.now(UTC)
        undated = self.logical_date is _Unset.UNSET and self.run_after is _Unset.UNSET
        request = TriggerRun(
            dag_id=self.trigger_dag_id,
            run_id=str(self.trigger_run_id) if self.trigger_run_id else self._default_run_id(),
            logical_date=now if undated else _time("logical_date", self.logical_date),
            run_after=_time("run_after", self.run_after),
            conf=self._conf_as_json(),
            run_type=DagRunType.OPERATOR_TRIGGERED,
            reset=self.reset_dag_run,
            fail_if_paused=self.fail_when_dag_is_paused,
            note=self.note,
            triggered_by=self._signature(context),
        )
        try:
            return ask(request)
        except BadInput as error:
            if self.fail_when_dag_is_paused and "is paused" in str(error):
                raise DagIsPaused(str(error)) from None
            if isinstance(error, Conflict):
                # The run will still be there at the next try.
                raise (AirflowSkipException if self.skip_when_already_exists else AirflowFailException)(error) from None
            raise

    def _default_run_id(self) -> str | None:
        """Airflow names the run after the date that it was given. Otherwise the engine names it."""
        date = _time("logical_date", self.logical_date)
        return f"manual__{(_time('run_after', self.run_after) or date).isoformat()}" if date else None

    def _conf_as_json(self) -> bytes:
        try:
            conf = json.loads(self.conf) if self.conf and isinstance(self.conf, str) else self.conf or {}
            text = json.dumps(conf, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise ValueError(f"conf must be JSON: {error}") from None
        if not isinstance(conf, dict):
            raise ValueError(f"conf must be a dict, not {type(conf).__name__}")
        return text.encode()


def _time(name: str, value: When) -> datetime | None:
    return None if value is None or value is _Unset.UNSET else plain_time(as_moment(name, value))

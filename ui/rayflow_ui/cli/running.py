"""`rayflow run`."""

import json
import time
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from rayflow.client.display import Display, choose, rows_of
from rayflow.conf import check_conf
from rayflow.errors import BadInput, RayflowError, Unavailable
from rayflow.protocol.work import RunInfo
from rayflow.settings import load_settings
from rayflow.spec import DagSpec
from rayflow.states import DagRunState, TaskInstanceState
from rayflow_actors.commands import CancelRun, RunNow, Waiting, Why
from rayflow_actors.parser.once import register_file
from rayflow_actors.wire import Disconnected
from rayflow_storage import runs
from rayflow_storage.listings import instances
from rayflow_ui.backend import Backend
from rayflow_ui.cli import outcome
from rayflow_ui.cli.on_demand import OnDemandEngine

_PATIENCE = 60  # Seconds without an engine that answers.


def run_file(
    engine: OnDemandEngine, file: Path, dag_id: str | None, logical_date: datetime, conf: dict[str, Any], as_json: bool
) -> bool:
    with closing(Backend(load_settings())) as backend:
        found = register_file(file, backend.settings, backend.database)
        spec, version = found[_which_dag(file, dag_id, list(found))]
        try:
            check_conf(spec, conf)
        except BadInput:
            if as_json:
                click.echo(json.dumps(outcome.rejection(logical_date, conf)))
            raise
        display = choose(spec.dag_id, transient=True)
        request = RunNow(
            dag_id=spec.dag_id,
            version_id=version.id,
            snapshot=version.code.snapshot,
            logical_date=logical_date,
            conf=json.dumps(conf).encode(),
        )
        run = _Watch(backend, engine, spec, _submit(backend, engine, request)).until_settled(display)
        if as_json:
            click.echo(json.dumps(outcome.record(backend, run)))
        click.echo("\n".join(outcome.summary(backend, spec, run)), err=as_json)
        engine.close_when_idle(backend.gateway, spec.dag_id)
    return run.state is DagRunState.SUCCESS


def _which_dag(file: Path, wanted: str | None, dag_ids: list[str]) -> str:
    if not dag_ids:
        raise BadInput(f"{file} defines no DAG.")
    if wanted in dag_ids or (wanted is None and len(dag_ids) == 1):
        return wanted or dag_ids[0]
    problem = f"defines no DAG {wanted!r}" if wanted is not None else f"defines {len(dag_ids):,} DAGs"
    names = ", ".join(sorted(dag_ids)[:20]) + (", ..." if len(dag_ids) > 20 else "")
    raise BadInput(f"{file} {problem}. Choose one with --dag: {names}")


def _submit(backend: Backend, engine: OnDemandEngine, request: RunNow) -> RunInfo:
    deadline = time.monotonic() + _PATIENCE
    while True:
        engine.wait_until_ready()
        engine.interrupts.is_patient = True  # From here on there may be a run to cancel.
        try:
            return (backend.gateway if engine.is_ours else backend.hasty_gateway).send(request.dag_id, request)
        except Unavailable as error:
            if engine.is_ours or isinstance(error, Disconnected) or time.monotonic() > deadline:
                raise
        # The other engine is either still starting or closing.
        engine.interrupts.is_patient = False
        if engine.interrupts.came:
            raise KeyboardInterrupt
        engine.start_again()


class _Watch:
    def __init__(self, backend: Backend, engine: OnDemandEngine, spec: DagSpec, info: RunInfo) -> None:
        self._backend, self._engine = backend, engine
        self._task_ids = [task.task_id for task in spec.tasks]
        self._dag_id, self._run_id = info.dag_id, info.run_id
        self._key = self._row().key
        self._began = self._last_heard = time.monotonic()
        self._is_cancelled = self._was_stuck = False

    def until_settled(self, display: Display) -> runs.RunRow:
        try:
            with closing(display):
                self._follow(display)
        except BaseException:
            # Nobody is left to watch the run.
            with suppress(RayflowError):
                self._backend.hasty_gateway.send(self._dag_id, self._cancellation("`rayflow run` has ended."))
            raise
        return self._row()

    def _follow(self, display: Display) -> None:
        next_look = self._began + 0.5
        while True:
            if self._engine.has_died:
                raise RayflowError("The engine has died, so the run could not finish.")
            try:
                with self._backend.database.read() as connection:
                    if instances.is_settled(connection, self._key):
                        return
                if self._engine.interrupts.came and self._cancel("Cancelled: `rayflow run` was interrupted."):
                    display.note("Stopping the run's tasks. Press Ctrl-C again not to wait for them.")
                if (now := time.monotonic()) >= next_look:
                    self._look(display)
                    # Counting takes longer for a large run. It gets a twentieth of the time at most.
                    self._last_heard = time.monotonic()
                    next_look = now + max(0.25, min(20 * (self._last_heard - now), 5))
            except Unavailable as error:
                if time.monotonic() > self._last_heard + _PATIENCE:
                    raise RayflowError(f"Gave up on run {self._run_id}: {error}") from None
            time.sleep(min(0.1, 0.005 + (time.monotonic() - self._began) / 100))

    def _look(self, display: Display) -> None:
        waiting = self._why()
        with self._backend.database.read() as connection:
            counts = instances.counts(connection, self._key)
        display.show_rows(rows_of(self._task_ids, counts, {each.task_id: each.reason for each in waiting}))
        # Work in progress may finish. Asking twice allows for a node that is just joining.
        is_working = any(TaskInstanceState.RUNNING in states for states in counts.values())
        stuck = next((each for each in waiting if each.stuck and not is_working), None)
        if stuck and self._was_stuck:
            self._cancel(f"Task {stuck.task_id} cannot start: {stuck.reason}")
        self._was_stuck = stuck is not None

    def _why(self) -> list[Waiting]:
        try:
            return self._backend.hasty_gateway.send(self._dag_id, Why(dag_id=self._dag_id, run_id=self._run_id))
        except BadInput:
            return []  # The run has just ended.

    def _cancel(self, reason: str) -> bool:
        if self._is_cancelled:
            return False
        with suppress(BadInput):  # The run has just ended.
            self._backend.hasty_gateway.send(self._dag_id, self._cancellation(reason))
        self._is_cancelled = True
        return True

    def _cancellation(self, reason: str) -> CancelRun:
        return CancelRun(dag_id=self._dag_id, run_id=self._run_id, reason=reason)

    def _row(self) -> runs.RunRow:
        with self._backend.database.read() as connection:
            return runs.get(connection, self._dag_id, self._run_id)

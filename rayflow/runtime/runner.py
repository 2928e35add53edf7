"""What a worker process calls to run attempts and jobs, one after another, each as if the process were new."""

from __future__ import annotations

import bdb
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from typing import TypeVar

from rayflow import extensions
from rayflow.errors import BadInput, RayflowError
from rayflow.loading import LoadError
from rayflow.protocol.requests import Link, Spill
from rayflow.protocol.work import (
    Assignment,
    Code,
    DagCallback,
    Failed,
    Job,
    JobResult,
    Outcome,
    PlanRun,
    RunInfo,
    RunPlan,
    TaskCallback,
)
from rayflow.runtime import callbacks, reports
from rayflow.runtime.attempt import Attempt
from rayflow.runtime.link import swap_process_link
from rayflow.runtime.loaded import Loaded
from rayflow.runtime.process import Change
from rayflow.runtime.signals import Stopper
from rayflow.runtime.task_log import route_logging
from rayflow.runtime.usercode import UserCode
from rayflow.runtime.xcoms import Memory
from rayflow.sdk.dag import DAG
from rayflow.secrets.sources import mask_environment
from rayflow.timetables.base import Timetable
from rayflow.timetables.planning import next_run_of

T = TypeVar("T")

RUNS_KEPT = 8
_RUNS_TOO_EARLY = 100_000  # From a timetable that takes no notice of where a span begins.


class _Run:
    """What this worker keeps about a run."""

    def __init__(self) -> None:
        self.loaded: Loaded | None = None
        self.memory: Memory = {}


class Runner:
    """Use it on the main thread. With `live`, it runs that DAG as it is, instead of executing its file."""

    def __init__(self, checkout: Callable[[Code], Path], *, live: DAG | None = None) -> None:
        self.spent = False  # The process must not be used again.
        self._checkout = checkout
        self._live = live
        self._runs: dict[tuple[object, ...], _Run] = {}
        self._stopper = Stopper()
        self._current: Loaded | None = None
        self._ended: tuple[Attempt, list[Change]] | None = None  # Kept for its callbacks.
        route_logging()
        mask_environment()

    def run(self, assignment: Assignment, link: Link, spill: Spill) -> Outcome:
        self._ended = None
        return self._contain(link, lambda: self._attempt(assignment, link, spill), lambda text: Failed(error=text))

    def run_job(self, job: Job, link: Link, spill: Spill) -> JobResult:
        def work() -> JobResult:
            if isinstance(job, PlanRun):
                return self._plan(job)
            if isinstance(job, TaskCallback):
                errors = self._task_callback(job, link, spill)
            else:
                errors = self._dag_callback(job, link, spill)
            return JobResult(error="\n".join(errors) or None)

        return self._contain(link, work, lambda text: JobResult(error=text))

    def interrupt(self) -> None:
        """From another thread: run the task's `on_kill`, and end the attempt in hand as failed."""
        self._stopper.stop()

    def _contain(self, link: Link, work: Callable[[], T], failure: Callable[[str], T]) -> T:
        self._stopper.reset()
        if self._live is None:
            self._stopper.listen()
        outer = swap_process_link(link)
        try:
            return work()
        except BaseException as error:
            if self._live is not None and isinstance(error, KeyboardInterrupt | bdb.BdbQuit):
                raise
            reports.log(text := self._describe(error))
            return failure(text)
        finally:
            swap_process_link(outer)
            loaded, self._current = self._current, None
            self.spent |= (loaded is not None and loaded.littered) or sys.stdout.closed or sys.stderr.closed

    def _describe(self, error: BaseException) -> str:
        if self._current is None:
            return reports.describe_error(error, None, "")
        if isinstance(error, LoadError):
            return self._current.for_people(f"{error.traceback}The DAG file cannot be loaded: {error}")
        return (
            self._current.for_people(str(error)) if isinstance(error, RayflowError) else self._current.describe(error)
        )

    def _attempt(self, assignment: Assignment, link: Link, spill: Spill) -> Outcome:
        attempt = self._new_attempt(assignment, link, spill)
        loaded = attempt.loaded
        outcome, changes = loaded.visit(loaded.reach(assignment.task_id), attempt.run, [])
        if callbacks.has_callbacks(attempt.task):
            self._ended = attempt, changes
        else:
            attempt.release()
        return outcome

    def _task_callback(self, job: TaskCallback, link: Link, spill: Spill) -> list[str]:
        ended, self._ended = self._ended, None
        if ended and ended[0].assignment.attempt_id == job.attempt.attempt_id:
            attempt, changes = ended
            attempt.xcoms.reconnect(link, spill)
        else:
            attempt, changes = self._new_attempt(job.attempt, link, spill), []
        try:
            return self._visit(
                attempt.loaded, job.attempt.task_id, lambda: callbacks.run_task_callbacks(attempt, job), changes
            )
        finally:
            attempt.release()

    def _dag_callback(self, job: DagCallback, link: Link, spill: Spill) -> list[str]:
        loaded = self._load_for(self._run_of(job.code, job.run), job.code, job.run.dag_id)
        try:
            return self._visit(loaded, None, lambda: callbacks.run_dag_callbacks(loaded, job, link, spill), [])
        finally:
            loaded.stale = True  # Its context holds one of the DAG's own tasks, not a copy.

    def _plan(self, job: PlanRun) -> JobResult:
        loaded = self._load_for(_Run(), job.code, job.dag_id)

        def plan() -> JobResult:
            if job.span:
                return JobResult(plans=tuple(_runs_in(loaded.dag.timetable, *job.span)))
            return JobResult(plan=next_run_of(loaded.dag, job.last, datetime.now(UTC)))

        return loaded.visit(loaded.reach(None), lambda: self._stopper.guard(plan), [])[0]

    def _visit(self, loaded: Loaded, task_id: str | None, work: Callable[[], None], changes: list[Change]) -> list[str]:
        self._current = loaded
        loaded.errors = []
        loaded.visit(loaded.reach(task_id), lambda: self._stopper.guard(work), changes)
        return loaded.errors

    def _new_attempt(self, assignment: Assignment, link: Link, spill: Spill) -> Attempt:
        run = self._run_of(assignment.code, assignment.run)
        loaded = self._load_for(run, assignment.code, assignment.run.dag_id)
        return Attempt(assignment, loaded, link, spill, run.memory, self._stopper)

    def _run_of(self, code: Code, info: RunInfo) -> _Run:
        # A run that is deleted and made again has the same id, but was queued at another time.
        key = (code, info.dag_id, info.run_id, info.clear_number, info.queued_at)
        run = self._runs[key] = self._runs.pop(key) if key in self._runs else _Run()
        if len(self._runs) > RUNS_KEPT:
            del self._runs[next(iter(self._runs))]
        return run

    def _load_for(self, run: _Run, code: Code, dag_id: str) -> Loaded:
        folder = self._checkout(code)  # Each time, so that a folder in use is not taken for an idle one and removed.
        if self._live is not None:
            run.loaded = run.loaded or Loaded.live(self._live, code)
        elif run.loaded is None or run.loaded.stale:
            run.loaded = None
            extensions.installed()  # What they do to the process lasts, unlike what the file does.
            self._current = fresh = Loaded(code, UserCode(str(folder.absolute())))
            fresh.execute(dag_id, self._stopper.guard)
            run.loaded = fresh
        self._current = run.loaded
        return run.loaded


def _runs_in(timetable: Timetable, first: datetime, last: datetime, limit: int) -> Iterator[RunPlan]:
    """As a backfill sees them: the span takes the place of the DAG's own dates and its `catchup`."""
    span = SimpleNamespace(timetable=timetable, tasks=(), start_date=first, end_date=last, catchup=True)
    run = None
    for _ in range(limit + _RUNS_TOO_EARLY):
        run = next_run_of(span, run, datetime.now(UTC))
        if run is None or run.logical_date > last or not limit:
            return
        if run.logical_date >= first:
            limit -= 1
            yield run
    if limit:
        raise BadInput(f"{type(timetable).__name__} keeps giving runs before restriction.earliest.")

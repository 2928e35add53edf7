"""Backfills. Their dates are listed here, and the shard works through them."""

import json
from datetime import UTC, datetime
from itertools import islice, takewhile
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from rayflow.conf import check_conf
from rayflow.errors import BadInput, NotFound
from rayflow.protocol.work import RunPlan
from rayflow.rules.backfills import MAX_RUNS, Reprocess, Step, step_for
from rayflow.secrets.records import shown_conf
from rayflow.spec import DagSpec
from rayflow.states import DagRunState
from rayflow_actors.commands import CreateBackfill, PlanSpan, SteerBackfill
from rayflow_storage import submissions
from rayflow_storage.listings import backfills, runs
from rayflow_storage.listings.paging import Record
from rayflow_ui.operations.base import Id, Input, Listed, Model, Paging, Private, Time
from rayflow_ui.operations.caller import Caller, Role, changes, reads
from rayflow_ui.operations.dags import current_spec, is_periodic
from rayflow_ui.operations.runs import given_conf
from rayflow_ui.operations.tasks import resolve

State = Literal["running", "paused", "cancelled", "completed"]

_SAMPLE = 200
_FAR_TOO_MANY = 2 * MAX_RUNS


class Backfill(Model):
    id: int
    dag_id: str
    dag_display_name: str
    from_date: datetime
    to_date: datetime
    dag_run_conf: dict[str, Any]
    is_paused: bool
    reprocess_behavior: Reprocess
    max_active_runs: int
    created_at: datetime
    updated_at: datetime
    completed_at: datetime | None
    state: State = Field(description="Rayflow's own, like those that follow.")
    task_ids: list[str] | None
    triggering_user_name: str | None
    total_dates: int
    dates_taken: int = Field(description="Those that it has dealt with. Their runs may be unfinished.")
    runs: dict[DagRunState, int] | None = Field(
        default=None, description="How many of those that it started are in each state. Not in lists."
    )


class Backfills(Listed):
    backfills: list[Backfill]


class BackfillFilter(Paging):
    dag_id: str | None = None
    state: State | None = Field(default=None, description="Rayflow's own.")


class NewBackfill(Input):
    dag_id: str
    from_date: Time
    to_date: Time
    run_backwards: bool = False
    dag_run_conf: Private[dict[str, Any] | None] = None
    reprocess_behavior: Reprocess | None = Field(default="none", description="Which existing runs to do again.")
    max_active_runs: Annotated[int, Field(ge=1, le=MAX_RUNS)] = 10
    run_on_latest_version: bool | None = Field(default=True, description="For the runs that are done again.")
    task_ids: Annotated[list[str], Field(min_length=1, max_length=10_000)] | None = Field(
        default=None, description="Rayflow's own: only these tasks or task groups."
    )
    include_downstream: bool = Field(default=False, description="Rayflow's own: with all that follows `task_ids`.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.from_date > self.to_date:
            raise ValueError("from_date is after to_date")
        if self.include_downstream and not self.task_ids:
            raise ValueError("include_downstream needs task_ids")
        return self


class PlannedRun(Model):
    logical_date: datetime
    step: Step = Field(description="Rayflow's own.")


class Preview(Listed):
    backfills: list[PlannedRun]
    left_alone: list[PlannedRun] = Field(description="Rayflow's own.")


class BackfillDate(Model):
    logical_date: datetime
    step: Step | None = Field(description="Null until its turn has come.")
    dag_run_id: str | None
    state: DagRunState | None


class BackfillDates(Listed):
    dates: list[BackfillDate]


class DateFilter(Paging):
    state: list[DagRunState] = Field(default=[], max_length=10)


@reads(Role.VIEWER)
def list_backfills(caller: Caller, wanted: BackfillFilter) -> Backfills:
    if wanted.dag_id is not None:
        current_spec(caller, wanted.dag_id)
    with caller.read() as connection:
        rows, total = backfills.page_of(connection, wanted.page, caller.sight, wanted.dag_id, wanted.state)
    return Backfills(backfills=[_backfill(row) for row in rows], total_entries=total)


@reads(Role.VIEWER)
def get_backfill(caller: Caller, backfill_id: Id) -> Backfill:
    with caller.read() as connection:
        found = _backfill(backfills.get(connection, backfill_id, caller.sight))
        counts = {DagRunState(state): count for state, count in backfills.progress(connection, backfill_id)}
    found.runs = dict.fromkeys(DagRunState, 0) | counts
    return found


@reads(Role.VIEWER)
def get_backfill_dates(caller: Caller, backfill_id: Id, wanted: DateFilter) -> BackfillDates:
    """Rayflow's own. What became of each date, in the order in which they are run."""
    with caller.read() as connection:
        backfills.get(connection, backfill_id, caller.sight)
        rows, total = backfills.date_page(connection, wanted.page, backfill_id, wanted.state)
    dates = [
        BackfillDate(logical_date=row.data_interval_start, step=row.step, dag_run_id=row.run_id, state=row.state)
        for row in rows
    ]
    return BackfillDates(dates=dates, total_entries=total)


@changes(Role.USER)
def create_backfill(caller: Caller, new: NewBackfill) -> Backfill:
    """It runs while the DAG is not paused, and leaves out dates that are not due yet."""
    plans, tasks = _plan(caller, new)
    command = CreateBackfill(
        dag_id=new.dag_id,
        from_date=new.from_date,
        to_date=new.to_date,
        plans=tuple(plans),
        conf=given_conf(caller, new.dag_id, new.dag_run_conf),
        reprocess=new.reprocess_behavior or "none",
        max_active_runs=new.max_active_runs,
        tasks=tasks,
        downstream=new.include_downstream,
        on_latest_version=new.run_on_latest_version is not False,
        triggered_by=caller.name,
    )
    backfill_id = caller.change.entry.details["backfill_id"] = caller.send(new.dag_id, command)
    return get_backfill(caller, backfill_id)


@reads(Role.USER)
def create_backfill_dry_run(caller: Caller, new: NewBackfill) -> Preview:
    """The dates that would be run, in order."""
    plans, tasks = _plan(caller, new)
    dates = [plan.logical_date for plan in plans]
    with caller.read() as connection:
        existing = runs.in_span(connection, new.dag_id, min(dates), max(dates))
    states = {run.logical_date: DagRunState(run.state) for run in existing}
    completed = {run.logical_date for run in existing if run.is_partial and not tasks}
    steps = [
        PlannedRun(
            logical_date=date, step=step_for(states.get(date), new.reprocess_behavior or "none", date in completed)
        )
        for date in dates
    ]
    done = [each for each in steps if each.step in ("create", "redo")]
    left = [each for each in steps if each.step not in ("create", "redo")]
    return Preview(backfills=done, left_alone=left, total_entries=len(done))


@changes(Role.USER)
def pause_backfill(caller: Caller, backfill_id: Id) -> Backfill:
    """It starts no more runs. Those under way go on."""
    return _steer(caller, backfill_id, "pause")


@changes(Role.USER)
def unpause_backfill(caller: Caller, backfill_id: Id) -> Backfill:
    return _steer(caller, backfill_id, "resume")


@changes(Role.USER)
def cancel_backfill(caller: Caller, backfill_id: Id) -> Backfill:
    """Its unfinished runs fail, and it starts no more."""
    return _steer(caller, backfill_id, "cancel")


def _steer(caller: Caller, backfill_id: int, action: Literal["pause", "resume", "cancel"]) -> Backfill:
    with caller.read() as connection:
        dag_id = caller.change.entry.dag_id = backfills.get(connection, backfill_id, caller.sight).dag_id
    caller.check_dag(dag_id)
    caller.send(dag_id, SteerBackfill(dag_id=dag_id, backfill_id=backfill_id, action=action))
    return get_backfill(caller, backfill_id)


def _plan(caller: Caller, new: NewBackfill) -> tuple[list[RunPlan], tuple[str, ...] | None]:
    """It refuses what the shard would, so that a preview tells the truth."""
    spec, now = current_spec(caller, new.dag_id), datetime.now(UTC)
    _require_current(caller, new.dag_id)
    if not is_periodic(spec):
        raise BadInput(f"DAG {new.dag_id!r} has no periodic schedule, so it has no dates to backfill.")
    tasks = tuple(each for ids in resolve(new.dag_id, [spec], new.task_ids or ()).values() for each in ids)
    end = min(new.to_date, now)
    if new.from_date > end:
        raise BadInput("from_date is in the future.")
    if spec.schedule.kind == "custom":
        span = PlanSpan(dag_id=new.dag_id, start=new.from_date, end=end, limit=MAX_RUNS + 1)
        plans = caller.backend.gateway.send(new.dag_id, span)
    else:
        plans = _listed(spec, new.from_date, end)
    plans = list(takewhile(lambda plan: plan.run_after <= now, plans))
    if len(plans) > MAX_RUNS:
        raise _too_many()
    if not plans:
        raise BadInput(f"DAG {new.dag_id!r} has no run that is due between {new.from_date} and {new.to_date}.")
    for task in spec.tasks if new.run_backwards and len(plans) > 1 else ():
        if task.depends_on_past:
            raise BadInput(f"Task {task.task_id!r} depends on the past, so it cannot go backwards.")
    check_conf(spec, json.loads(given_conf(caller, new.dag_id, new.dag_run_conf)))
    return plans[::-1] if new.run_backwards else plans, tasks or None


def _require_current(caller: Caller, dag_id: str) -> None:
    """Code that was removed must not get new runs. A submitted DAG never had a file."""
    with caller.read() as connection:
        holder = submissions.holder(connection, dag_id)
    if holder and holder.is_stale and not holder.is_submitted:
        raise NotFound(f"No file in the DAG folder defines DAG {dag_id!r}, so it cannot get new runs.")


def _listed(spec: DagSpec, start: datetime, end: datetime) -> list[RunPlan]:
    from rayflow.timetables.planning import runs_between

    def first(count: int, since: datetime) -> list[RunPlan]:
        return list(islice(runs_between(spec.schedule, since, end), count))

    def is_dense(since: datetime) -> bool:
        sample = first(_SAMPLE, since)
        return len(sample) == _SAMPLE and sample[-1].run_after - since < (end - start) * (_SAMPLE / _FAR_TOO_MANY)

    # To list as many as are allowed takes seconds, so a range that is far too long is told from samples of it.
    # Several, at uneven distances, because a schedule may have bursts.
    if all(is_dense(start + (end - start) * share) for share in (0, 0.23, 0.61, 0.89)):
        raise _too_many()
    return first(MAX_RUNS + 1, start)


def _too_many() -> BadInput:
    return BadInput(f"A backfill has at most {MAX_RUNS:,} runs, and this range has more. Split it.")


def _backfill(row: Record) -> Backfill:
    return Backfill(
        id=row.id,
        dag_id=row.dag_id,
        dag_display_name=row.display_name,
        from_date=row.from_date,
        to_date=row.to_date,
        dag_run_conf=shown_conf(row.conf),
        is_paused=row.state == "paused",
        reprocess_behavior=row.reprocess,
        max_active_runs=row.max_active_runs,
        created_at=row.created_at,
        updated_at=row.updated_at,
        completed_at=row.completed_at,
        state=row.state,
        task_ids=row.tasks,
        triggering_user_name=row.triggered_by,
        total_dates=row.total,
        dates_taken=row.taken,
    )

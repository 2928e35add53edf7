"""Runs."""

import json
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from rayflow.errors import BadInput
from rayflow.protocol.requests import TriggerRun
from rayflow.sdk.masking import MASK, is_sensitive
from rayflow.secrets.records import shown_conf
from rayflow.states import DagRunState, DagRunType
from rayflow_actors.commands import CancelRun, MarkRun, SetNote
from rayflow_storage.listings import dags, runs
from rayflow_storage.listings.paging import Record
from rayflow_ui.operations.base import (
    Count,
    HugeList,
    Id,
    Input,
    Mask,
    Model,
    Note,
    Pattern,
    Private,
    Some,
    Time,
    TimeFilter,
    counted,
    masked_by,
    seconds_between,
)
from rayflow_ui.operations.caller import ANY, Caller, Role, changes, reads
from rayflow_ui.operations.dags import current_spec
from rayflow_ui.operations.versions import DagVersion, version_of

_CAUSES = {
    DagRunType.SCHEDULED: "timetable",
    DagRunType.BACKFILL_JOB: "backfill",
    DagRunType.ASSET_TRIGGERED: "asset",
    DagRunType.OPERATOR_TRIGGERED: "operator",
}


class Run(Model):
    dag_run_id: str
    dag_id: str
    dag_display_name: str
    state: DagRunState
    run_type: DagRunType
    logical_date: datetime | None
    data_interval_start: datetime | None
    data_interval_end: datetime | None
    run_after: datetime
    queued_at: datetime
    start_date: datetime | None
    end_date: datetime | None
    duration: float | None
    triggered_by: str
    triggering_user_name: str | None
    conf: dict[str, Any]
    note: str | None
    dag_versions: list[DagVersion]
    backfill_id: int | None = Field(description="Rayflow's own.")
    error: str | None = Field(description="Rayflow's own: why the run failed, if no task says so.")


class Runs(HugeList):
    dag_runs: list[Run]


class RunFilter(TimeFilter):
    state: list[DagRunState] = Field(default=[], max_length=10)
    run_type: list[DagRunType] = Field(default=[], max_length=10)
    dag_version: Some[Count] = []
    dag_id_pattern: Pattern | None = None
    run_id_pattern: Pattern | None = None
    triggering_user_name_pattern: Pattern | None = None
    backfill_id: Id | None = Field(default=None, description="Rayflow's own.")


class NewRun(Input):
    dag_run_id: str | None = None
    logical_date: Time | None = None
    run_after: Time | None = None
    data_interval_start: Time | None = None
    data_interval_end: Time | None = None
    conf: Private[dict[str, Any] | None] = None
    note: Note | None = None
    # Airflow's clients send these with the value that asks for nothing.
    partition_key: None = None
    bundle_version: None = None
    drain_dag: Literal[False] = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.data_interval_start is None) != (self.data_interval_end is None):
            raise ValueError("data_interval_start and data_interval_end go together")
        return self


class RunChange(Input):
    state: Literal["queued", "success", "failed"] | None = None
    note: Note | None = None


@changes(Role.USER, is_urgent=True)
def trigger_dag_run(caller: Caller, dag_id: str, new: NewRun) -> Run:
    start, end = new.data_interval_start, new.data_interval_end
    request = TriggerRun(
        dag_id=dag_id,
        run_id=new.dag_run_id,
        logical_date=new.logical_date,
        run_after=new.run_after,
        data_interval=(start, end) if start and end else None,
        conf=given_conf(caller, dag_id, new.conf),
        note=new.note,
        triggered_by=caller.name,
    )
    run_id = caller.change.entry.run_id = caller.send(dag_id, request).run_id
    return _run(locate(caller, dag_id, run_id))


@reads(Role.VIEWER)
def get_dag_run(caller: Caller, dag_id: str, run_id: str) -> Run:
    return _run(locate(caller, dag_id, run_id))


@reads(Role.VIEWER)
def get_dag_runs(caller: Caller, dag_id: str, wanted: RunFilter) -> Runs:
    """With `~` as the DAG's id, the runs of all DAGs."""
    with caller.read() as connection:
        criteria = runs.Criteria(
            dag_ids=[] if dag_id == ANY else [dags.get(connection, dag_id).dag_id],
            dag_id_pattern=wanted.dag_id_pattern,
            run_id_pattern=wanted.run_id_pattern,
            user_pattern=wanted.triggering_user_name_pattern,
            states=wanted.state,
            run_types=wanted.run_type,
            versions=wanted.dag_version,
            backfill_id=wanted.backfill_id,
            bounds=wanted.bounds("logical_date", "run_after", "start_date", "end_date", "updated_at", "duration"),
        )
        rows, total = runs.page_of(connection, wanted.page, caller.sight, criteria)
    return Runs(dag_runs=[_run(row) for row in rows], **counted(total, wanted))


@changes(Role.USER)
def patch_dag_run(caller: Caller, dag_id: str, run_id: str, change: RunChange, update_mask: Mask = ()) -> Run:
    """Set its note or state. Success marks all of its tasks, and failed stops those that are unfinished."""
    values = masked_by(update_mask, change.model_dump())
    if "state" in values:
        if change.state is None:
            raise BadInput("update_mask names state, but the body has no value for it.")
        reason = f"Marked as failed by {caller.name}."
        caller.send(dag_id, MarkRun(dag_id=dag_id, run_id=run_id, state=DagRunState(change.state), reason=reason))
    if "note" in values:
        caller.send(dag_id, SetNote(dag_id=dag_id, run_id=run_id, note=change.note))
    return get_dag_run(caller, dag_id, run_id)


@changes(Role.USER)
def cancel_dag_run(caller: Caller, dag_id: str, run_id: str) -> Run:
    """Rayflow's own. Fail an unfinished run and stop its tasks: `on_kill` runs, and after a grace they are killed."""
    caller.send(dag_id, CancelRun(dag_id=dag_id, run_id=run_id, reason=f"Cancelled by {caller.name}."))
    return get_dag_run(caller, dag_id, run_id)


def locate(caller: Caller, dag_id: str, run_id: str) -> Record:
    """For operations, which have checked the DAG."""
    with caller.read() as connection:
        return runs.get(connection, dag_id, run_id)


def given_conf(caller: Caller, dag_id: str, conf: dict[str, Any] | None) -> bytes:
    """A form may send back a mask that it showed. That of a param's default leaves the default in force."""
    text = json.dumps(conf or {}, ensure_ascii=False)
    if conf and MASK in text:
        params = current_spec(caller, dag_id).params
        masked = {name: param.default for name, param in params.items() if MASK in json.dumps(param.default)}
        conf = {name: value for name, value in conf.items() if name not in masked or value != masked[name]}
        text = json.dumps(conf, ensure_ascii=False)
        for name in (name for name, value in conf.items() if has_mask(value, name)):
            raise BadInput(f"conf has {MASK} in {name[:60]!r}, which is how a secret is shown. Write it out.")
    return text.encode()


def has_mask(value: object, name: str) -> bool:
    """Whether it has what a conf shows in place of text under a sensitive name, at any depth."""
    if isinstance(value, dict):
        return any(has_mask(item, name if is_sensitive(name) else key) for key, item in value.items())
    if isinstance(value, list):
        return any(has_mask(item, name) for item in value)
    return value == MASK and is_sensitive(name)


def _run(row: Record) -> Run:
    cause = _CAUSES.get(row.run_type, "cli" if row.triggered_by == "cli" else "rest_api")
    return Run(
        dag_run_id=row.run_id,
        dag_id=row.dag_id,
        dag_display_name=row.display_name,
        state=row.state,
        run_type=row.run_type,
        logical_date=row.logical_date,
        data_interval_start=row.data_interval_start,
        data_interval_end=row.data_interval_end,
        run_after=row.run_after,
        queued_at=row.queued_at,
        start_date=row.started_at,
        end_date=row.ended_at,
        duration=seconds_between(row.started_at, row.ended_at),
        triggered_by=cause,
        triggering_user_name=row.triggered_by if cause in ("rest_api", "backfill") else None,
        conf=shown_conf(row.conf),
        note=row.note,
        dag_versions=[version_of(row)],
        backfill_id=row.backfill_id,
        error=row.error,
    )

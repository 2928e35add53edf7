"""Runs."""

import json
from collections.abc import Collection
from datetime import datetime
from typing import Any, Literal, Self
from uuid import UUID

from pydantic import BaseModel, Field, model_validator

from rayflow.protocol.requests import TriggerRun
from rayflow.spec import DagSpec
from rayflow.states import DagRunState, DagRunType
from rayflow_storage.listings import dags, runs
from rayflow_storage.listings.paging import Record
from rayflow_ui.backend import Backend
from rayflow_ui.operations.base import Input, Paging, Time, seconds_between

ANY = "~"  # In the place of a DAG's or run's id.

_CAUSES = {
    DagRunType.SCHEDULED: "timetable",
    DagRunType.BACKFILL_JOB: "backfill",
    DagRunType.ASSET_TRIGGERED: "asset",
    DagRunType.OPERATOR_TRIGGERED: "operator",
}


class DagVersion(BaseModel):
    id: UUID
    version_number: int
    dag_id: str
    dag_display_name: str
    created_at: datetime


class Run(BaseModel):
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
    error: str | None = Field(description="Rayflow's own: why the run failed, if no task says so.")


class Runs(BaseModel):
    dag_runs: list[Run]
    total_entries: int


class RunFilter(Paging):
    state: list[DagRunState] = []
    run_type: list[DagRunType] = []
    logical_date_gte: Time | None = None
    logical_date_lte: Time | None = None
    run_after_gte: Time | None = None
    run_after_lte: Time | None = None


class NewRun(Input):
    dag_run_id: str | None = None
    logical_date: Time | None = None
    run_after: Time | None = None
    data_interval_start: Time | None = None
    data_interval_end: Time | None = None
    conf: dict[str, Any] | None = None
    note: str | None = Field(default=None, max_length=1000)
    # Airflow's clients send these with the value that asks for nothing.
    partition_key: None = None
    bundle_version: None = None
    drain_dag: Literal[False] = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.data_interval_start is None) != (self.data_interval_end is None):
            raise ValueError("data_interval_start and data_interval_end go together")
        return self


def trigger(backend: Backend, dag_id: str, new: NewRun, user: str) -> Run:
    start, end = new.data_interval_start, new.data_interval_end
    request = TriggerRun(
        dag_id=dag_id,
        run_id=new.dag_run_id,
        logical_date=new.logical_date,
        run_after=new.run_after,
        data_interval=(start, end) if start and end else None,
        conf=json.dumps(new.conf or {}, ensure_ascii=False).encode(),
        note=new.note,
        triggered_by=user,
    )
    return get_run(backend, dag_id, backend.gateway.send(dag_id, request).run_id)


def get_run(backend: Backend, dag_id: str, run_id: str) -> Run:
    return _run(*locate(backend, dag_id, run_id))


def locate(backend: Backend, dag_id: str, run_id: str) -> tuple[Record, DagSpec]:
    """A run's row, and the DAG as that run knows it."""
    with backend.database.read() as connection:
        row = runs.get(connection, dag_id, run_id)
    return row, backend.spec(row.spec_digest)


def list_runs(backend: Backend, dag_id: str, wanted: RunFilter) -> Runs:
    with backend.database.read() as connection:
        rows, total = runs.page_of(
            connection,
            wanted.page,
            dag_id=None if dag_id == ANY else dags.get(connection, dag_id).dag_id,
            states=set(wanted.state),
            run_types=set(wanted.run_type),
            logical_date=(wanted.logical_date_gte, wanted.logical_date_lte),
            run_after=(wanted.run_after_gte, wanted.run_after_lte),
        )
    return Runs(dag_runs=[_run(row, backend.spec(row.spec_digest)) for row in rows], total_entries=total)


def latest_runs(backend: Backend, dag_ids: Collection[str]) -> dict[str, Run]:
    with backend.database.read() as connection:
        rows = runs.latest(connection, dag_ids)
    return {row.dag_id: _run(row, backend.spec(row.spec_digest)) for row in rows}


def version_of(run: Record, spec: DagSpec) -> DagVersion:
    return DagVersion(
        id=UUID(int=run.version_id),
        version_number=run.version_number,
        dag_id=run.dag_id,
        dag_display_name=spec.display_name or run.dag_id,
        created_at=run.version_time,
    )


def _run(row: Record, spec: DagSpec) -> Run:
    version = version_of(row, spec)
    cause = _CAUSES.get(row.run_type, "cli" if row.ignores_pause else "rest_api")
    return Run(
        dag_run_id=row.run_id,
        dag_id=row.dag_id,
        dag_display_name=version.dag_display_name,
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
        triggering_user_name=row.triggered_by if cause == "rest_api" else None,
        conf=json.loads(row.conf),
        note=row.note,
        dag_versions=[version],
        error=row.error,
    )

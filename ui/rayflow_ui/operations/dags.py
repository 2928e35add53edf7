"""DAGs and import errors."""

import os
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from rayflow.errors import NotFound
from rayflow_actors.commands import SetPaused
from rayflow_storage.listings import dags
from rayflow_storage.listings.paging import Page, Record
from rayflow_ui.backend import Backend
from rayflow_ui.operations.base import Input, Paging, file_token


class DagTag(BaseModel):
    name: str
    dag_id: str
    dag_display_name: str


class Dag(BaseModel):
    dag_id: str
    dag_display_name: str
    description: str | None
    owners: list[str]
    tags: list[DagTag]
    is_paused: bool
    is_stale: bool
    has_import_errors: bool
    last_parsed_time: datetime
    fileloc: str
    relative_fileloc: str
    file_token: str
    timetable_summary: str | None
    timetable_description: str
    timetable_periodic: bool
    timetable_partitioned: Literal[False] = False
    is_backfillable: bool
    max_active_tasks: int = Field(description="For each run. 0 is no limit.")
    max_active_runs: int
    max_consecutive_failed_dag_runs: int
    has_task_concurrency_limits: bool
    next_dagrun_logical_date: datetime | None
    next_dagrun_data_interval_start: datetime | None
    next_dagrun_data_interval_end: datetime | None
    next_dagrun_run_after: datetime | None
    schedule_error: str | None = Field(description="Rayflow's own: why the timetable gave no next run.")


class Dags(BaseModel):
    dags: list[Dag]
    total_entries: int


class DagFilter(Paging):
    dag_id_pattern: str | None = Field(default=None, max_length=250)
    tags: list[str] = Field(default=[], max_length=100)
    paused: bool | None = None
    has_import_errors: bool | None = None
    exclude_stale: bool = True


class DagChange(Input):
    is_paused: bool


def get_dag(backend: Backend, dag_id: str) -> Dag:
    with backend.database.read() as connection:
        row = dags.get(connection, dag_id)
    return _dag(backend, row)


def list_dags(backend: Backend, wanted: DagFilter) -> Dags:
    with backend.database.read() as connection:
        rows, total = dags.page_of(
            connection,
            wanted.page,
            pattern=wanted.dag_id_pattern,
            tags=wanted.tags,
            paused=wanted.paused,
            stale=False if wanted.exclude_stale else None,
            has_import_errors=wanted.has_import_errors,
        )
    return Dags(dags=[_dag(backend, row) for row in rows], total_entries=total)


def change_dag(backend: Backend, dag_id: str, change: DagChange) -> Dag:
    backend.gateway.send(dag_id, SetPaused(dag_id=dag_id, paused=change.is_paused))
    return get_dag(backend, dag_id)


def _dag(backend: Backend, row: Record) -> Dag:
    spec = backend.spec(row.spec_digest)
    schedule = spec.schedule
    is_periodic = schedule.kind not in ("never", "once", "continuous")
    return Dag(
        dag_id=row.dag_id,
        dag_display_name=row.display_name,
        description=row.description,
        owners=row.owners,
        tags=[DagTag(name=name, dag_id=row.dag_id, dag_display_name=row.display_name) for name in spec.tags],
        is_paused=row.is_paused,
        is_stale=row.is_stale,
        has_import_errors=row.has_import_errors,
        last_parsed_time=row.parsed_at,
        fileloc=os.path.join(row.origin, row.file),
        relative_fileloc=row.file,
        file_token=file_token(row.origin, row.file),
        timetable_summary=row.schedule_summary,
        timetable_description=schedule.description,
        timetable_periodic=is_periodic,
        is_backfillable=is_periodic,
        max_active_tasks=spec.max_active_tasks or 0,
        max_active_runs=spec.max_active_runs,
        max_consecutive_failed_dag_runs=spec.max_consecutive_failed_dag_runs,
        has_task_concurrency_limits=any(
            (task.max_active_tis_per_dag, task.max_active_tis_per_dagrun) != (None, None) for task in spec.tasks
        ),
        next_dagrun_logical_date=row.next_interval_start,
        next_dagrun_data_interval_start=row.next_interval_start,
        next_dagrun_data_interval_end=row.next_interval_end,
        next_dagrun_run_after=row.next_run_after,
        schedule_error=row.schedule_error,
    )


class ImportFailure(BaseModel):
    import_error_id: int
    timestamp: datetime
    filename: str
    file_token: str
    stack_trace: str
    line: int | None = Field(description="Rayflow's own.")
    message: str = Field(description="Rayflow's own.")


class ImportFailures(BaseModel):
    import_errors: list[ImportFailure]
    total_entries: int


def list_import_errors(backend: Backend, wanted: Paging) -> ImportFailures:
    with backend.database.read() as connection:
        rows, total = dags.import_errors(connection, wanted.page)
    return ImportFailures(import_errors=[_failure(row) for row in rows], total_entries=total)


def get_import_error(backend: Backend, error_id: int) -> ImportFailure:
    with backend.database.read() as connection:
        rows, _ = dags.import_errors(connection, Page(), error_id)
    if not rows:
        raise NotFound(f"There is no import error {error_id}.")
    return _failure(rows[0])


def import_errors_of(backend: Backend, dag_id: str) -> list[ImportFailure]:
    """What is wrong with the file that a DAG comes from."""
    with backend.database.read() as connection:
        row = dags.get(connection, dag_id)
        return [_failure(each) for each in dags.import_errors_of(connection, row.origin, row.file)]


def _failure(row: Record) -> ImportFailure:
    return ImportFailure(
        import_error_id=row.id,
        timestamp=row.seen_at,
        filename=row.file,
        file_token=file_token(row.origin, row.file),
        stack_trace=row.traceback if row.message in row.traceback else f"{row.traceback}\n{row.message}".strip(),
        line=row.line,
        message=row.message,
    )

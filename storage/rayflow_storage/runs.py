"""Runs."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Select, bindparam, func, select, union_all, update

from rayflow.errors import NotFound
from rayflow.protocol.requests import FindRuns
from rayflow.protocol.work import RunInfo
from rayflow.rules.partitions import partition_of
from rayflow.states import FINISHED, DagRunState, DagRunType
from rayflow_storage.batch import Batch, put
from rayflow_storage.tables.runs import instance, run


@dataclass(kw_only=True)
class RunRow:
    key: int
    dag_id: str
    run_id: str
    version_id: int
    snapshot: str
    run_type: DagRunType
    state: DagRunState = DagRunState.QUEUED
    run_after: datetime
    logical_date: datetime | None = None
    data_interval_start: datetime | None = None
    data_interval_end: datetime | None = None
    queued_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None
    conf: str = "{}"
    clear_number: int = 0
    triggered_by: str | None = None
    requested_by_attempt: str | None = None
    ignores_pause: bool = False
    is_partial: bool = False
    backfill_id: int | None = None
    note: str | None = None
    error: str | None = None
    alerts: dict[str, float] = field(default_factory=dict)
    remade: dict[str, int] | None = None

    def info(self) -> RunInfo:
        return RunInfo(
            dag_id=self.dag_id,
            run_id=self.run_id,
            run_type=self.run_type,
            state=self.state,
            run_after=self.run_after,
            logical_date=self.logical_date,
            data_interval_start=self.data_interval_start,
            data_interval_end=self.data_interval_end,
            queued_at=self.queued_at,
            start_date=self.started_at,
            end_date=self.ended_at,
            conf=self.conf.encode(),
            clear_number=self.clear_number,
            triggered_by=self.triggered_by,
        )


_PUT = put(run)
RUNS = select(*(column for column in run.c if column.name != "partition"))


def save(batch: Batch, row: RunRow) -> None:
    batch.add(_PUT, vars(row) | {"partition": partition_of(row.dag_id)})


def fetch(connection: Connection, query: Select[Any], **parameters: object) -> Iterator[RunRow]:
    """Run a query that starts from `RUNS`."""
    for row in connection.execute(query, parameters).mappings().all():
        found = RunRow(**row)
        found.run_type, found.state = DagRunType(found.run_type), DagRunState(found.state)
        yield found


_OF_DAG = RUNS.where(run.c.dag_id == bindparam("dag_id"))
_BY_ID = _OF_DAG.where(run.c.run_id == bindparam("run_id"))
_BY_DATE = _OF_DAG.where(run.c.logical_date == bindparam("logical_date"))


def get(connection: Connection, dag_id: str, run_id: str) -> RunRow:
    for found in fetch(connection, _BY_ID, dag_id=dag_id, run_id=run_id):
        return found
    raise NotFound(f"DAG {dag_id!r} has no run {run_id!r}.")


def in_the_way(connection: Connection, dag_id: str, run_id: str, logical_date: datetime | None) -> RunRow | None:
    """A run that has this id or this logical date."""
    # Two queries, because with an OR SQLite reads all runs of the DAG.
    found = next(fetch(connection, _BY_ID, dag_id=dag_id, run_id=run_id), None)
    if found is None and logical_date is not None:
        found = next(fetch(connection, _BY_DATE, dag_id=dag_id, logical_date=logical_date), None)
    return found


_AMONG = select(run.c.dag_id).where(run.c.dag_id.in_(bindparam("dag_ids", expanding=True)))
_WITH_EITHER = union_all(
    _AMONG.where(run.c.run_id == bindparam("run_id")), _AMONG.where(run.c.logical_date == bindparam("logical_date"))
)


def having(connection: Connection, dag_ids: Collection[str], run_id: str, logical_date: datetime) -> set[str]:
    """Those of these DAGs that have a run with this id or this logical date."""
    wanted = {"dag_ids": list(dag_ids), "run_id": run_id, "logical_date": logical_date}
    return set(connection.scalars(_WITH_EITHER, wanted))


def unfinished(connection: Connection, partitions: Collection[int]) -> Iterator[RunRow]:
    return fetch(connection, RUNS.where(run.c.ended_at.is_(None), run.c.partition.in_(partitions)).order_by(run.c.key))


def give_up(connection: Connection, key: int, cause: str, now: datetime) -> None:
    """Fail an unfinished run without loading it."""
    failed = {"state": DagRunState.FAILED, "ended_at": now, "error": cause}
    connection.execute(update(run).where(run.c.key == key, run.c.ended_at.is_(None)).values(failed))
    is_unfinished = instance.c.state.is_(None) | instance.c.state.not_in(FINISHED)
    connection.execute(update(instance).where(instance.c.run_key == key, is_unfinished).values(failed))


def highest_key(connection: Connection) -> int:
    return connection.scalar(select(func.max(run.c.key))) or 0


def previous(connection: Connection, of: RunRow, *, scheduled_only: bool) -> RunRow | None:
    """The run whose logical date comes last before this one's."""
    if of.logical_date is None:
        return None
    query = _OF_DAG.where(run.c.logical_date < of.logical_date).order_by(run.c.logical_date.desc()).limit(1)
    if scheduled_only:
        query = query.where(run.c.run_type != DagRunType.MANUAL)
    return next(fetch(connection, query, dag_id=of.dag_id), None)


def latest_ended(connection: Connection, dag_id: str, count: int, state: DagRunState | None = None) -> list[RunRow]:
    query = _OF_DAG.where(run.c.state == state if state else run.c.ended_at.is_not(None))
    return list(fetch(connection, query.order_by(run.c.run_after.desc()).limit(count), dag_id=dag_id))


def durations(connection: Connection, dag_id: str, count: int) -> list[timedelta]:
    """How long the latest successful runs took."""
    rows = latest_ended(connection, dag_id, count, DagRunState.SUCCESS)
    return [row.ended_at - row.started_at for row in rows if row.started_at and row.ended_at]


def find(connection: Connection, wanted: FindRuns) -> Iterator[RunRow]:
    query = _OF_DAG.order_by(run.c.logical_date.desc().nulls_last(), run.c.key.desc()).limit(wanted.limit)
    if wanted.run_ids is not None:
        query = query.where(run.c.run_id.in_(wanted.run_ids))
    if wanted.logical_dates is not None:
        query = query.where(run.c.logical_date.in_(wanted.logical_dates))
    if wanted.before is not None:
        query = query.where(run.c.logical_date < wanted.before)
    if wanted.state is not None:
        query = query.where(run.c.state == wanted.state)
    return fetch(connection, query, dag_id=wanted.dag_id)

"""Runs, each with what it needs of its version."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import Connection, bindparam, select

from rayflow.errors import NotFound
from rayflow_storage.listings.paging import Listing, Page, Record, between, equal, fetch
from rayflow_storage.tables.dags import dag, version
from rayflow_storage.tables.runs import run

_RUNS = select(
    run, version.c.spec_digest, version.c.number.label("version_number"), version.c.created_at.label("version_time")
).join_from(run, version, run.c.version_id == version.c.id)
_ONE = _RUNS.where(run.c.dag_id == bindparam("dag_id"), run.c.run_id == bindparam("run_id"))
_ORDERS = {
    **{name: run.c[name] for name in ("dag_id", "run_id", "state", "logical_date", "run_after")},
    "id": run.c.key,
    "start_date": run.c.started_at,
    "end_date": run.c.ended_at,
}

Span = tuple[datetime | None, datetime | None]


def get(connection: Connection, dag_id: str, run_id: str) -> Record:
    if row := connection.execute(_ONE, {"dag_id": dag_id, "run_id": run_id}).first():
        return row
    raise NotFound(f"DAG {dag_id!r} has no run {run_id!r}.")


def page_of(
    connection: Connection,
    page: Page,
    *,
    dag_id: str | None,
    states: Collection[str],
    run_types: Collection[str],
    logical_date: Span,
    run_after: Span,
) -> Listing:
    query = _RUNS.where(
        *equal((run.c.dag_id, dag_id)),
        *between(run.c.logical_date, *logical_date),
        *between(run.c.run_after, *run_after),
    )
    if states:
        query = query.where(run.c.state.in_(states))
    if run_types:
        query = query.where(run.c.run_type.in_(run_types))
    return fetch(connection, query, page, _ORDERS, [run.c.key])


def latest(connection: Connection, dag_ids: Collection[str]) -> list[Record]:
    """The latest run of each DAG that has one."""
    own = run.alias()
    last = select(own.c.key).where(own.c.dag_id == dag.c.dag_id).order_by(own.c.run_after.desc()).limit(1)
    keys = select(last.scalar_subquery()).select_from(dag).where(dag.c.dag_id.in_(dag_ids))
    return list(connection.execute(_RUNS.where(run.c.key.in_(keys))))

"""Backfills and how far they have come."""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, func, select

from rayflow.errors import NotFound
from rayflow_storage.listings.paging import Listing, Page, Record, equal, fetch
from rayflow_storage.tables.backfills import backfill, date
from rayflow_storage.tables.dags import dag
from rayflow_storage.tables.runs import run
from rayflow_storage.teams import Sight

_BACKFILLS = select(backfill, dag.c.display_name).join_from(backfill, dag, dag.c.dag_id == backfill.c.dag_id)


def get(connection: Connection, backfill_id: int, seen: Sight) -> Record:
    if row := connection.execute(_BACKFILLS.where(backfill.c.id == backfill_id, *seen.of_team(dag.c.team))).first():
        return row
    raise NotFound(f"There is no backfill {backfill_id}.")


def page_of(connection: Connection, page: Page, seen: Sight, dag_id: str | None, state: str | None) -> Listing:
    query = _BACKFILLS.where(*equal((backfill.c.dag_id, dag_id), (backfill.c.state, state)), *seen.of_team(dag.c.team))
    orders = dict(backfill.c["id", "from_date", "created_at"].items())
    return fetch(connection, query, page, orders, [backfill.c.id])


def progress(connection: Connection, backfill_id: int) -> Sequence[Record]:
    """State and number of the runs that it has created or done again."""
    query = select(run.c.state, func.count()).join_from(date, run, run.c.key == date.c.run_key)
    query = query.where(date.c.backfill_id == backfill_id, date.c.step.in_(["create", "redo"]))
    return connection.execute(query.group_by(run.c.state)).all()


def date_page(connection: Connection, page: Page, backfill_id: int, states: Collection[str]) -> Listing:
    query = select(date, run.c.run_id, run.c.state).outerjoin_from(date, run, run.c.key == date.c.run_key)
    query = query.where(date.c.backfill_id == backfill_id, *([run.c.state.in_(states)] if states else []))
    return fetch(connection, query, page, {"logical_date": date.c.data_interval_start}, [date.c.position])

"""The audit log."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, bindparam, delete, func, insert, select

from rayflow_storage.database import Database
from rayflow_storage.listings.paging import Listing, Page, between, equal, fetch, matches
from rayflow_storage.tables.audit import entry
from rayflow_storage.tables.dags import dag
from rayflow_storage.teams import Sight


@dataclass
class Entry:
    user_name: str
    event: str
    details: dict[str, Any] = field(default_factory=dict)
    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    map_index: int | None = None
    last_team: str | None = None  # For a DAG that is gone by the time that this is written.
    at: datetime = field(default_factory=lambda: datetime.now(UTC))


_AT_ONCE = 2000  # On SQLite, the shards wait for each of these commits.
_TEAM = select(dag.c.team).where(dag.c.dag_id == bindparam("of_dag")).scalar_subquery()
_ADD = insert(entry).values(team=func.coalesce(_TEAM, bindparam("last_team")))


def add(connection: Connection, entries: Sequence[Entry]) -> None:
    if entries:
        connection.execute(_ADD, [vars(each) | {"of_dag": each.dag_id} for each in entries])


def prune(database: Database, before: datetime, dry_run: bool = False) -> int:
    """Remove old entries, except those that tell who removed some. Returns how many."""
    old = entry.c.at < before, entry.c.event != "clean_database"
    if dry_run:
        with database.read() as connection:
            return connection.execute(select(func.count()).where(*old)).scalar_one()
    some, total = delete(entry).where(entry.c.id.in_(select(entry.c.id).where(*old).limit(_AT_ONCE))), 0
    while True:
        with database.write() as connection:
            total += (removed := connection.execute(some).rowcount)
        if removed < _AT_ONCE:
            return total


def page_of(
    connection: Connection,
    page: Page,
    seen: Sight,
    *,
    only_dags: bool,
    exactly: Mapping[str, object],
    patterns: Mapping[str, str | None] = {},
    events: Collection[str] = (),
    other_than: Collection[str] = (),
    after: datetime | None = None,
    before: datetime | None = None,
) -> Listing:
    """`exactly` and `patterns` are by column."""
    query = select(entry).where(
        *seen.of_team(entry.c.team),
        *seen.of_dag(entry.c.dag_id),
        *equal(*((entry.c[name], value) for name, value in exactly.items())),
        *(condition for name, pattern in patterns.items() for condition in matches(entry.c[name], pattern)),
        *between(entry.c.at, after, before),
    )
    if only_dags:
        query = query.where(entry.c.dag_id.is_not(None))
    if events:
        query = query.where(entry.c.event.in_(events))
    if other_than:
        query = query.where(entry.c.event.not_in(other_than))
    orders = {"id": entry.c.id, "event_log_id": entry.c.id, "when": entry.c.at, "dag_id": entry.c.dag_id}
    return fetch(connection, query, page, orders, [entry.c.id], is_huge=True)

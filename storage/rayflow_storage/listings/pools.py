"""Pools as people manage them."""

import json
from collections.abc import Iterator, Mapping

from sqlalchemy import Connection, delete, select, update

from rayflow.errors import Conflict, NotFound
from rayflow_storage.dags import get_spec
from rayflow_storage.database import upsert
from rayflow_storage.listings.paging import Listing, Page, Record, fetch, matches
from rayflow_storage.tables.dags import dag, spec, version
from rayflow_storage.tables.engine import pool
from rayflow_storage.teams import Sight


def find(connection: Connection, name: str, seen: Sight) -> Record | None:
    return connection.execute(select(pool).where(pool.c.name == name, *seen.of_team(pool.c.team))).first()


def get(connection: Connection, name: str, seen: Sight) -> Record:
    if row := find(connection, name, seen):
        return row
    raise NotFound(f"There is no pool {name!r}.")


def page_of(connection: Connection, page: Page, seen: Sight, pattern: str | None) -> Listing:
    query = select(pool).where(*matches(pool.c.name, pattern), *seen.of_team(pool.c.team))
    return fetch(connection, query, page, {"name": pool.c.name, "slots": pool.c.slots}, [pool.c.name])


def outside_users(connection: Connection, name: str, team: str) -> Iterator[Record]:
    """The `dag_id` and `team` of each current DAG that uses a pool and is not of this team."""
    query = (
        select(dag.c.dag_id, dag.c.team, spec.c.digest)
        .join_from(dag, version, version.c.id == dag.c.version_id)
        .join(spec, spec.c.digest == version.c.spec_digest)
        .where(~dag.c.is_stale, dag.c.team.is_distinct_from(team))
        .where(spec.c.json.contains(json.dumps(name, ensure_ascii=False) + ":", autoescape=True))
    )
    rows = connection.execute(query.order_by(dag.c.dag_id)).all()
    return (row for row in rows if any(name in task.pools for task in get_spec(connection, row.digest).tasks))


def add(connection: Connection, row: Mapping[str, object]) -> None:
    if not connection.scalar(upsert(connection, pool).values(row).on_conflict_do_nothing().returning(pool.c.name)):
        raise Conflict(f"There is a pool {row['name']!r} already.")


def change(connection: Connection, name: str, values: Mapping[str, object]) -> None:
    if values:
        connection.execute(update(pool).where(pool.c.name == name).values(values))


def remove(connection: Connection, name: str) -> None:
    connection.execute(delete(pool).where(pool.c.name == name))

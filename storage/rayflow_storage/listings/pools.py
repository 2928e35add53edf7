"""Pools as people manage them, and what uses their slots."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, delete, func, select, update

from rayflow.errors import Conflict, NotFound
from rayflow.states import TaskInstanceState as State
from rayflow_storage.database import upsert
from rayflow_storage.listings.paging import Listing, Page, Record, fetch, matches
from rayflow_storage.tables.dags import version
from rayflow_storage.tables.engine import pool
from rayflow_storage.tables.runs import instance, run


def get(connection: Connection, name: str) -> Record:
    if row := connection.execute(select(pool).where(pool.c.name == name)).first():
        return row
    raise NotFound(f"There is no pool {name!r}.")


def page_of(connection: Connection, page: Page, pattern: str | None) -> Listing:
    query = select(pool).where(*matches(pool.c.name, pattern))
    return fetch(connection, query, page, {"name": pool.c.name, "slots": pool.c.slots}, [pool.c.name])


def add(connection: Connection, row: Mapping[str, object]) -> None:
    if not connection.scalar(upsert(connection, pool).values(row).on_conflict_do_nothing().returning(pool.c.name)):
        raise Conflict(f"There is a pool {row['name']!r} already.")


def change(connection: Connection, name: str, values: Mapping[str, object]) -> None:
    get(connection, name)
    if values:
        connection.execute(update(pool).where(pool.c.name == name).values(values))


def remove(connection: Connection, name: str) -> None:
    get(connection, name)
    connection.execute(delete(pool).where(pool.c.name == name))


def demand(connection: Connection) -> Sequence[Record]:
    """Spec digest, task id, state and number of the instances that hold slots or wait for them."""
    group = (version.c.spec_digest, instance.c.task_id, instance.c.state)
    query = (
        select(*group, func.count())
        .join_from(run, version, version.c.id == run.c.version_id)
        .join(instance, instance.c.run_key == run.c.key)
        .where(run.c.ended_at.is_(None), instance.c.state.in_([State.SCHEDULED, State.RUNNING, State.DEFERRED]))
    )
    return connection.execute(query.group_by(*group)).all()

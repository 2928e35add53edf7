"""Task instances, and what belongs to one."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from sqlalchemy import Column, ColumnElement, Connection, Table, and_, bindparam, func, select

from rayflow_storage.listings.paging import Listing, Page, Record, equal, fetch
from rayflow_storage.tables.runs import approval, instance, job, log_chunk, run, xcom

Counts = dict[str, dict[str | None, int]]  # Instances by task id and state.


class InstanceKey(NamedTuple):
    run_key: int
    task_id: str
    map_index: int

    def names(self, table: Table) -> list[ColumnElement[bool]]:
        return [table.c[name] == value for name, value in self._asdict().items()]


_COLUMNS: list[Column[object]] = [column for column in instance.c if column.name != "memo"]
_ORDERS = {
    **{name: instance.c[name] for name in ("task_id", "map_index", "state", "try_number")},
    "start_date": instance.c.started_at,
    "end_date": instance.c.ended_at,
}


def page_of(
    connection: Connection,
    run_key: int,
    page: Page,
    task_id: str | None = None,
    map_indexes: Collection[int] = (),
    states: Collection[str | None] = (),
) -> Listing:
    query = select(*_COLUMNS).where(instance.c.run_key == run_key, *equal((instance.c.task_id, task_id)))
    if map_indexes:
        query = query.where(instance.c.map_index.in_(map_indexes))
    if states:
        query = query.where(func.coalesce(instance.c.state, "").in_([state or "" for state in states]))
    return fetch(connection, query, page, _ORDERS, [instance.c.task_id, instance.c.map_index])


def get(connection: Connection, key: InstanceKey) -> Record | None:
    return connection.execute(select(*_COLUMNS).where(*key.names(instance))).first()


_COUNTS = (
    select(instance.c.task_id, instance.c.state, func.count())
    .where(instance.c.run_key == bindparam("run_key"))
    .group_by(instance.c.task_id, instance.c.state)
)


def counts(connection: Connection, run_key: int) -> Counts:
    found: Counts = defaultdict(dict)
    for task_id, state, count in connection.execute(_COUNTS, {"run_key": run_key}):
        found[task_id][state] = count
    return dict(found)


# One statement, so that it cannot see the run's end without the callbacks that came with it.
_SETTLED = select(run.c.ended_at.is_not(None) & ~select(job.c.key).where(job.c.run_key == run.c.key).exists()).where(
    run.c.key == bindparam("run_key")
)


def is_settled(connection: Connection, run_key: int) -> bool:
    """Whether the run has ended and all of its callbacks have run."""
    return bool(connection.execute(_SETTLED, {"run_key": run_key}).scalar_one())


def xcoms_of_run(connection: Connection, run_key: int) -> Iterator[Record]:
    return iter(connection.execute(select(xcom).where(xcom.c.run_key == run_key)))


def xcom_page(
    connection: Connection, run_key: int, task_id: str, page: Page, key: str | None, map_index: int | None
) -> Listing:
    query = select(*xcom.c["task_id", "map_index", "key", "pushed_at"]).where(
        xcom.c.run_key == run_key, xcom.c.task_id == task_id, *equal((xcom.c.key, key), (xcom.c.map_index, map_index))
    )
    orders = {"key": xcom.c.key, "map_index": xcom.c.map_index, "timestamp": xcom.c.pushed_at}
    return fetch(connection, query, page, orders, [xcom.c.map_index, xcom.c.key])


def get_xcom(connection: Connection, of: InstanceKey, key: str) -> Record | None:
    return connection.execute(select(xcom).where(*of.names(xcom), xcom.c.key == key)).first()


def log_pieces(connection: Connection, of: InstanceKey, try_number: int) -> int:
    query = select(func.count()).where(*of.names(log_chunk), log_chunk.c.try_number == try_number)
    return connection.execute(query).scalar_one()


def approval_page(
    connection: Connection,
    page: Page,
    dag_id: str | None = None,
    run_id: str | None = None,
    task_id: str | None = None,
    map_index: int | None = None,
    answered: bool | None = None,
) -> Listing:
    """Questions for people, each with the columns of its instance and the ids of its run."""
    filters = equal(
        (run.c.dag_id, dag_id),
        (run.c.run_id, run_id),
        (approval.c.task_id, task_id),
        (approval.c.map_index, map_index),
        (approval.c.answer.is_not(None), answered),
    )
    query = (
        select(*_COLUMNS, *approval.c["question", "asked_at", "answer"], run.c.dag_id, run.c.run_id)
        .join_from(approval, run, run.c.key == approval.c.run_key)
        .join(instance, and_(*(instance.c[name] == approval.c[name] for name in InstanceKey._fields)))
        .where(*filters)
    )
    return fetch(connection, query, page, {"created_at": approval.c.asked_at}, list(approval.primary_key))

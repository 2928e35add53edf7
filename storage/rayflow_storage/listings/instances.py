"""Task instances, and what belongs to one."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, Table, and_, bindparam, case, func, select, tuple_

from rayflow.states import FINISHED
from rayflow_storage.listings.paging import (
    Bounds,
    Listing,
    Page,
    Record,
    among,
    count,
    equal,
    fetch,
    matches,
    ordering,
    seconds,
    within,
)
from rayflow_storage.tables.runs import approval, earlier_try, instance, instance_note, job, log_chunk, run, xcom

Counts = dict[str, dict[str | None, int]]  # Instances by task id and state.
_Query = Select[*tuple[Any, ...]]


class InstanceKey(NamedTuple):
    run_key: int
    task_id: str
    map_index: int

    def names(self, table: Table) -> list[ColumnElement[bool]]:
        return [table.c[name] == value for name, value in self._asdict().items()]


def naming(
    table: Table, run_key: int, columns: Sequence[str], keys: Collection[tuple[Any, ...]]
) -> list[ColumnElement[bool]]:
    """The conditions for a run's rows with these values. SQLite uses the index only for those on single columns."""
    singly = (table.c[name].in_({key[at] for key in keys}) for at, name in enumerate(columns))
    return [table.c.run_key == run_key, *singly, tuple_(*(table.c[name] for name in columns)).in_(keys)]


def _same_instance(table: Table) -> ColumnElement[bool]:
    return and_(*(instance.c[name] == table.c[name] for name in InstanceKey._fields))


_COLUMNS: list[ColumnElement[Any]] = [
    *(column for column in instance.c if column.name != "memo"),
    select(instance_note.c.note).where(_same_instance(instance_note)).scalar_subquery().label("note"),
]
_TIMES: dict[str, ColumnElement[Any]] = {
    "start_date": instance.c.started_at,
    "end_date": instance.c.ended_at,
    "updated_at": func.coalesce(*instance.c["ended_at", "started_at", "scheduled_at"]),
    "duration": seconds(instance),
}
_ORDERS = {
    **dict(instance.c["task_id", "map_index", "state", "try_number"].items()),
    **_TIMES,
    "id": instance.c.run_key,
}
_RUN_ORDERS = dict(run.c["logical_date", "run_after"].items())
_LATEST_FIRST = {f"-{name}": _TIMES[name] for name in ("start_date", "end_date", "updated_at")}
_RUNS_PER_ROW = 1, 16
_IDENTITY = list(instance.primary_key)


@dataclass(frozen=True, kw_only=True)
class Criteria:
    task_ids: Collection[str] | None = None
    map_indexes: Collection[int] = ()
    try_numbers: Collection[int] = ()
    states: Collection[str | None] = ()
    bounds: Bounds = field(default_factory=dict)

    def conditions(self) -> list[ColumnElement[bool]]:
        found = among((instance.c.map_index, self.map_indexes), (instance.c.try_number, self.try_numbers))
        if self.task_ids is not None:
            found.append(instance.c.task_id.in_(self.task_ids))
        if self.states:
            listed = instance.c.state.in_([state for state in self.states if state])
            found.append(listed | instance.c.state.is_(None) if None in self.states else listed)
        return found + within(_TIMES | _RUN_ORDERS, self.bounds)


def latest_tries(
    connection: Connection, run_key: int, keys: Collection[tuple[str, int]]
) -> dict[tuple[str, int], Record]:
    """The number, start and end of each, by task id and map index."""
    query = select(*instance.c["task_id", "map_index", "try_number", "started_at", "ended_at"])
    rows = connection.execute(query.where(*naming(instance, run_key, ("task_id", "map_index"), keys)))
    return {(row.task_id, row.map_index): row for row in rows}


def page_of(
    connection: Connection, run_key: int, page: Page, task_id: str | None = None, states: Collection[str | None] = ()
) -> Listing:
    wanted = Criteria(task_ids=None if task_id is None else [task_id], states=states)
    return search(connection, page, wanted, [run.c.key == run_key], is_huge=False)


def search(
    connection: Connection, page: Page, wanted: Criteria, of_runs: Sequence[ColumnElement[bool]], *, is_huge: bool
) -> Listing:
    conditions = [*wanted.conditions(), *of_runs]
    if wanted.states and FINISHED.isdisjoint(wanted.states) and None not in wanted.states:
        # Only unfinished runs have such instances, and those runs have an index.
        live = run.alias()
        conditions.append(instance.c.run_key.in_(select(live.c.key).where(live.c.ended_at.is_(None))))
    keys: _Query = select(*_IDENTITY).where(*conditions)
    whole: _Query = select(*_COLUMNS)
    by_run = any(name.removeprefix("-") in _RUN_ORDERS for name in page.order_by)
    if of_runs or wanted.bounds or by_run:
        keys, whole = _with_run(keys), _with_run(whole)
    only = page.order_by[0] if len(page.order_by) == 1 else None
    if is_huge and only and (by_run or only in _LATEST_FIRST):
        if (total := count(connection, keys, page.horizon)) <= page.offset:
            return [], total
        every = _with_run(select(*_COLUMNS)).where(*conditions).limit(page.limit).offset(page.offset)
        for query in (_from_first_runs if by_run else _from_latest_runs)(connection, every, page, of_runs):
            if len(rows := connection.execute(query).all()) == min(page.limit, total - page.offset):
                break
        return rows, total
    return fetch(connection, keys, page, _ORDERS | _RUN_ORDERS, _IDENTITY, is_huge=is_huge, whole=whole)


def _with_run(query: _Query) -> _Query:
    return query.join_from(instance, run, run.c.key == instance.c.run_key)


# Instances have no index but their key. Each of the next two gives queries over more and more runs, and last over all.
# The first of them that fills the page has the same rows as the last.


def _from_first_runs(
    connection: Connection, every: _Query, page: Page, of_runs: Sequence[ColumnElement[bool]]
) -> Iterator[_Query]:
    """In an order of runs, a run's instances stay together."""
    every = every.order_by(*ordering(page, _RUN_ORDERS, _IDENTITY))
    runs = select(run.c.key).where(*of_runs).order_by(*ordering(page, _RUN_ORDERS, [run.c.key])).correlate(None)
    for runs_per_row in _RUNS_PER_ROW:
        yield every.where(instance.c.run_key.in_(runs.limit((page.offset + page.limit) * runs_per_row)))
    yield every


def _from_latest_runs(
    connection: Connection, every: _Query, page: Page, of_runs: Sequence[ColumnElement[bool]]
) -> Iterator[_Query]:
    """Nothing happens after its run's end, so all that happened since a time is in the runs that had not ended by then.

    An instance that its run ended without counts as being of that end, or any old run could hold the first.
    """
    own, ended = _LATEST_FIRST[page.order_by[0]], run.c.ended_at
    time = case((own > ended, ended), else_=func.coalesce(own, ended))  # It may have been marked since.
    every = every.order_by(time.desc().nulls_first(), *(each.desc() for each in _IDENTITY))
    ends = select(ended).where(ended.is_not(None), *of_runs).order_by(ended.desc())
    late = run.alias()
    for runs_per_row in _RUNS_PER_ROW:
        since = connection.scalar(ends.offset((page.offset + page.limit) * runs_per_row).limit(1))
        if since is None:
            break
        keys = select(late.c.key).where(late.c.ended_at >= since)
        keys_of_runs = keys.union_all(select(late.c.key).where(late.c.ended_at.is_(None)))
        yield every.where(instance.c.run_key.in_(keys_of_runs), (time >= since) | time.is_(None))
    yield every


def get(connection: Connection, key: InstanceKey) -> Record | None:
    return connection.execute(select(*_COLUMNS).where(*key.names(instance))).first()


def get_many(connection: Connection, keys: Collection[InstanceKey]) -> dict[InstanceKey, Record]:
    """Those that exist, and perhaps more."""
    run_keys, task_ids, indexes = (set(each) for each in zip(*keys, strict=True)) if keys else ((), (), ())
    query = select(*_COLUMNS).where(
        instance.c.run_key.in_(run_keys), instance.c.task_id.in_(task_ids), instance.c.map_index.in_(indexes)
    )
    return {InstanceKey(row.run_key, row.task_id, row.map_index): row for row in connection.execute(query)}


def named(connection: Connection, run_key: int, task_ids: Collection[str], map_index: int | None) -> Sequence[Record]:
    """The `task_id` and `map_index` of these tasks' instances: all, or those with one index."""
    query = select(*instance.c["task_id", "map_index"]).where(
        instance.c.run_key == run_key, instance.c.task_id.in_(task_ids), *equal((instance.c.map_index, map_index))
    )
    return connection.execute(query.order_by(*_IDENTITY)).all()


def earlier_tries(connection: Connection, of: InstanceKey) -> Sequence[Record]:
    query = select(earlier_try).where(*of.names(earlier_try))
    return connection.execute(query.order_by(earlier_try.c.try_number)).all()


_COUNTS = (
    select(instance.c.task_id, instance.c.state, func.count())
    .where(instance.c.run_key == bindparam("run_key"))
    .group_by(instance.c.task_id, instance.c.state)
)


def counts(connection: Connection, run_key: int) -> Counts:
    found: Counts = defaultdict(dict)
    for task_id, state, number in connection.execute(_COUNTS, {"run_key": run_key}):
        found[task_id][state] = number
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
    connection: Connection,
    run_key: int,
    task_id: str | None,
    page: Page,
    key: str | None,
    map_index: int | None,
    key_pattern: str | None = None,
) -> Listing:
    query = select(*xcom.c["task_id", "map_index", "key", "pushed_at"]).where(
        xcom.c.run_key == run_key,
        *equal((xcom.c.task_id, task_id), (xcom.c.key, key), (xcom.c.map_index, map_index)),
        *matches(xcom.c.key, key_pattern),
    )
    orders = {"key": xcom.c.key, "map_index": xcom.c.map_index, "timestamp": xcom.c.pushed_at}
    return fetch(connection, query, page, orders, list(xcom.c["task_id", "map_index", "key"]))


def xcoms_beginning(connection: Connection, of: InstanceKey, prefix: str) -> Sequence[Record]:
    query = select(xcom).where(*of.names(xcom), func.substr(xcom.c.key, 1, len(prefix)) == prefix)
    return connection.execute(query.order_by(xcom.c.key)).all()


def get_xcom(connection: Connection, of: InstanceKey, key: str) -> Record | None:
    return connection.execute(select(xcom).where(*of.names(xcom), xcom.c.key == key)).first()


def log_pieces(connection: Connection, of: InstanceKey, try_number: int) -> int:
    query = select(func.count()).where(*of.names(log_chunk), log_chunk.c.try_number == try_number)
    return connection.execute(query).scalar_one()


def approval_page(
    connection: Connection,
    page: Page,
    wanted: Criteria,
    of_runs: Sequence[ColumnElement[bool]],
    answered: bool | None = None,
) -> Listing:
    """Questions for people, each with the columns of its instance."""
    # Not a join, which SQLite would begin by reading every task instance.
    fits = select(instance.c.state).where(_same_instance(approval), *wanted.conditions()).exists()
    identity = list(approval.primary_key)
    keys = select(*identity).join_from(approval, run, run.c.key == approval.c.run_key)
    keys = keys.where(fits, *of_runs, *equal((approval.c.answer.is_not(None), answered)))
    whole = select(*_COLUMNS, *approval.c["question", "asked_at", "answer"])
    whole = whole.join_from(approval, instance, _same_instance(approval))
    return fetch(connection, keys, page, {"created_at": approval.c.asked_at}, identity, is_huge=True, whole=whole)

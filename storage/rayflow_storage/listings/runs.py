"""Runs, each with what it needs of its DAG and version."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from rayflow.errors import NotFound
from rayflow.states import RUN_ENDED
from rayflow_storage.listings.paging import (
    Bounds,
    Listing,
    Page,
    Record,
    among,
    between,
    equal,
    fetch,
    matches,
    seconds,
    widen,
    within,
)
from rayflow_storage.tables.dags import dag, version
from rayflow_storage.tables.runs import run
from rayflow_storage.teams import Sight

_RUNS = (
    select(
        run,
        version.c.spec_digest,
        version.c.number.label("version_number"),
        version.c.created_at.label("version_time"),
        dag.c.display_name,
    )
    .join_from(run, version, run.c.version_id == version.c.id)
    .join(dag, dag.c.dag_id == run.c.dag_id)
)
_ONE = _RUNS.where(run.c.dag_id == bindparam("dag_id"), run.c.run_id == bindparam("run_id"))
_TIMES: dict[str, ColumnElement[Any]] = {
    "logical_date": run.c.logical_date,
    "run_after": run.c.run_after,
    "start_date": run.c.started_at,
    "end_date": run.c.ended_at,
    "updated_at": func.coalesce(*run.c["ended_at", "started_at", "queued_at"]),
    "duration": seconds(run),
}
_ORDERS = {"id": run.c.key, **dict(run.c["dag_id", "run_id", "state"].items()), **_TIMES}


@dataclass(frozen=True, kw_only=True)
class Criteria:
    dag_ids: Collection[str] = ()
    run_ids: Collection[str] = ()
    dag_id_pattern: str | None = None
    run_id_pattern: str | None = None
    user_pattern: str | None = None
    states: Collection[str] = ()
    run_types: Collection[str] = ()
    versions: Collection[int] = ()
    backfill_id: int | None = None
    bounds: Bounds = field(default_factory=dict)

    def conditions(self, seen: Sight) -> list[ColumnElement[bool]]:
        found = [
            *among((run.c.dag_id, self.dag_ids), (run.c.run_id, self.run_ids)),
            *among((run.c.state, self.states), (run.c.run_type, self.run_types)),
            *equal((run.c.backfill_id, self.backfill_id)),
            *matches(run.c.dag_id, self.dag_id_pattern),
            *matches(run.c.run_id, self.run_id_pattern),
            *matches(run.c.triggered_by, self.user_pattern),
            *within(_TIMES, self.bounds),
            *seen.of_dag(run.c.dag_id),
        ]
        if self.states and RUN_ENDED.isdisjoint(self.states):
            found.append(run.c.ended_at.is_(None))  # It follows, and has an index.
        if self.versions:
            number = select(version.c.number).where(version.c.id == run.c.version_id).scalar_subquery()
            found.append(number.in_(self.versions))
        return found


def get(connection: Connection, dag_id: str, run_id: str) -> Record:
    if row := connection.execute(_ONE, {"dag_id": dag_id, "run_id": run_id}).first():
        return row
    raise NotFound(f"DAG {dag_id!r} has no run {run_id!r}.")


def by_key(connection: Connection, keys: Collection[int]) -> dict[int, Record]:
    return {row.key: row for row in connection.execute(_RUNS.where(run.c.key.in_(keys)))}


def page_of(connection: Connection, page: Page, seen: Sight, wanted: Criteria) -> Listing:
    keys = select(run.c.key).where(*wanted.conditions(seen))
    return widen(connection, fetch(connection, keys, page, _ORDERS, [run.c.key], is_huge=True), _RUNS, run.c.key)


def in_span(connection: Connection, dag_id: str, start: datetime | None, end: datetime | None) -> Sequence[Record]:
    """A DAG's runs by logical date, both ends included. Only a span with no ends has the runs with no date."""
    query = select(*run.c["run_id", "logical_date", "state", "is_partial"], version.c.spec_digest)
    query = query.join_from(run, version, run.c.version_id == version.c.id)
    query = query.where(run.c.dag_id == dag_id, *between(run.c.logical_date, start, end))
    return connection.execute(query.order_by(run.c.logical_date, run.c.key)).all()


def count_states(connection: Connection, dag_ids: Collection[str]) -> Sequence[Record]:
    """DAG id, state and number."""
    group = run.c["dag_id", "state"]
    return connection.execute(select(*group, func.count()).where(run.c.dag_id.in_(dag_ids)).group_by(*group)).all()


def count_unfinished(connection: Connection, seen: Sight) -> dict[str, int]:
    """By state."""
    query = select(run.c.state, func.count()).where(run.c.ended_at.is_(None), *seen.of_dag(run.c.dag_id))
    return dict(connection.execute(query.group_by(run.c.state)).all())

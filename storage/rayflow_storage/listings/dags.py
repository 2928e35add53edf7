"""DAGs, their versions and tags, and import errors."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Text, bindparam, cast, func, or_, select

from rayflow.errors import NotFound
from rayflow_storage.listings.paging import Listing, Page, Record, among, equal, fetch, matches, widen
from rayflow_storage.tables.assets import link
from rayflow_storage.tables.dags import dag, import_error, parsed_file, tag, version
from rayflow_storage.tables.runs import run
from rayflow_storage.teams import Sight

_DAGS = (
    select(
        dag,
        *version.c["spec_digest", "origin", "file"],
        version.c.number.label("version_number"),
        version.c.created_at.label("version_time"),
        parsed_file.c.parsed_at.label("file_parsed_at"),
        parsed_file.c.parse_seconds,
    )
    .join_from(dag, version, dag.c.version_id == version.c.id)
    .outerjoin(parsed_file, (parsed_file.c.origin == version.c.origin) & (parsed_file.c.file == version.c.file))
)
_ONE = _DAGS.where(dag.c.dag_id == bindparam("dag_id"))
_LAST_RUN = select(run).where(run.c.dag_id == dag.c.dag_id).order_by(run.c.run_after.desc()).limit(1)
_ORDERS: dict[str, ColumnElement[Any]] = {
    "dag_id": dag.c.dag_id,
    "dag_display_name": dag.c.display_name,
    "next_dagrun": dag.c.next_run_after,
    "last_run_start_date": _LAST_RUN.with_only_columns(run.c.started_at).scalar_subquery(),
    "last_run_state": _LAST_RUN.with_only_columns(run.c.state).scalar_subquery(),
}


@dataclass(frozen=True, kw_only=True)
class Criteria:
    pattern: str | None = None
    display_name_pattern: str | None = None
    dag_ids: Collection[str] = ()
    tags: Collection[str] = ()
    all_tags: bool = False
    owners: Collection[str] = ()
    teams: Collection[str] = ()
    paused: bool | None = None
    stale: bool | None = None
    has_import_errors: bool | None = None
    has_asset_schedule: bool | None = None
    last_run_state: str | None = None

    def conditions(self) -> list[ColumnElement[bool]]:
        found = [
            *equal((dag.c.is_paused, self.paused), (dag.c.is_stale, self.stale)),
            *equal((dag.c.has_import_errors, self.has_import_errors)),
            *among((dag.c.dag_id, self.dag_ids), (dag.c.team, self.teams)),
            *matches(dag.c.dag_id, self.pattern),
            *matches(dag.c.display_name, self.display_name_pattern),
        ]
        for names in [[name] for name in self.tags] if self.all_tags else [self.tags] * bool(self.tags):
            found.append(dag.c.dag_id.in_(select(tag.c.dag_id).where(tag.c.name.in_(names))))
        if self.owners:
            listed = cast(dag.c.owners, Text)
            found.append(or_(*(listed.contains(json.dumps(name), autoescape=True) for name in self.owners)))
        if self.has_asset_schedule is not None:
            waits = dag.c.dag_id.in_(select(link.c.dag_id).where(link.c.role == "schedule"))
            found.append(waits if self.has_asset_schedule else ~waits)
        if self.last_run_state:
            other = run.alias()
            later = select(other.c.key).where(other.c.dag_id == run.c.dag_id, other.c.run_after > run.c.run_after)
            last = select(run.c.dag_id).where(run.c.state == self.last_run_state, ~later.exists())
            found.append(dag.c.dag_id.in_(last))
        return found


def missing(dag_id: str) -> NotFound:
    return NotFound(f"There is no DAG {dag_id!r}.")


def get(connection: Connection, dag_id: str) -> Record:
    if row := connection.execute(_ONE, {"dag_id": dag_id}).first():
        return row
    raise missing(dag_id)


def page_of(connection: Connection, page: Page, seen: Sight, wanted: Criteria) -> Listing:
    keys = select(dag.c.dag_id).where(*wanted.conditions(), *seen.of_team(dag.c.team))
    return widen(connection, fetch(connection, keys, page, _ORDERS, [dag.c.dag_id]), _DAGS, dag.c.dag_id)


def every(connection: Connection, seen: Sight, wanted: Criteria) -> Sequence[Record]:
    query = select(*dag.c["dag_id", "team", "is_paused"]).where(*wanted.conditions(), *seen.of_team(dag.c.team))
    return connection.execute(query.order_by(dag.c.dag_id)).all()


def is_watched(connection: Connection, origin: str, file: str) -> bool:
    return bool(
        connection.scalar(select(func.count()).where(parsed_file.c.origin == origin, parsed_file.c.file == file))
    )


def file_page(connection: Connection, page: Page) -> Listing:
    seconds = func.coalesce(parsed_file.c.parse_seconds, 0.0)
    query = select(*parsed_file.c["origin", "file", "specs", "parsed_at"], seconds.label("seconds"))
    return fetch(
        connection, query, page, {"file": parsed_file.c.file, "duration": seconds}, list(parsed_file.primary_key)
    )


def parse_times(connection: Connection) -> Record:
    """The number of watched files, and the sum and the greatest of the seconds that their latest imports took."""
    seconds = parsed_file.c.parse_seconds
    totals = (func.coalesce(each(seconds), 0) for each in (func.sum, func.max))
    return connection.execute(select(func.count(), *totals)).one()


def count(connection: Connection, seen: Sight) -> Sequence[Record]:
    """How many watched DAGs there are, by `is_paused`."""
    query = select(dag.c.is_paused, func.count()).where(~dag.c.is_stale, *seen.of_team(dag.c.team))
    return connection.execute(query.group_by(dag.c.is_paused)).all()


def tag_page(connection: Connection, page: Page, seen: Sight, pattern: str | None) -> Listing:
    # The limit keeps the test below from being moved inside, where it would run for each DAG instead of each name.
    names = select(tag.c.name).where(*matches(tag.c.name, pattern)).distinct().limit(2**31 - 1).subquery()
    query = select(names.c.name)
    if hidden := seen.of_dag(tag.c.dag_id):
        query = query.where(select(tag.c.name).where(tag.c.name == names.c.name, *hidden).exists())
    return fetch(connection, query, page, {"name": names.c.name}, [names.c.name])


def version_page(connection: Connection, page: Page, seen: Sight, dag_id: str | None, number: int | None) -> Listing:
    keys = select(version.c.id).where(
        *equal((version.c.dag_id, dag_id), (version.c.number, number)), *seen.of_dag(version.c.dag_id)
    )
    orders = {"id": version.c.id, "version_number": version.c.number}
    whole = select(version, dag.c.display_name, dag.c.version_id.label("current_id")).join_from(
        version, dag, dag.c.dag_id == version.c.dag_id
    )
    return widen(connection, fetch(connection, keys, page, orders, [version.c.id], is_huge=True), whole, version.c.id)


def get_version(connection: Connection, dag_id: str, number: int) -> Record:
    for row in version_page(connection, Page(), Sight(), dag_id, number)[0]:
        return row
    raise NotFound(f"DAG {dag_id!r} has no version {number}.")


def import_errors(
    connection: Connection,
    page: Page,
    seen: Sight,
    *,
    error_id: int | None = None,
    file: str | None = None,
    pattern: str | None = None,
) -> Listing:
    query = select(import_error).where(
        *equal((import_error.c.id, error_id), (import_error.c.file, file)),
        *matches(import_error.c.file, pattern),
        *seen.of_team(import_error.c.team),
    )
    orders = {"id": import_error.c.id, "timestamp": import_error.c.seen_at, "filename": import_error.c.file}
    return fetch(connection, query, page, orders, [import_error.c.file, import_error.c.id])

"""What nothing needs any longer, and its removal. The rows of runs and DAGs are their shards' to delete."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import NamedTuple

from sqlalchemy import Column, ColumnElement, Connection, Select, delete, func, select, true, tuple_, union

from rayflow.protocol.work import TaskCallback
from rayflow.rules.partitions import PARTITIONS
from rayflow.states import DagRunType
from rayflow_storage import catalog, jobs
from rayflow_storage.database import Database
from rayflow_storage.files import Files
from rayflow_storage.tables.assets import delivery, event, event_alias, orphan
from rayflow_storage.tables.backfills import backfill, date
from rayflow_storage.tables.base import Instant
from rayflow_storage.tables.dags import dag, reservation, source, spec, version
from rayflow_storage.tables.ml import cache_entry
from rayflow_storage.tables.runs import job, log_chunk, run, xcom
from rayflow_storage.tables.stores import asset_state, task_state

# Each has a folder for each run, named by its key. The table says which of the files are in use; with none, all are.
RUN_FOLDERS = {"xcoms": xcom, "logs": log_chunk, "checkpoints": None}
# A cached value is written before any row names it, and an entry is found before the XComs that it gives are committed.
_IN_FLIGHT = timedelta(hours=1)

_SETTLED = run.c.ended_at.is_not(None) & run.c.key.not_in(select(job.c.run_key).where(job.c.run_key.is_not(None)))
_OVER = backfill.c.state.in_(["cancelled", "completed"])


class RunRef(NamedTuple):
    key: int
    dag_id: str
    run_id: str
    is_settled: bool  # It has ended, and owes no callback.


class Litter(NamedTuple):
    path: str  # A file, or a folder with all that is in it.
    files: int
    size: int


def runs_of(connection: Connection, dag_id: str, run_ids: Sequence[str] | None = None) -> list[RunRef]:
    query = select(*run.c["key", "dag_id", "run_id"], _SETTLED).where(run.c.dag_id == dag_id)
    queries = [query] if run_ids is None else [query.where(run.c.run_id.in_(ids)) for ids in catalog.chunks(run_ids)]
    return [RunRef._make(row) for each in queries for row in connection.execute(each)]


def old_runs(connection: Connection, before: datetime) -> list[RunRef]:
    query = select(*run.c["key", "dag_id", "run_id"]).where(run.c.key.in_(_old_runs(before)))
    return [RunRef(row.key, row.dag_id, row.run_id, True) for row in connection.execute(query.order_by(run.c.key))]


def _old_runs(before: datetime) -> Select[int]:
    """Those that ended before then, but for a DAG's latest and those that `depends_on_past` may yet look at.

    That is `runs.previous`, which passes over runs with no date and, with catch-up, over manual ones.
    """
    has_no_date, is_manual = run.c.logical_date.is_(None), run.c.run_type == DagRunType.MANUAL

    def is_followed(by: Column[datetime], *among: ColumnElement[bool]) -> ColumnElement[bool]:
        return func.lead(run.c.key).over(partition_by=(run.c.dag_id, *among), order_by=(by, run.c.key)).is_not(None)

    is_superseded = is_followed(run.c.run_after) & (
        has_no_date
        | is_followed(run.c.logical_date, has_no_date)
        & (is_manual | is_followed(run.c.logical_date, has_no_date, is_manual))
    )
    rows = select(*run.c["key", "ended_at", "backfill_id"], (_SETTLED & is_superseded).label("is_done")).subquery()
    return select(rows.c.key).where(
        rows.c.is_done,
        rows.c.ended_at < before,
        *(rows.c.key.not_in(_awaited(scheduled_only=each)) for each in (False, True)),
        rows.c.backfill_id.is_(None) | rows.c.backfill_id.not_in(select(backfill.c.id).where(~_OVER)),
    )


def _awaited(*, scheduled_only: bool) -> Select[int]:
    """The run before each unfinished one."""
    live, past = run.alias(), run.alias()
    earlier = select(past.c.key).where(past.c.dag_id == live.c.dag_id, past.c.logical_date < live.c.logical_date)
    if scheduled_only:
        earlier = earlier.where(past.c.run_type != DagRunType.MANUAL)
    last = earlier.order_by(past.c.logical_date.desc()).limit(1).scalar_subquery()
    return select(func.coalesce(last, live.c.key)).where(live.c.ended_at.is_(None))


@dataclass(frozen=True)
class Survey:
    """Finds what is left over once the old runs have gone. With `pretend` they are still there, but do not count."""

    database: Database
    before: datetime
    pretend: bool

    def events(self) -> list[int]:
        """Old ones that no DAG waits to consume and that triggered no kept run. Each asset keeps its latest."""
        later = func.lead(event.c.id).over(partition_by=event.c["name", "uri"], order_by=event.c["timestamp", "id"])
        rows = select(*event.c["id", "timestamp"], later.label("later")).subquery()
        is_kept = select(run.c.key).where(run.c.key == delivery.c.run_key, self._kept).exists()
        needs = select(delivery.c.event_id).where(
            delivery.c.event_id == rows.c.id, delivery.c.run_key.is_(None) | is_kept
        )
        old = select(rows.c.id).where(rows.c.timestamp < self.before, rows.c.later.is_not(None), ~needs.exists())
        with self.database.read() as connection:
            return list(connection.scalars(old))

    def backfills(self) -> list[int]:
        with self.database.read() as connection:
            over = set(connection.scalars(select(backfill.c.id).where(_OVER, backfill.c.updated_at < self.before)))
            return sorted(over.difference(connection.scalars(select(run.c.backfill_id).distinct().where(self._kept))))

    def versions(self) -> list[int]:
        """Those that were replaced before the time, and that nothing uses."""
        next_made = func.lead(version.c.created_at, type_=Instant)
        replaced_at = next_made.over(partition_by=version.c.dag_id, order_by=version.c.number)
        rows = select(version.c.id, replaced_at.label("replaced_at")).subquery()
        with self.database.read() as connection:
            unused = set(connection.scalars(select(rows.c.id).where(rows.c.replaced_at < self.before)))
            unused -= _offered(connection)  # First, since it is from there that a version passes to a run.
            return sorted(unused.difference(connection.scalars(select(run.c.version_id).distinct().where(self._kept))))

    def snapshots_in_use(self, without_versions: Collection[int]) -> set[str]:
        """Read in the order in which a snapshot is handed on, so that it cannot slip between two queries."""
        offers = [
            select(source.c.snapshot),
            select(dag.c.snapshot),
            select(dag.c.file_snapshot),
            select(reservation.c.snapshot).where(reservation.c.until > datetime.now(UTC)),
        ]
        with self.database.read() as connection:
            used = {snapshot for snapshot in connection.scalars(union(*offers)) if snapshot}
            versions = connection.execute(select(*version.c["id", "snapshot"]))
            used.update(snapshot for version_id, snapshot in versions if version_id not in without_versions)
            used.update(connection.scalars(select(run.c.snapshot).distinct().where(self._kept)))
            for owed in jobs.owed(connection, range(PARTITIONS)):
                used.add((owed.job.attempt if isinstance(owed.job, TaskCallback) else owed.job).code.snapshot)
        return used

    def litter(self, files: Files, doomed: Collection[int]) -> Iterator[Litter]:
        """The files of runs that are gone or `doomed`, and old ones that superseded attempts left in other runs."""
        for top, table in RUN_FOLDERS.items():
            for name, group in groupby(files.walk(top), lambda found: found[0].split("/")[1]):
                if not (name.isascii() and name.isdigit() and int(name) < 2**63):
                    continue  # It is not ours.
                # Listed before the run is looked up: a run is committed before it has a file.
                found, key = list(group), int(name)
                with self.database.read() as connection:
                    is_settled = connection.scalar(select(_SETTLED).where(run.c.key == key))
                    if is_settled is None or key in doomed:
                        yield Litter(f"{top}/{key}", len(found), sum(size for _, size, _ in found))
                    elif (
                        is_settled and table is not None and (old := [each for each in found if each[2] < self.before])
                    ):
                        paths = select(table.c.path).where(table.c.run_key == key, table.c.path.is_not(None))
                        used = set(connection.scalars(paths))
                        yield from (Litter(path, 1, size) for path, size, _ in old if path not in used)

    def cache_litter(self, files: Files) -> list[Litter]:
        """Cached values that no entry and no kept run has. Read in the order in which a value is handed on."""
        settled = datetime.now(UTC) - _IN_FLIGHT
        found = [Litter(path, 1, size) for path, size, written in files.walk("cache") if written < settled]
        if not found:
            return []
        entries = select(cache_entry.c.paths).where(cache_entry.c.paths.is_not(None))
        of_runs = select(xcom.c.path).distinct().join(run, run.c.key == xcom.c.run_key)
        with self.database.read() as connection:
            lists = connection.scalars(entries.where(~_is_spent(self.before)) if self.pretend else entries)
            used = {path for paths in lists for path in paths}
            used.update(connection.scalars(of_runs.where(xcom.c.path.startswith("cache/"), self._kept)))
        return [each for each in found if each.path not in used]

    @property
    def _kept(self) -> ColumnElement[bool]:
        if not self.pretend:
            return true()
        # PostgreSQL scans the whole list for each row of a NOT IN that is too large for its memory.
        return run.c.key.in_(select(run.c.key).correlate(None).except_(_old_runs(self.before)))


def _is_spent(before: datetime) -> ColumnElement[bool]:
    """A cache entry that has expired, or has not been used since `before`."""
    settled = datetime.now(UTC) - _IN_FLIGHT
    has_expired = cache_entry.c.expires_at.is_not(None) & (cache_entry.c.expires_at < settled)
    return has_expired | (cache_entry.c.used_at < min(before, settled))


def delete_expired(database: Database, before: datetime, *, pretend: bool) -> int:
    """Spent cache entries, and the state of tasks and assets that has expired. Returns how many there were."""
    now, count = datetime.now(UTC), 0
    states = [(table, table.c.expires_at <= now) for table in (task_state, asset_state)]
    for table, is_over in [(cache_entry, _is_spent(before)), *states]:
        with database.read() as connection:
            keys = connection.execute(select(*table.primary_key).where(is_over)).all()
        count += len(keys)
        for chunk in () if pretend else catalog.chunks(keys):
            with database.write() as connection:  # It may have been set again since.
                connection.execute(delete(table).where(tuple_(*table.primary_key).in_(chunk), is_over))
    return count


def _offered(connection: Connection, among: Sequence[int] | None = None) -> set[int]:
    """The versions that a new run may get."""
    columns = (dag.c.version_id, dag.c.file_version_id)
    of_dags = select(*columns)
    if among is not None:
        of_dags = of_dags.where(dag.c.dag_id.in_(select(version.c.dag_id).where(version.c.id.in_(among))))
    reserved = select(reservation.c.version_id).where(reservation.c.until > datetime.now(UTC))
    return {each for row in connection.execute(of_dags) for each in row}.union(connection.scalars(reserved))


def delete_events(database: Database, ids: Sequence[int]) -> None:
    _delete(database, ids, [delivery.c.event_id, event_alias.c.event_id, orphan.c.event_id, event.c.id])


def delete_backfills(database: Database, ids: Sequence[int]) -> None:
    _delete(database, ids, [date.c.backfill_id, backfill.c.id])


def delete_versions(database: Database, ids: Sequence[int]) -> int:
    """Passes over those that have come back into use, and returns how many it deleted. Unused specs go too."""
    deleted = 0
    for chunk in catalog.chunks(ids):
        with catalog.writing(database) as connection:
            unused = set(chunk) - _offered(connection, chunk)
            deleted += connection.execute(delete(version).where(version.c.id.in_(unused))).rowcount
    is_used = select(version.c.id).where(version.c.spec_digest == spec.c.digest).exists()
    with database.read() as connection:
        digests = connection.scalars(select(spec.c.digest).where(~is_used)).all()
    for chunk in catalog.chunks(digests):
        with catalog.writing(database) as connection:
            connection.execute(delete(spec).where(spec.c.digest.in_(chunk), ~is_used))
    with catalog.writing(database) as connection:
        connection.execute(delete(reservation).where(reservation.c.until <= datetime.now(UTC)))
    return deleted


def _delete(database: Database, ids: Sequence[int], keys: Iterable[Column[int]]) -> None:
    for chunk in catalog.chunks(ids):  # In short transactions, since on SQLite the shards wait for each.
        with database.write() as connection:
            for key in keys:
                connection.execute(delete(key.table).where(key.in_(chunk)))

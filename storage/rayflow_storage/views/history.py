"""A DAG's runs over time, and what is wrong or under way across all DAGs."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import BigInteger, Connection, Subquery, bindparam, func, literal, select, tuple_, type_coerce

from rayflow_storage.listings.paging import Record
from rayflow_storage.tables.dags import dag, version
from rayflow_storage.tables.runs import run
from rayflow_storage.teams import Sight

QUARTER = 15 * 60  # Seconds. In every time zone, days and hours begin at a multiple of it.
RECENT = 20_000  # How many ended runs the overview looks at.

_BRIEF = run.c["key", "dag_id", "run_id", "state", "run_type", "run_after", "started_at", "ended_at"]
_LATEST = (
    select(*_BRIEF, version.c.number.label("version_number"))
    .join_from(run, version, version.c.id == run.c.version_id)
    .where(run.c.dag_id == bindparam("dag_id"))
    .order_by(run.c.run_after.desc(), run.c.key.desc())
    .limit(bindparam("limit"))
)


def latest(connection: Connection, dag_id: str, limit: int, until: Record | None = None) -> Sequence[Record]:
    """Newest first, from the run `until` if one is given."""
    query = _LATEST
    if until is not None:
        query = query.where(run.c.run_after <= until.run_after)
        query = query.where(tuple_(run.c.run_after, run.c.key) <= (until.run_after, until.key))
    return connection.execute(query, {"dag_id": dag_id, "limit": limit}).all()


def by_quarter(connection: Connection, dag_id: str, start: datetime, end: datetime) -> Sequence[Record]:
    """How many runs were due in each `QUARTER` since 1970, by state."""
    due = select(run.c.run_after.label("time"), run.c.state)
    return _by_quarter(connection, due.where(run.c.dag_id == dag_id, run.c.run_after.between(start, end)).subquery())


def ends_by_quarter(connection: Connection, seen: Sight, since: datetime) -> Sequence[Record]:
    ended = select(run.c.ended_at.label("time"), run.c.state).where(run.c.ended_at >= since, *seen.of_dag(run.c.dag_id))
    return _by_quarter(connection, ended.subquery())


def _by_quarter(connection: Connection, runs: Subquery) -> Sequence[Record]:
    quarter = (type_coerce(runs.c.time, BigInteger) // (QUARTER * 10**6)).label("quarter")
    return connection.execute(select(quarter, runs.c.state, func.count()).group_by("quarter", runs.c.state)).all()


def horizon(connection: Connection) -> datetime | None:
    """When the oldest of the `RECENT` runs ended. None if there are fewer."""
    query = select(run.c.ended_at).where(run.c.ended_at.is_not(None)).order_by(run.c.ended_at.desc())
    found: datetime | None = connection.scalar(query.offset(RECENT).limit(1))
    return found


def failing(connection: Connection, seen: Sight, since: datetime | None, limit: int) -> Sequence[Record]:
    """Failed runs after which no run of their DAG has ended, newest first."""
    other = run.alias()
    later = select(other.c.key).where(
        other.c.dag_id == run.c.dag_id, other.c.run_after > run.c.run_after, other.c.state.in_(["success", "failed"])
    )
    query = select(*_BRIEF, run.c.error).where(run.c.state == "failed", ~later.exists(), *seen.of_dag(run.c.dag_id))
    query = query.where(run.c.ended_at >= since if since else run.c.ended_at.is_not(None))
    return connection.execute(query.order_by(run.c.ended_at.desc()).limit(limit)).all()


def running(connection: Connection, seen: Sight, limit: int) -> Sequence[Record]:
    """Those that began first."""
    query = select(*_BRIEF).where(run.c.ended_at.is_(None), run.c.state == "running", *seen.of_dag(run.c.dag_id))
    return connection.execute(query.order_by(run.c.queued_at).limit(limit)).all()


def late(connection: Connection, seen: Sight, due_by: datetime, limit: int) -> list[Record]:
    """`dag_id`, `run_id` and `due` of the runs that should have begun. One that was not even created has no id."""
    is_active = ~dag.c.is_paused, *seen.of_team(dag.c.team)
    queued = select(run.c.dag_id, run.c.run_id, run.c.run_after.label("due")).where(
        run.c.ended_at.is_(None),
        run.c.state == "queued",
        run.c.backfill_id.is_(None),
        run.c.queued_at < due_by,
        run.c.run_after < due_by,
        select(dag.c.dag_id).where(dag.c.dag_id == run.c.dag_id, *is_active).exists(),
    )
    unmade = select(dag.c.dag_id, literal("").label("run_id"), dag.c.next_run_after.label("due"))
    unmade = unmade.where(dag.c.next_run_after < due_by, ~dag.c.is_stale, *is_active).order_by(dag.c.next_run_after)
    found = [row for query in (queued, unmade) for row in connection.execute(query.limit(limit))]
    return sorted(found, key=lambda row: row.due)[:limit]


def upcoming(connection: Connection, seen: Sight, after: datetime, limit: int) -> Sequence[Record]:
    query = select(dag.c.dag_id, dag.c.next_run_after, dag.c.schedule_summary).where(
        dag.c.next_run_after >= after, ~dag.c.is_paused, ~dag.c.is_stale, *seen.of_team(dag.c.team)
    )
    return connection.execute(query.order_by(dag.c.next_run_after, dag.c.dag_id).limit(limit)).all()

"""What a shard reads and writes about DAGs."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection, bindparam, func, select, update

from rayflow.errors import NotFound
from rayflow.protocol.work import Code, RunPlan
from rayflow.spec import CRITICAL, DagSpec
from rayflow_storage.batch import Batch, change
from rayflow_storage.tables.dags import dag, source, spec, tag, version


@dataclass(frozen=True, slots=True)
class Version:
    """All that a run pins."""

    id: int
    spec_digest: str
    code: Code


@dataclass(slots=True)
class Dag:
    dag_id: str
    version: Version
    is_paused: bool
    is_stale: bool
    team: str | None
    planned_version_id: int | None
    last: RunPlan | None  # The latest that its schedule has created.
    next: RunPlan | None


_DAGS = (
    select(
        dag.c.dag_id,
        dag.c.version_id,
        version.c.spec_digest,
        func.coalesce(dag.c.snapshot, source.c.snapshot, version.c.snapshot),
        version.c.file,
        version.c.origin,
        *dag.c["is_paused", "is_stale", "team", "planned_version_id"],
        *dag.c["last_run_after", "last_interval_start", "last_interval_end"],
        *dag.c["next_run_after", "next_interval_start", "next_interval_end"],
    )
    .join_from(dag, version, dag.c.version_id == version.c.id)
    .outerjoin(source, source.c.origin == version.c.origin)
)
_ONE = _DAGS.where(dag.c.dag_id == bindparam("dag_id"))
_SOME = _DAGS.where(dag.c.dag_id.in_(bindparam("dag_ids", expanding=True)))


def get(connection: Connection, dag_id: str) -> Dag:
    for found in _dags(connection.execute(_ONE, {"dag_id": dag_id})):
        return found
    raise NotFound(f"There is no DAG {dag_id!r}.")


def get_many(connection: Connection, dag_ids: Collection[str]) -> list[Dag]:
    if len(dag_ids) == 1:  # SQLAlchemy writes the text of the other query anew each time.
        return list(_dags(connection.execute(_ONE, {"dag_id": next(iter(dag_ids))})))
    return list(_dags(connection.execute(_SOME, {"dag_ids": list(dag_ids)})))


def _dags(rows: Iterable[tuple]) -> Iterator[Dag]:  # type: ignore[type-arg]
    for dag_id, version_id, digest, snapshot, file, origin, paused, stale, team, planned, *times in rows:
        current = Version(version_id, digest, Code(snapshot=snapshot, file=file, origin=origin))
        yield Dag(dag_id, current, paused, stale, team, planned, _plan(*times[:3]), _plan(*times[3:]))


def _plan(run_after: datetime | None, start: datetime, end: datetime) -> RunPlan | None:
    return RunPlan(run_after=run_after, data_interval_start=start, data_interval_end=end) if run_after else None


def get_version(connection: Connection, version_id: int, snapshot: str | None = None) -> Version:
    """A version, in the snapshot that it was first seen in unless another is given."""
    row = connection.execute(select(version).where(version.c.id == version_id)).one()
    return Version(row.id, row.spec_digest, Code(snapshot=snapshot or row.snapshot, file=row.file, origin=row.origin))


_SPEC = select(spec.c.json).where(spec.c.digest == bindparam("digest"))


def get_spec(connection: Connection, digest: str) -> DagSpec:
    return DagSpec.model_validate_json(connection.execute(_SPEC, {"digest": digest}).scalar_one())


_SPECS = select(spec).where(spec.c.digest.in_(bindparam("digests", expanding=True)))


def spec_texts(connection: Connection, digests: Collection[str]) -> dict[str, str]:
    return dict(connection.execute(_SPECS, {"digests": list(digests)}).all())


def timetable(connection: Connection, partitions: Collection[int]) -> Iterator[tuple[str, datetime | None, bool]]:
    """For each DAG that is due at some time or whose schedule has changed: its id, that time, and whether it has.

    Critical DAGs come first, and those whose time has passed count as changed. So they do not queue behind the others
    that are overdue, as most are after a promotion.
    """
    changed = dag.c.planned_version_id.is_distinct_from(dag.c.version_id)
    due = dag.c.next_run_after.is_not(None) & ~dag.c.is_paused
    query = select(dag.c.dag_id, dag.c.next_run_after, changed)
    query = query.where(dag.c.partition.in_(partitions), ~dag.c.is_stale, changed | due)
    critical, now = set(), datetime.now(UTC)
    tagged = query.join_from(dag, tag, tag.c.dag_id == dag.c.dag_id).where(tag.c.name == CRITICAL)
    for dag_id, time, has_changed in connection.execute(tagged):
        critical.add(dag_id)
        yield dag_id, time, has_changed or time <= now
    yield from (row for row in connection.execute(query) if row[0] not in critical)


_TIMES = [f"{which}_{name}" for which in ("last", "next") for name in ("run_after", "interval_start", "interval_end")]
_SET_PLAN = change(dag.c.dag_id, columns=["planned_version_id", "schedule_error", *_TIMES])
_SET_PAUSED = change(dag.c.dag_id, columns=["is_paused"])


def save_plan(batch: Batch, planned: Dag, error: str | None = None) -> None:
    times = [
        time
        for plan in (planned.last, planned.next)
        for time in ((plan.run_after, plan.data_interval_start, plan.data_interval_end) if plan else (None,) * 3)
    ]
    row = {"of_dag_id": planned.dag_id, "planned_version_id": planned.planned_version_id, "schedule_error": error}
    batch.add(_SET_PLAN, row | dict(zip(_TIMES, times, strict=True)))


def note_schedule_error(connection: Connection, dag_id: str, error: str) -> None:
    connection.execute(update(dag).where(dag.c.dag_id == dag_id).values(schedule_error=error))


def save_paused(batch: Batch, dag_id: str, paused: bool) -> None:
    batch.add(_SET_PAUSED, {"of_dag_id": dag_id, "is_paused": paused})

"""The snapshots of DAGs that came over HTTP, and whose ids are free for one. `catalog` stores their versions."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from rayflow.protocol.submissions import ORIGIN
from rayflow_storage.catalog import chunks
from rayflow_storage.listings.paging import Record
from rayflow_storage.tables.dags import dag, version
from rayflow_storage.tables.runs import job, run


class Holder(NamedTuple):
    """What has a DAG's id."""

    team: str | None
    is_submitted: bool
    is_stale: bool

    @property
    def is_watched(self) -> bool:
        return not (self.is_submitted or self.is_stale)


_HOLDERS = select(dag.c.dag_id, dag.c.team, version.c.origin == ORIGIN, dag.c.is_stale).join_from(
    dag, version, dag.c.file_version_id == version.c.id
)
_HOLDER = _HOLDERS.where(dag.c.dag_id == bindparam("dag_id"))
_VERSIONS = select(version).where(version.c.dag_id == bindparam("dag_id"), version.c.origin == ORIGIN)
_SAME = _VERSIONS.where(version.c.code_digest == bindparam("code_digest"))
_LATEST = _VERSIONS.order_by(version.c.number.desc()).limit(1)


def holder(connection: Connection, dag_id: str) -> Holder | None:
    row = connection.execute(_HOLDER, {"dag_id": dag_id}).first()
    return Holder(*row[1:]) if row else None


def among(connection: Connection, dag_ids: Sequence[str]) -> dict[str, Holder]:
    """Those of these DAGs that were submitted."""
    queries = (_HOLDERS.where(version.c.origin == ORIGIN, dag.c.dag_id.in_(chunk)) for chunk in chunks(dag_ids))
    return {row.dag_id: Holder(*row[1:]) for query in queries for row in connection.execute(query)}


def version_with(connection: Connection, dag_id: str, code_digest: str) -> Record | None:
    return connection.execute(_SAME, {"dag_id": dag_id, "code_digest": code_digest}).first()


def latest_snapshot(connection: Connection, dag_id: str) -> str | None:
    row = connection.execute(_LATEST, {"dag_id": dag_id}).first()
    return row.snapshot if row else None


def unfinished_runs(connection: Connection) -> Sequence[Record]:
    return connection.execute(select(*run.c["key", "dag_id", "run_id"]).where(run.c.ended_at.is_(None))).all()


def has_work_ahead(connection: Connection) -> bool:
    """Whether a deployed DAG may start a run by itself, or a callback is owed."""
    live = _HOLDERS.where(~dag.c.is_stale, ~dag.c.is_paused, dag.c.schedule_summary.is_not(None))
    return bool(connection.scalar(select(live.exists() | select(job.c.key).exists())))

"""What an import from another scheduler needs to know of what is here already."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection, Row, select

from rayflow_storage.tables.audit import entry
from rayflow_storage.tables.engine import pool
from rayflow_storage.tables.runs import run


def runs_of(connection: Connection, dag_id: str) -> Sequence[Row[*tuple[Any, ...]]]:
    """Each with `run_id`, `logical_date`, `run_type` and `mark`, which tells an imported one."""
    query = select(*run.c["run_id", "logical_date", "run_type"], run.c.requested_by_attempt.label("mark"))
    return connection.execute(query.where(run.c.dag_id == dag_id)).all()


def has_event(connection: Connection, dag_id: str, events: Collection[str]) -> bool:
    query = select(entry.c.id).where(entry.c.dag_id == dag_id, entry.c.event.in_(events))
    return connection.scalar(query.limit(1)) is not None


def pools(connection: Connection) -> dict[str, Row[Any]]:
    return {row.name: row for row in connection.execute(select(pool))}

"""Who changed what."""

from sqlalchemy import Column, Index, Integer, Table, Text

from rayflow_storage.tables.base import Instant, Json, Key, Name, metadata

entry = Table(
    "audit_entry",
    metadata,
    Column("id", Key, primary_key=True),
    Column("at", Instant, nullable=False),
    Column("user_name", Name, nullable=False),
    Column("event", Name, nullable=False),
    Column("dag_id", Name),
    Column("run_id", Text),
    Column("task_id", Text),
    Column("map_index", Integer),
    Column("team", Name),  # The DAG's at the time, so that a private DAG's entries stay so when it is deleted.
    Column("details", Json, nullable=False),
    Index(None, "dag_id", "id"),
    Index(None, "at", "id"),
)

"""State that tasks keep between tries, and that assets keep between runs. Values are JSON."""

from sqlalchemy import Column, Integer, Table, Text

from rayflow_storage.tables.base import Instant, Key, Name, metadata

task_state = Table(
    "task_state",
    metadata,
    Column("run_key", Key, primary_key=True, autoincrement=False),
    Column("task_id", Name, primary_key=True),
    Column("map_index", Integer, primary_key=True, autoincrement=False),
    Column("key", Name, primary_key=True),
    Column("value", Text, nullable=False),
    Column("expires_at", Instant),
)

asset_state = Table(
    "asset_state",
    metadata,
    Column("asset_name", Name, primary_key=True),
    Column("key", Name, primary_key=True),
    Column("value", Text, nullable=False),
    Column("expires_at", Instant),
)

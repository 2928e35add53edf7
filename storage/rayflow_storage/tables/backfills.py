"""Backfills. The shard that owns the DAG writes them."""

from sqlalchemy import Boolean, Column, Index, Integer, SmallInteger, Table, Text

from rayflow_storage.tables.base import Instant, Json, Key, Name, metadata

backfill = Table(
    "backfill",
    metadata,
    Column("id", Key, primary_key=True, autoincrement=False),
    Column("dag_id", Name, nullable=False),
    Column("partition", SmallInteger, nullable=False),
    Column("from_date", Instant, nullable=False),
    Column("to_date", Instant, nullable=False),
    Column("conf", Text, nullable=False),
    Column("reprocess", Name, nullable=False),
    Column("max_active_runs", Integer, nullable=False),
    Column("tasks", Json),
    Column("on_latest_version", Boolean, nullable=False),
    Column("triggered_by", Text),
    Column("state", Name, nullable=False),  # "running", "paused", "cancelled" or "completed".
    Column("total", Integer, nullable=False),  # Its dates.
    Column("taken", Integer, nullable=False),  # How many of them it has dealt with. Their runs may be unfinished.
    Column("created_at", Instant, nullable=False),
    Column("updated_at", Instant, nullable=False),
    Column("completed_at", Instant),
    Index(None, "dag_id"),
)

date = Table(
    "backfill_date",
    metadata,
    Column("backfill_id", Key, primary_key=True, autoincrement=False),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("run_after", Instant, nullable=False),
    Column("data_interval_start", Instant, nullable=False),  # Also the logical date.
    Column("data_interval_end", Instant, nullable=False),
    Column("step", Name),  # A `rules.backfills.Step`, once its turn has come.
    Column("run_key", Key),
)

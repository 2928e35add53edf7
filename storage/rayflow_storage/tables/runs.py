"""Runs and all that belongs to one. Only the shard that owns the run's partition writes these."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    LargeBinary,
    SmallInteger,
    Table,
    Text,
    UniqueConstraint,
    text,
)

from rayflow_storage.tables.base import Instant, Json, Key, Name, metadata

_UNFINISHED = text("ended_at IS NULL")

run = Table(
    "dag_run",
    metadata,
    Column("key", Key, primary_key=True, autoincrement=False),  # Made by the shard; it grows with time.
    Column("dag_id", Name, nullable=False),
    Column("run_id", Name, nullable=False),
    Column("partition", SmallInteger, nullable=False),
    Column("version_id", Key, nullable=False),
    Column("snapshot", Name, nullable=False),
    Column("run_type", Name, nullable=False),
    Column("state", Name, nullable=False),
    Column("run_after", Instant, nullable=False),
    Column("logical_date", Instant),
    Column("data_interval_start", Instant),
    Column("data_interval_end", Instant),
    Column("queued_at", Instant, nullable=False),
    Column("started_at", Instant),
    Column("ended_at", Instant),
    Column("conf", Text, nullable=False),
    Column("clear_number", Integer, nullable=False),
    Column("triggered_by", Text),
    Column("requested_by_attempt", Text),  # Tells a task's repeated request from a second one.
    Column("ignores_pause", Boolean, nullable=False),
    Column("is_partial", Boolean, nullable=False, default=False),  # A backfill made it of some tasks only.
    Column("backfill_id", Key),  # The backfill whose limit it runs under, instead of the DAG's.
    Column("note", Text),
    Column("error", Text),  # Why it failed, if no task says so.
    Column("alerts", Json, nullable=False),  # When each deadline or SLA that has not passed yet is due.
    Column("remade", Json),  # How often each task has run again because its scratch value was lost.
    UniqueConstraint("dag_id", "run_id"),
    Index(None, "dag_id", "logical_date"),
    Index(None, "dag_id", "run_after"),
    Index("ix_dag_run_unfinished", "partition", sqlite_where=_UNFINISHED, postgresql_where=_UNFINISHED),
)


def _instance_key() -> list[Column[Any]]:
    return [
        Column("run_key", Key, primary_key=True, autoincrement=False),
        Column("task_id", Name, primary_key=True),
        Column("map_index", Integer, primary_key=True, autoincrement=False),
    ]


def _try_columns() -> list[Column[Any]]:
    return [
        Column("state", Name),
        Column("max_tries", Integer, nullable=False),
        Column("attempt_id", Text),
        Column("worker_id", Text),  # One for each call of the remote function.
        Column("scheduled_at", Instant),
        Column("started_at", Instant),
        Column("ended_at", Instant),
        Column("error", Text),
        Column("host", Text),  # The name of the node that it ran on.
        Column("resources", Text),  # What it held, as JSON: see `rayflow.rules.lanes.holdings`.
        Column("cached_from", Text),  # Whose result it reused, as text for people.
    ]


# The latest try of each task instance.
instance = Table(
    "task_instance",
    metadata,
    *_instance_key(),
    Column("try_number", Integer, nullable=False),
    *_try_columns(),
    Column("map_path", Text),  # Only inside nested mapping, as "2.0".
    Column("wake_at", Instant),
    Column("memo", LargeBinary),
    Column("map_label", Text),
    Column("rendered", Text),
    sqlite_with_rowid=False,
)

instance_note = Table("task_note", metadata, *_instance_key(), Column("note", Text, nullable=False))

earlier_try = Table(
    "task_try",
    metadata,
    *_instance_key(),
    Column("try_number", Integer, primary_key=True, autoincrement=False),
    *_try_columns(),
)

xcom = Table(
    "xcom",
    metadata,
    *_instance_key(),
    Column("key", Name, primary_key=True),
    Column("format", Name, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("preview", Text, nullable=False),
    Column("pushed_at", Instant, nullable=False),
    Column("path", Text),
    Column("data", LargeBinary),
)

# A try's output, in pieces. A short one is in the row, so that most tasks cost no file.
log_chunk = Table(
    "log_chunk",
    metadata,
    *_instance_key(),
    Column("try_number", Integer, primary_key=True, autoincrement=False),
    Column("stream", Key, primary_key=True, autoincrement=False),  # One for each attempt or callback, in time order.
    Column("position", BigInteger, primary_key=True, autoincrement=False),  # In the stream.
    Column("size", BigInteger, nullable=False),
    Column("path", Text),
    Column("text", Text),
)

approval = Table(
    "approval",
    metadata,
    *_instance_key(),
    Column("question", Json, nullable=False),  # `Approval`.
    Column("asked_at", Instant, nullable=False),
    Column("answer", Json),
)

# Callbacks that are owed. A row goes when its callback has run.
job = Table(
    "job",
    metadata,
    Column("key", Key, primary_key=True, autoincrement=False),
    Column("partition", SmallInteger, nullable=False),
    Column("run_key", Key),
    Column("worker_id", Text),
    Column("crashes", Integer, nullable=False),
    Column("payload", LargeBinary, nullable=False),
)

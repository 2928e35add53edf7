"""Tasks' metrics, and their cached results."""

from typing import Any

from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Table

from rayflow_storage.tables.base import Instant, Json, Key, Name, metadata


def _metric_key() -> list[Column[Any]]:
    return [
        Column("run_key", Key, primary_key=True, autoincrement=False),
        Column("task_id", Name, primary_key=True),
        Column("map_index", Integer, primary_key=True, autoincrement=False),
        Column("name", Name, primary_key=True),
        Column("try_number", Integer, primary_key=True, autoincrement=False),
    ]


# The last value in each try, so that a look across runs need not read every step. NULL is a value that is not finite.
metric = Table(
    "task_metric",
    metadata,
    *_metric_key(),
    Column("step", BigInteger),
    Column("value", Double),
    Column("recorded_at", Instant, nullable=False),
)

metric_step = Table(
    "task_metric_step",
    metadata,
    *_metric_key(),
    Column("step", BigInteger, primary_key=True, autoincrement=False),
    Column("value", Double),
    Column("recorded_at", Instant, nullable=False),
)

# Any shard writes these. Two that write the same key have equally good results.
cache_entry = Table(
    "cache_entry",
    metadata,
    Column("key", Name, primary_key=True),
    Column("stored_at", Instant, nullable=False),
    Column("used_at", Instant, nullable=False),
    Column("expires_at", Instant),
    Column("paths", Json),  # Of its large values.
    Column("payload", LargeBinary, nullable=False),  # `Cached`.
)

"""What the engine's parts know of each other, and the limits that they share."""

from sqlalchemy import Boolean, Column, Integer, Table, Text

from rayflow_storage.tables.base import Instant, Name, metadata

# Whoever has a row's epoch may write that shard's partitions.
lease = Table(
    "shard_lease",
    metadata,
    Column("shard", Integer, primary_key=True, autoincrement=False),
    Column("shards", Integer, nullable=False),
    Column("epoch", Text, nullable=False),
    Column("address", Text, nullable=False),
    Column("secret", Text, nullable=False),
    Column("taken_at", Instant, nullable=False),
)

# One row.
installation = Table(
    "installation",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False),
)

# One row.
orders = Table(
    "engine_orders",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("state", Text, nullable=False),
    Column("shards", Integer, nullable=False),
    Column("configured_shards", Integer, nullable=False),  # The setting, as it was at the last start.
)

pool = Table(
    "pool",
    metadata,
    Column("name", Name, primary_key=True),
    Column("slots", Integer, nullable=False),  # -1 is no limit.
    Column("description", Text),
    Column("include_deferred", Boolean, nullable=False),
    Column("team", Name),  # Only this team's DAGs may use it.
)

"""Assets, their events, and the events' way to the DAGs that wait for them."""

from sqlalchemy import Column, Index, Integer, SmallInteger, Table, Text, UniqueConstraint, text

from rayflow_storage.tables.base import Instant, Json, Key, Name, metadata

asset = Table(
    "asset",
    metadata,
    Column("id", Key, primary_key=True),
    Column("name", Name, nullable=False),
    Column("uri", Name, nullable=False),
    Column("group", Text, nullable=False),
    Column("extra", Json, nullable=False),
    Column("created_at", Instant, nullable=False),
    UniqueConstraint("name", "uri"),
    Index(None, "uri"),
)

# What each DAG's current version says about assets.
link = Table(
    "asset_link",
    metadata,
    Column("dag_id", Name, primary_key=True),
    Column("role", Name, primary_key=True),  # "schedule", "watcher", "inlet" or "outlet".
    Column("task_id", Name, primary_key=True),  # Empty for the DAG's own.
    Column("key", Name, primary_key=True),  # As `rayflow.rules.assets.key_of` gives it.
    Index(None, "key"),
)

# The team of the DAG that last stopped naming an asset. It decides who sees one that no DAG names any longer.
former_link = Table(
    "asset_former_link",
    metadata,
    Column("key", Name, primary_key=True),
    Column("last_team", Name),
)

event = Table(
    "asset_event",
    metadata,
    Column("id", Key, primary_key=True, autoincrement=False),
    Column("name", Name, nullable=False),
    Column("uri", Name, nullable=False),
    Column("group", Text, nullable=False),
    Column("timestamp", Instant, nullable=False),
    Column("extra", Json, nullable=False),
    Column("aliases", Json, nullable=False),
    Column("source_dag_id", Name),
    Column("source_run_id", Name),
    Column("source_task_id", Name),
    Column("source_map_index", Integer, nullable=False),
    Index(None, "name", "timestamp"),
    Index(None, "uri", "timestamp"),
)

event_alias = Table(
    "asset_event_alias",
    metadata,
    Column("alias", Name, primary_key=True),
    Column("event_id", Key, primary_key=True, autoincrement=False),
)

# The events of a team's DAGs that have been deleted.
orphan = Table(
    "asset_event_orphan",
    metadata,
    Column("event_id", Key, primary_key=True, autoincrement=False),
    Column("last_team", Name, nullable=False),
)

_WAITING = text("run_key IS NULL")

# The outbox between shards. The producer's shard adds a row in the commit of the task's success, and the consumer's
# sets `run_key` in the commit that creates the run. So no crash can lose an event or use it twice.
delivery = Table(
    "asset_delivery",
    metadata,
    Column("event_id", Key, primary_key=True, autoincrement=False),
    Column("dag_id", Name, primary_key=True),
    Column("key", Name, primary_key=True),
    Column("partition", SmallInteger, nullable=False),
    Column("run_key", Key),
    Index(None, "run_key"),
    Index("ix_asset_delivery_waiting", "dag_id", "event_id", sqlite_where=_WAITING, postgresql_where=_WAITING),
)

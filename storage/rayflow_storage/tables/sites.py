"""Which site may schedule."""

from sqlalchemy import Boolean, Column, Integer, Table, Text

from rayflow_storage.tables.base import Instant, Name, metadata

# One row, and none where there is no second site. It is replicated with the rest, so it names the active site and not
# the one whose database it is read from.
site = Table(
    "site",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("installation", Text, nullable=False),  # Random, and the same at both sites.
    Column("term", Integer, nullable=False),  # It rises with each promotion.
    Column("name", Name, nullable=False),
    Column("since", Instant, nullable=False),
    Column("timeline", Text, nullable=False),  # PostgreSQL's, which changes when a replica is promoted.
    Column("has_standby", Boolean, nullable=False),  # One has been seen in this term, and so might be promoted.
    Column("vouched_at", Instant, nullable=False),  # Until then, no standby had been promoted.
    Column("draining_until", Instant),  # A switch-over waits for the running tasks, and renews this meanwhile.
    Column("owes_resume", Boolean, nullable=False),  # The switch-over drained the engine, and no operator had.
    Column("fenced_by", Name),
)

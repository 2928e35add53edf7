"""Variables and connections. `sealed` is a Fernet token of the fields that have no column, as JSON."""

from sqlalchemy import Column, Double, Integer, Table, Text

from rayflow_storage.tables.base import Name, metadata

variable = Table(
    "variable",
    metadata,
    Column("key", Name, primary_key=True),
    Column("description", Text),
    Column("team", Name),
    Column("sealed", Text, nullable=False),
)

connection = Table(
    "connection",
    metadata,
    Column("conn_id", Name, primary_key=True),
    Column("conn_type", Name, nullable=False),
    Column("description", Text),
    Column("host", Text),  # To sort by, without any credentials in it. `sealed` has it whole.
    Column("port", Integer),
    Column("team", Name),
    Column("sealed", Text, nullable=False),
)

# The servers and schedulers that are running, each with what shows that it shares the others' key and storage.
process = Table(
    "process",
    metadata,
    Column("id", Name, primary_key=True),
    Column("role", Name, nullable=False),
    Column("problem", Text),  # A scheduler's, with its parser.
    Column("sealed", Text),
    Column("storage_id", Text),
    Column("seen_at", Double, nullable=False),  # Seconds since 1970, by the database's clock.
)

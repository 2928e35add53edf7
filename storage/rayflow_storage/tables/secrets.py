"""Variables and connections. `sealed` is a Fernet token of the fields that have no column, as JSON."""

from sqlalchemy import Column, Integer, Table, Text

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

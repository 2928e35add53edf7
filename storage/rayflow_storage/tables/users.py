"""Who may log in, and who has."""

from sqlalchemy import Boolean, Column, Index, Table, Text

from rayflow_storage.tables.base import Instant, Json, Name, metadata

user = Table(
    "user_account",
    metadata,
    Column("name", Name, primary_key=True),
    Column("password_hash", Text, nullable=False),
    Column("role", Name, nullable=False),
    Column("created_at", Instant, nullable=False),
)

team = Table(
    "team",
    metadata,
    Column("name", Name, primary_key=True),
    Column("folders", Json, nullable=False),  # It owns the DAGs in these, which are relative to the DAG folder.
    Column("is_private", Boolean, nullable=False),  # Others cannot see its DAGs.
)

token = Table(
    "access_token",
    metadata,
    Column("digest", Name, primary_key=True),  # Whoever reads the database cannot log in with it.
    Column("user_name", Name, nullable=False),
    Column("expires_at", Instant, nullable=False),
    Index(None, "expires_at"),
)

"""Who may log in, and who has."""

from sqlalchemy import Column, Index, Table, Text

from rayflow_storage.tables.base import Instant, Name, metadata

user = Table(
    "user_account",
    metadata,
    Column("name", Name, primary_key=True),
    Column("password_hash", Text, nullable=False),
    Column("role", Name, nullable=False),
    Column("created_at", Instant, nullable=False),
)

token = Table(
    "access_token",
    metadata,
    Column("digest", Name, primary_key=True),  # Whoever reads the database cannot log in with it.
    Column("user_name", Name, nullable=False),
    Column("expires_at", Instant, nullable=False),
    Index(None, "expires_at"),
)

"""Who may log in, who has, and the teams that they are in."""

from sqlalchemy import Boolean, Column, Index, Integer, Table, Text, UniqueConstraint

from rayflow_storage.tables import audit, list_indexes
from rayflow_storage.tables.base import Instant, Json, Name, metadata

__all__ = ["audit", "list_indexes", "login_attempts", "team", "token", "user"]

user = Table(
    "user_account",
    metadata,
    Column("name", Name, primary_key=True),
    Column("password_hash", Text),
    Column("subject", Name),  # Instead of a password: the OpenID Connect provider, and its id for the user.
    Column("role", Name, nullable=False),
    Column("teams", Json, nullable=False),  # Here, so that one row says all that a request may do.
    Column("may_submit_code", Boolean, nullable=False),
    Column("created_at", Instant, nullable=False),
    UniqueConstraint("subject"),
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
    Column("name", Name),  # An API token has one, and a login has none.
    Column("created_at", Instant, nullable=False),
    Column("expires_at", Instant, nullable=False),
    UniqueConstraint("user_name", "name"),
    Index(None, "expires_at"),
)

# In the database, so that more servers do not allow more guesses.
login_attempts = Table(
    "login_attempts",
    metadata,
    Column("key", Name, primary_key=True),  # A digest of the user's name and address.
    Column("made", Integer, nullable=False),
    Column("until", Instant, nullable=False),
)

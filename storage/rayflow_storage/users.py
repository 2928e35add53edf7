"""Users and their tokens."""

from datetime import UTC, datetime

from sqlalchemy import Connection, delete, insert, select

from rayflow_storage.database import upsert
from rayflow_storage.listings.paging import Record
from rayflow_storage.tables.users import token, user


def password_hash(connection: Connection, name: str) -> str | None:
    return connection.execute(select(user.c.password_hash).where(user.c.name == name)).scalar_one_or_none()


def put(connection: Connection, name: str, password_hash: str, role: str) -> None:
    """Add a user, or change one. Whoever logged in with the old password is logged out."""
    values = {"password_hash": password_hash, "role": role}
    row = upsert(connection, user).values(name=name, created_at=datetime.now(UTC), **values)
    connection.execute(row.on_conflict_do_update(index_elements=["name"], set_=values))
    connection.execute(delete(token).where(token.c.user_name == name))


def add_token(connection: Connection, digest: str, user_name: str, expires_at: datetime) -> None:
    connection.execute(delete(token).where(token.c.expires_at <= datetime.now(UTC)))
    connection.execute(insert(token).values(digest=digest, user_name=user_name, expires_at=expires_at))


def remove_token(connection: Connection, digest: str) -> None:
    connection.execute(delete(token).where(token.c.digest == digest))


def holder(connection: Connection, digest: str) -> Record | None:
    """The name and role of a token's user, and when the token expires."""
    query = select(user.c.name, user.c.role, token.c.expires_at).join_from(
        token, user, user.c.name == token.c.user_name
    )
    return connection.execute(query.where(token.c.digest == digest, token.c.expires_at > datetime.now(UTC))).first()

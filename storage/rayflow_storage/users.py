"""Users, their tokens and their attempts to log in."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, bindparam, delete, select, text, update

from rayflow.errors import Conflict, NotFound
from rayflow_storage.database import upsert
from rayflow_storage.listings.paging import Listing, Page, Record, fetch, matches
from rayflow_storage.tables.users import login_attempts, token, user

_USERS_LOCK = 0x52464C55


def take_turn(connection: Connection) -> None:
    """Keep other changes of users and teams out until the transaction ends, for rules that span several rows."""
    if connection.dialect.name != "sqlite":
        connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _USERS_LOCK})


def find(connection: Connection, name: str) -> Record | None:
    return connection.execute(select(user).where(user.c.name == name)).first()


def get(connection: Connection, name: str) -> Record:
    if row := find(connection, name):
        return row
    raise NotFound(f"There is no user {name!r}.")


def with_subject(connection: Connection, subject: str) -> Record | None:
    return connection.execute(select(user).where(user.c.subject == subject)).first()


def page_of(connection: Connection, page: Page, pattern: str | None) -> Listing:
    query = select(user).where(*matches(user.c.name, pattern))
    return fetch(connection, query, page, {"username": user.c.name, "created_at": user.c.created_at}, [user.c.name])


def has_admin(connection: Connection) -> bool:
    return bool(connection.scalar(select(user.c.name).where(user.c.role == "admin").limit(1)))


def add(connection: Connection, name: str, values: Mapping[str, object]) -> None:
    row = upsert(connection, user).values(name=name, created_at=datetime.now(UTC), **values)
    if not connection.scalar(row.on_conflict_do_nothing().returning(user.c.name)):
        raise Conflict(f"There is a user {name!r} already.")


def change(connection: Connection, name: str, values: Mapping[str, object]) -> None:
    """A new password ends the user's logins. API tokens stay."""
    if values:
        connection.execute(update(user).where(user.c.name == name).values(values))
    if "password_hash" in values:
        connection.execute(delete(token).where(token.c.user_name == name, token.c.name.is_(None)))


def remove(connection: Connection, name: str) -> None:
    connection.execute(delete(user).where(user.c.name == name))
    connection.execute(delete(token).where(token.c.user_name == name))


def leave_team(connection: Connection, team: str) -> None:
    for name, teams in connection.execute(select(user.c.name, user.c.teams)).all():
        if team in teams:
            change(connection, name, {"teams": [other for other in teams if other != team]})


def add_token(connection: Connection, digest: str, user_name: str, name: str | None, life: timedelta) -> Record:
    now = datetime.now(UTC)
    connection.execute(delete(token).where(token.c.expires_at <= now))
    values = {"digest": digest, "user_name": user_name, "name": name, "created_at": now, "expires_at": now + life}
    if row := connection.execute(
        upsert(connection, token).values(values).on_conflict_do_nothing().returning(token)
    ).first():
        return row
    raise Conflict(f"{user_name} has a token {name!r} already.")


def token_page(connection: Connection, user_name: str, page: Page) -> Listing:
    query = select(token).where(token.c.user_name == user_name, token.c.name.is_not(None))
    return fetch(connection, query, page, dict(token.c["name", "created_at", "expires_at"].items()), [token.c.name])


def remove_token(connection: Connection, user_name: str, name: str) -> None:
    if not connection.execute(delete(token).where(token.c.user_name == user_name, token.c.name == name)).rowcount:
        raise NotFound(f"{user_name} has no token {name!r}.")


def remove_login(connection: Connection, digest: str) -> None:
    connection.execute(delete(token).where(token.c.digest == digest))


_HOLDER = (
    select(*user.c["name", "role", "teams", "may_submit_code"], token.c.name.label("token_name"))
    .join_from(token, user, user.c.name == token.c.user_name)
    .where(token.c.digest == bindparam("digest"), token.c.expires_at > bindparam("now"))
)


def holder(connection: Connection, digest: str) -> Record | None:
    return connection.execute(_HOLDER, {"digest": digest, "now": datetime.now(UTC)}).first()


def count_attempt(connection: Connection, key: str, window: timedelta) -> Record:
    """The attempts `made`, this one included, in a window that the first of them opened and that lasts `until`."""
    now = datetime.now(UTC)
    connection.execute(delete(login_attempts).where(login_attempts.c.until <= now))
    first = upsert(connection, login_attempts).values(key=key, made=1, until=now + window)
    counted = first.on_conflict_do_update(index_elements=["key"], set_={"made": login_attempts.c.made + 1})
    return connection.execute(counted.returning(login_attempts.c.made, login_attempts.c.until)).one()


def forget_attempts(connection: Connection, key: str) -> None:
    connection.execute(delete(login_attempts).where(login_attempts.c.key == key))

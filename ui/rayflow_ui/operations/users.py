"""Users and their API tokens."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field
from sqlalchemy import Connection

from rayflow.errors import Conflict
from rayflow_storage import teams, users
from rayflow_storage.listings.paging import Record
from rayflow_ui import access
from rayflow_ui.operations.base import Input, Listed, Model, Paging, Pattern, Private, Some
from rayflow_ui.operations.caller import Caller, Forbidden, Role, changes, reads

Password = Annotated[str, Field(min_length=8, max_length=1024)]
Name = Annotated[str, Field(pattern=f"^{access.NAME}$")]


class Rights(Model):
    username: str
    role: Role
    teams: list[str]
    may_submit_code: bool


class User(Rights):
    has_password: bool = Field(description="If not, the user logs in through OpenID Connect or has only API tokens.")
    created_at: datetime


class Users(Listed):
    users: list[User]


class UserFilter(Paging):
    username_pattern: Pattern | None = None


class NewUser(Input):
    username: Name
    password: Private[Password | None] = Field(default=None, description="With none, only API tokens let the user in.")
    role: Role = Role.VIEWER
    teams: Some[str] = []
    may_submit_code: bool = False


class UserChange(Input):
    password: Private[Password | None] = None
    role: Role | None = None
    teams: Some[str] | None = None
    may_submit_code: bool | None = None


class PasswordChange(Input):
    current_password: Private[str]
    password: Private[Password]


class Token(Model):
    name: str
    username: str
    created_at: datetime
    expires_at: datetime


class IssuedToken(Token):
    access_token: str = Field(description="It is not shown again.")


class Tokens(Listed):
    tokens: list[Token]


class NewToken(Input):
    name: Name
    expires_in_days: Annotated[float, Field(gt=0, le=3650)] = 365


@reads(Role.VIEWER)
def get_me(caller: Caller) -> Rights:
    """Who you are, and what you may do."""
    return Rights(
        username=caller.name, role=caller.role, teams=list(caller.teams), may_submit_code=caller.may_submit_code
    )


@changes(Role.VIEWER)
def change_password(caller: Caller, change: PasswordChange) -> None:
    """Your own. It ends your logins, and leaves your API tokens."""
    if not access.try_password(caller.backend, caller.name, change.current_password, ""):
        raise Forbidden("The current password is wrong.")
    hashed = access.hash_password(change.password)
    with caller.write() as connection:
        users.change(connection, caller.name, {"password_hash": hashed})


@reads(Role.ADMIN)
def get_users(caller: Caller, wanted: UserFilter) -> Users:
    with caller.read() as connection:
        rows, total = users.page_of(connection, wanted.page, wanted.username_pattern)
    return Users(users=[_user(row) for row in rows], total_entries=total)


@reads(Role.ADMIN)
def get_user(caller: Caller, username: str) -> User:
    with caller.read() as connection:
        return _user(users.get(connection, username))


@changes(Role.ADMIN)
def post_user(caller: Caller, new: NewUser) -> User:
    values = _columns(new)
    with _keeping_order(caller, new.teams) as connection:
        users.add(connection, new.username, values)
    return get_user(caller, new.username)


@changes(Role.ADMIN)
def patch_user(caller: Caller, username: str, change: UserChange) -> User:
    """It holds from the user's next request on. A new password ends the user's logins."""
    values = _columns(change)
    with _keeping_order(caller, change.teams or []) as connection:
        if users.get(connection, username).subject and values.keys() - {"may_submit_code"}:
            raise Conflict(f"The password, role and teams of {username} are those of the OpenID Connect provider.")
        users.change(connection, username, values)
        return _user(users.get(connection, username))


@changes(Role.ADMIN)
def delete_user(caller: Caller, username: str) -> None:
    """With all of the user's logins and tokens."""
    with _keeping_order(caller, []) as connection:
        users.get(connection, username)
        users.remove(connection, username)


@reads(Role.VIEWER)
def get_tokens(caller: Caller, username: str, wanted: Paging) -> Tokens:
    """Your own, or as an admin anyone's."""
    _require_self(caller, username)
    with caller.read() as connection:
        users.get(connection, username)
        rows, total = users.token_page(connection, username, wanted.page)
    return Tokens(tokens=[Token(**row._asdict(), username=username) for row in rows], total_entries=total)


@changes(Role.VIEWER)
def post_token(caller: Caller, username: str, new: NewToken) -> IssuedToken:
    """For yourself, or as an admin for anyone. It may do what its user may."""
    _require_self(caller, username)
    if caller.token_name:  # Or whoever had stolen it would outlast its revocation.
        raise Forbidden("An API token cannot make another. Log in first.")
    secret, digest = access.new_token()
    with caller.write() as connection:
        users.take_turn(connection)
        users.get(connection, username)
        row = users.add_token(connection, digest, username, new.name, timedelta(days=new.expires_in_days))
    return IssuedToken(**row._asdict(), username=username, access_token=secret)


@changes(Role.VIEWER)
def delete_token(caller: Caller, username: str, name: str) -> None:
    """Every server refuses it from now on."""
    _require_self(caller, username)
    with caller.write() as connection:
        users.remove_token(connection, username, name)


def _require_self(caller: Caller, username: str) -> None:
    if username != caller.name:
        caller.require(Role.ADMIN)


def _columns(given: NewUser | UserChange) -> dict[str, object]:
    values = given.model_dump(mode="json", exclude={"username", "password"}, exclude_none=True)
    if given.teams:
        values["teams"] = sorted(set(given.teams))
    return values | ({"password_hash": access.hash_password(given.password)} if given.password else {})


@contextmanager
def _keeping_order(caller: Caller, team_names: list[str]) -> Iterator[Connection]:
    with caller.write() as connection:
        users.take_turn(connection)
        for name in team_names:
            teams.get(connection, name)
        had_admin = users.has_admin(connection)
        yield connection
        if had_admin and not users.has_admin(connection):
            raise Conflict("That would leave no admin.")


def _user(row: Record) -> User:
    return User(**row._asdict(), username=row.name, has_password=row.password_hash is not None)

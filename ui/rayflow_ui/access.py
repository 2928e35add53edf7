"""Logging in, and who a token stands for. All that this knows is in the database, so several servers may run."""

import hashlib
import re
import secrets
import threading
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection

from rayflow.settings import Oidc
from rayflow_storage import audit, teams, users
from rayflow_ui.backend import Backend
from rayflow_ui.operations.caller import Caller, Forbidden, NotLoggedIn, Role, TooManyAttempts

if TYPE_CHECKING:
    from argon2 import PasswordHasher

ADMIN = "admin"
NAME = r"[A-Za-z0-9_][A-Za-z0-9_.@+-]{0,127}"  # With no colon, so that no user can pass for `Caller.local`.
LOGIN_LIFE = timedelta(hours=24)
MAX_FAILURES = 10  # For one user from one address, within `LOCKOUT` of the first.
LOCKOUT = timedelta(minutes=1)

_hashing = threading.Lock()  # Each hash takes 64 MiB.


def authenticate(backend: Backend, token: str | None) -> Caller:
    """One query and no cache, so that a revoked token or a changed role holds at once."""
    if not token:
        raise NotLoggedIn("Log in first: POST /auth/token, then send the header `Authorization: Bearer TOKEN`.")
    with backend.database.read() as connection:
        row = users.holder(connection, _digest(token))
    if row is None:
        raise NotLoggedIn("The token is unknown, revoked or expired. Log in again.")
    return Caller(backend, row.name, Role(row.role), row.teams, row.may_submit_code, row.token_name)


def prepare_admin(backend: Backend, password: str | None) -> str | None:
    """Make `password` the admin's. With none given and no admin there, make one up and return it."""
    with backend.database.read() as connection:
        stored, has_admin = users.find(connection, ADMIN), users.has_admin(connection)
    if has_admin if password is None else stored and _verify(stored.password_hash, password):
        return None
    chosen = password or secrets.token_urlsafe(15)
    values = {"password_hash": hash_password(chosen), "subject": None, "role": Role.ADMIN.value}
    with backend.database.write() as connection:
        users.take_turn(connection)
        if password is None and users.has_admin(connection):
            return None  # Another server came first.
        current = users.find(connection, ADMIN)
        if password and current and current != stored and _verify(current.password_hash, password):
            return None  # So it did with the same password, and to set that again would end the logins since.
        if current:
            users.change(connection, ADMIN, values)
        else:
            users.add(connection, ADMIN, values | {"teams": [], "may_submit_code": True})
        audit.add(connection, [audit.Entry(Caller.local(backend).name, "set_admin_password")])
    return None if password else chosen


def log_in(backend: Backend, name: str, password: str, address: str) -> str:
    """Return a new token."""
    if checked := try_password(backend, name, password, address):
        with backend.database.write() as connection:
            users.take_turn(connection)
            row = users.find(connection, name)
            if row and row.password_hash == checked:  # It may have changed while it was checked.
                return _admit(connection, name, {"address": address})
    raise NotLoggedIn("Wrong user name or password.")


def log_in_by_claims(backend: Backend, oidc: Oidc, claims: Mapping[str, Any], address: str) -> str:
    """Return a new token for someone whom the provider has vouched for. Their groups set their role and teams."""
    claimed = claims.get(oidc.groups_claim) or []
    groups = {str(group) for group in (claimed if isinstance(claimed, list) else [claimed])}
    roles = [Role(role) for role in (oidc.default_role, *map(oidc.roles.get, groups)) if role]
    subject = f"{oidc.issuer} {claims['sub']}"
    with backend.database.write() as connection:
        users.take_turn(connection)
        known = users.with_subject(connection, subject)
        if roles:
            there = {row.name for row in teams.every(connection)}
            values = {
                "role": max(roles, key=lambda role: role.rank).value,
                "teams": sorted(there.intersection(map(oidc.teams.get, groups))),
            }
            name = known.name if known else _free_name(connection, claims)
            if known:
                users.change(connection, name, values)
            else:
                users.add(connection, name, values | {"subject": subject, "may_submit_code": False})
            return _admit(connection, name, {"address": address, "issuer": oidc.issuer} | values)
        if known:
            users.remove(connection, known.name)
            audit.add(connection, [audit.Entry(known.name, "delete_user", {"username": known.name})])
    raise Forbidden("None of your groups has a role in Rayflow.")


def log_out(backend: Backend, token: str) -> None:
    with backend.database.write() as connection:
        users.remove_login(connection, _digest(token))


def try_password(backend: Backend, name: str, password: str, address: str) -> str | None:
    """The stored hash, if the password fits it. An attempt counts before it is checked, so that none goes uncounted."""
    key = _digest(f"{address} {name}")
    with backend.database.write() as connection:
        attempts, row = users.count_attempt(connection, key, LOCKOUT), users.find(connection, name)
    if attempts.made > MAX_FAILURES:
        seconds = int((attempts.until - datetime.now(UTC)).total_seconds()) + 1
        raise TooManyAttempts(f"Too many failed logins. Try again in {seconds} seconds.")
    stored: str | None = row.password_hash if row else None
    if not _verify(stored, password):
        return None
    with backend.database.write() as connection:
        users.forget_attempts(connection, key)
    return stored


def hash_password(password: str) -> str:
    with _hashing:
        return _hasher().hash(password)


def new_token() -> tuple[str, str]:
    """A token, and the digest to store."""
    token = f"rf_{secrets.token_urlsafe(32)}"
    return token, _digest(token)


def _admit(connection: Connection, name: str, details: dict[str, Any]) -> str:
    token, digest = new_token()
    users.add_token(connection, digest, name, None, LOGIN_LIFE)
    audit.add(connection, [audit.Entry(name, "log_in", details)])
    return token


def _free_name(connection: Connection, claims: Mapping[str, Any]) -> str:
    """People can often choose these claims, so a name never leads to an account that exists."""
    for name in (claims.get("preferred_username"), claims.get("email"), f"oidc-{_digest(str(claims['sub']))[:12]}"):
        if isinstance(name, str) and re.fullmatch(NAME, name) and name != ADMIN and not users.find(connection, name):
            return name
    raise Forbidden("Your name is taken by another user.")


@cache
def _hasher() -> "PasswordHasher":
    from argon2 import PasswordHasher

    return PasswordHasher()


def _verify(stored: str | None, password: str) -> bool:
    from argon2.exceptions import VerifyMismatchError

    if stored is None:
        hash_password(password)  # So that the time taken does not tell which users there are.
        return False
    with _hashing, suppress(VerifyMismatchError):
        return _hasher().verify(stored, password)
    return False


def _digest(text: str) -> str:
    # A token is random and long, so a fast hash is enough.
    return hashlib.sha256(text.encode()).hexdigest()

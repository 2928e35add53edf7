"""Logging in, and who a token stands for."""

import asyncio
import hashlib
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from functools import cached_property

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError
from starlette.concurrency import run_in_threadpool

from rayflow.errors import BadInput
from rayflow_storage import users
from rayflow_storage.database import Database

ADMIN = "admin"
TOKEN_LIFE = timedelta(hours=24)
MAX_FAILURES = 10  # For one user from one address, within `LOCKOUT` seconds of the first.
LOCKOUT = 60
_TRUST = 5  # Seconds for which a token that was looked up is not looked up again.


class Role(IntEnum):
    """Each may do all that those before it may."""

    VIEWER = 1
    USER = 2
    OPERATOR = 3
    ADMIN = 4


@dataclass(frozen=True, slots=True)
class User:
    name: str
    role: Role


class NotLoggedIn(BadInput):
    pass


class Forbidden(BadInput):
    pass


class TooManyAttempts(BadInput):
    pass


class Access:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._hasher = PasswordHasher()
        self._turn = asyncio.Lock()  # A hash takes 64 MiB, and guesses made side by side must all be counted.
        self._failures: dict[tuple[str, str], tuple[float, int]] = {}
        self._trusted: dict[str, tuple[User, float]] = {}

    def prepare_admin(self, password: str | None) -> str | None:
        """Make `password` the admin's. With none given and none stored, make one up and return it."""
        with self._database.read() as connection:
            stored = users.password_hash(connection, ADMIN)
        if stored and (password is None or self._verify(stored, password)):
            return None
        chosen = password or secrets.token_urlsafe(15)
        self.put_user(ADMIN, chosen, Role.ADMIN)
        return None if password else chosen

    def put_user(self, name: str, password: str, role: Role) -> None:
        hashed = self._hasher.hash(password)
        with self._database.write() as connection:
            users.put(connection, name, hashed, role.name.lower())

    async def log_in(self, name: str, password: str, address: str) -> str:
        """Return a new token."""
        async with self._turn:
            now, caller = time.monotonic(), (_digest(name), address)
            self._failures = {key: entry for key, entry in self._failures.items() if entry[0] > now}
            until, failures = self._failures.get(caller, (now + LOCKOUT, 0))
            if failures >= MAX_FAILURES:
                raise TooManyAttempts(f"Too many failed logins. Try again in {int(until - now) + 1} seconds.")
            if token := await run_in_threadpool(self._issue, name, password):
                self._failures.pop(caller, None)
                return token
            self._failures[caller] = until, failures + 1
        raise NotLoggedIn("Wrong user name or password.")

    async def log_out(self, token: str) -> None:
        await run_in_threadpool(self._revoke, _digest(token))
        self._trusted.pop(_digest(token), None)

    async def require(self, token: str | None, role: Role) -> User:
        if not token:
            raise NotLoggedIn("Log in first: POST /auth/token, then send the header `Authorization: Bearer TOKEN`.")
        digest = _digest(token)
        user, until = self._trusted.get(digest, (None, 0))
        if user is None or time.monotonic() >= until:
            user, life = await run_in_threadpool(self._look_up, digest)
            if len(self._trusted) > 10_000:
                self._trusted.clear()
            self._trusted[digest] = user, time.monotonic() + min(life, _TRUST)
        if user.role < role:
            raise Forbidden(f"This takes the role {role.name.lower()}, and {user.name} is a {user.role.name.lower()}.")
        return user

    def _look_up(self, digest: str) -> tuple[User, float]:
        with self._database.read() as connection:
            row = users.holder(connection, digest)
        if row is None:
            raise NotLoggedIn("The token is unknown or has expired. Log in again.")
        return User(row.name, Role[row.role.upper()]), (row.expires_at - datetime.now(UTC)).total_seconds()

    def _issue(self, name: str, password: str) -> str | None:
        with self._database.read() as connection:
            stored = users.password_hash(connection, name)
        if not self._verify(stored or self._decoy, password):
            return None
        token = secrets.token_urlsafe(32)
        with self._database.write() as connection:
            users.add_token(connection, _digest(token), name, datetime.now(UTC) + TOKEN_LIFE)
        return token

    def _revoke(self, digest: str) -> None:
        with self._database.write() as connection:
            users.remove_token(connection, digest)

    @cached_property
    def _decoy(self) -> str:
        """Checked for an unknown user, so that the time taken does not tell which users there are."""
        return self._hasher.hash(secrets.token_bytes())

    def _verify(self, stored: str, password: str) -> bool:
        with suppress(VerifyMismatchError):
            return self._hasher.verify(stored, password)
        return False


def _digest(text: str) -> str:
    # A token is random and long, so a fast hash is enough.
    return hashlib.sha256(text.encode()).hexdigest()

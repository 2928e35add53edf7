"""Who is asking, and the marks that hold each operation to what they may do."""

import getpass
import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from functools import cached_property, wraps
from typing import Any, Self, TypeVar, cast

from pydantic import BaseModel
from sqlalchemy import Connection

from rayflow.errors import Forbidden as Forbidden
from rayflow.errors import NotLoggedIn as NotLoggedIn
from rayflow.errors import TooManyAttempts as TooManyAttempts
from rayflow.protocol.requests import Reply, Request
from rayflow_actors.wire import Disconnected
from rayflow_storage import audit, teams
from rayflow_storage.listings import dags
from rayflow_storage.teams import Sight
from rayflow_ui.backend import Backend

ANY = "~"  # In the place of a DAG's or run's id.

_SUBJECT = ("dag_id", "run_id", "task_id", "map_index")
_TOLD_ITEMS = 100
_TOLD_CHARACTERS = 1000


class Role(StrEnum):
    """Each may do all that those before it may."""

    VIEWER = "viewer"
    USER = "user"
    OPERATOR = "operator"
    ADMIN = "admin"

    @property
    def rank(self) -> int:
        return list(Role).index(self)


@dataclass
class Change:
    """A change under way, and what the audit log is to say of it."""

    entry: audit.Entry
    dag_ids: Collection[str] | None = None  # If it is to several DAGs, each gets the entry.
    has_acted: bool = False
    is_logged: bool = False

    def entries(self) -> list[audit.Entry]:
        return [self.entry] if self.dag_ids is None else [replace(self.entry, dag_id=each) for each in self.dag_ids]


@dataclass(frozen=True)
class Caller:
    """Made anew for each request or command, so that it is never out of date."""

    backend: Backend
    name: str
    role: Role
    teams: Collection[str] = ()
    may_submit_code: bool = False
    token_name: str | None = None  # Of the API token, if it came with one.
    _change: Change | None = field(default=None, repr=False)

    @classmethod
    def local(cls, backend: Backend) -> Self:
        """Whoever can open the database can do anything. They are logged under their name on this machine."""
        try:
            name = getpass.getuser()
        except (KeyError, OSError):  # A container's user may have none.
            name = "unknown"
        return cls(backend, f"local:{name}", Role.ADMIN, may_submit_code=True)

    @property
    def is_admin(self) -> bool:
        return self.role is Role.ADMIN

    @cached_property
    def sight(self) -> Sight:
        if self.is_admin:
            return Sight()
        with self.read() as connection:
            return teams.sight(connection, self.teams)

    def require(self, role: Role) -> None:
        if self.role.rank < role.rank:
            raise Forbidden(f"This takes the role {role}, and {self.name} has the role {self.role}.")

    def require_code_right(self) -> None:
        if not self.may_submit_code:
            raise Forbidden(f"{self.name} may not submit code. An admin can grant that right.")

    def owns(self, team: str | None) -> bool:
        """What belongs to no team belongs to all."""
        return team is None or self.is_admin or team in self.teams

    def require_team(self, team: str | None, what: str) -> None:
        if not self.owns(team):
            raise Forbidden(f"{what} belongs to team {team!r}, and {self.name} is not in it.")

    def check_dag(self, dag_id: str) -> None:
        """A DAG that is hidden is refused exactly as one that does not exist. In a change, it must be the caller's."""
        if self.is_admin:
            return
        with self.read() as connection:
            owner = teams.owner_of(connection, dag_id)
        if owner is None or (owner.is_private and not self.owns(owner.team)):
            raise dags.missing(dag_id)
        if self._change:
            self.require_team(owner.team, f"DAG {dag_id!r}")

    def read(self) -> AbstractContextManager[Connection]:
        return self.backend.database.read()

    @property
    def change(self) -> Change:
        assert self._change, "Only an operation that is marked @changes may change anything."
        return self._change

    @contextmanager
    def write(self, begin: Callable[..., AbstractContextManager[Connection]] | None = None) -> Iterator[Connection]:
        """A transaction that also commits the audit entry. `begin` takes the database, and starts a special one."""
        change, database = self.change, self.backend.database
        with begin(database) if begin else database.write() as connection:
            yield connection
            if not change.is_logged:
                audit.add(connection, change.entries())
        change.is_logged = True

    def send(self, dag_id: str, command: Request[Reply]) -> Reply:
        change = self.change
        try:
            reply = self.backend.gateway.send(dag_id, command)
        except Disconnected:
            change.has_acted = True  # Or perhaps not, which the entry will say.
            raise
        change.has_acted |= not getattr(command, "dry_run", False)
        return reply


Operation = TypeVar("Operation", bound=Callable[..., Any])

ROLES: dict[Callable[..., Any], Role] = {}  # Of every operation that has been imported.


def reads(role: Role, *, may_be_new: bool = False) -> Callable[[Operation], Operation]:
    """With a `dag_id`, the caller must be able to see that DAG. A list passes `caller.sight` to its query.

    If the DAG `may_be_new`, the operation itself checks whose the id is.
    """

    def mark(function: Operation) -> Operation:
        names = list(inspect.signature(function).parameters)[1:]

        @wraps(function)
        def operation(caller: Caller, /, *args: Any, **kwargs: Any) -> Any:
            caller.require(role)
            dag_id = None if may_be_new else _subject(dict(zip(names, args, strict=False)) | kwargs).get("dag_id")
            if dag_id not in (None, ANY) and not (caller._change and caller._change.entry.dag_id == dag_id):
                replace(caller, _change=None).check_dag(str(dag_id))
            return function(caller, *args, **kwargs)

        ROLES[operation] = role
        return cast("Operation", operation)

    return mark


def changes(role: Role, *, is_urgent: bool = False, may_be_new: bool = False) -> Callable[[Operation], Operation]:
    """With a `dag_id`, that DAG must be the caller's. The audit log gets the operation's name and arguments.

    A `dry_run` is not logged, and a failure only if it may have changed something. If the change `is_urgent`, a task
    is about to start, and the entry lets that task's commit go first. `may_be_new` is as for `reads`.
    """

    def mark(function: Operation) -> Operation:
        names = list(inspect.signature(function).parameters)[1:]

        @wraps(function)
        def operation(caller: Caller, /, *args: Any, **kwargs: Any) -> Any:
            caller.require(role)
            given = dict(zip(names, args, strict=False)) | kwargs
            subject, details = _subject(given), _details(given)
            if caller.token_name:
                details["api_token"] = caller.token_name
            change = Change(audit.Entry(caller.name, function.__name__, details, **subject))
            caller = replace(caller, _change=change)
            if "dag_id" in subject and not may_be_new:
                caller.check_dag(subject["dag_id"])
            try:
                result = function(caller, *args, **kwargs)
                change.has_acted = not details.get("dry_run")
                return result
            except BaseException as error:
                details["interrupted_by"] = type(error).__name__
                raise
            finally:
                if change.has_acted and not change.is_logged:
                    journal = caller.backend.journal
                    (journal.write_soon if is_urgent else journal.write)(change.entries())

        ROLES[operation] = role
        return cast("Operation", operation)

    return mark


def _subject(given: dict[str, Any]) -> dict[str, Any]:
    in_bodies = (vars(each) for each in given.values() if isinstance(each, BaseModel))
    named = {"dag_id": next((fields["dag_id"] for fields in in_bodies if "dag_id" in fields), None)} | given
    return {name: named[name] for name in _SUBJECT if named.get(name) is not None}


def _details(given: dict[str, Any]) -> dict[str, Any]:
    details: dict[str, Any] = {}
    for name, value in given.items():
        told = _told(value)
        details |= told if isinstance(value, BaseModel) else {name: told}
    return {name: value for name, value in details.items() if name not in _SUBJECT and value not in (None, [])}


def _told(value: Any) -> Any:
    """An argument as the audit log has it. Of a field that is marked `Private`, it says only that it was given."""
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        shown = (name for name in fields if name in value.model_fields_set or name == "dry_run")
        return {name: _told(getattr(value, name)) if fields[name].repr else "***" for name in shown}
    if isinstance(value, list | tuple | set):
        return [_told(each) for each in list(value)[:_TOLD_ITEMS]]
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, str):
        return value[:_TOLD_CHARACTERS]
    return value if value is None or isinstance(value, int | float) else "***"

"""Teams."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import AfterValidator, Field
from sqlalchemy import Connection

from rayflow.errors import Conflict, NotFound
from rayflow_actors.commands import DagsChanged
from rayflow_storage import teams, users
from rayflow_storage.listings.paging import Record
from rayflow_ui.operations.base import Input, Listed, Model, Paging, Some
from rayflow_ui.operations.caller import Caller, Forbidden, Role, changes, reads


def _folder(text: str) -> str:
    path = posixpath.normpath(text.strip())
    if path.startswith("/") or path.split("/")[0] in (".", ".."):
        raise ValueError("give a folder inside the DAG folder, relative to it")
    return path


Folders = Some[Annotated[str, Field(max_length=1000), AfterValidator(_folder)]]


class Team(Model):
    name: str
    folders: list[str] = Field(description="It owns the DAGs in these, which are relative to the DAG folder.")
    is_private: bool = Field(description="Only its members and admins can see its DAGs and pools.")


class Teams(Listed):
    teams: list[Team]


class NewTeam(Input):
    name: str = Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$", max_length=50)
    folders: Folders = []
    is_private: bool = False


class TeamChange(Input):
    folders: Folders | None = None
    is_private: bool | None = None


@reads(Role.VIEWER)
def get_teams(caller: Caller, wanted: Paging) -> Teams:
    with caller.read() as connection:
        rows, total = teams.page_of(connection, wanted.page, caller.sight)
    return Teams(teams=[_team(row) for row in rows], total_entries=total)


@reads(Role.VIEWER)
def get_team(caller: Caller, name: str) -> Team:
    if name in caller.sight.hidden:
        raise NotFound(f"There is no team {name!r}.")
    with caller.read() as connection:
        return _team(teams.get(connection, name))


@changes(Role.ADMIN)
def post_team(caller: Caller, new: NewTeam) -> Team:
    with _changing(caller, moves_folders=bool(new.folders)) as connection:
        teams.add(connection, new.model_dump())
    return get_team(caller, new.name)


@changes(Role.ADMIN)
def patch_team(caller: Caller, name: str, change: TeamChange) -> Team:
    with _changing(caller, moves_folders=change.folders is not None) as connection:
        teams.get(connection, name)
        teams.change(connection, name, change.model_dump(exclude_none=True))
    return get_team(caller, name)


@changes(Role.ADMIN)
def delete_team(caller: Caller, name: str) -> None:
    """It must own nothing."""
    with _changing(caller, moves_folders=True) as connection:
        teams.get(connection, name)
        teams.remove(connection, name)
        users.leave_team(connection, name)


def check_owner(caller: Caller, connection: Connection, team: str | None) -> None:
    """Within a write: whether the caller may give something to this team."""
    if team is not None:
        if not caller.owns(team):
            raise Forbidden(f"{caller.name} is not in a team {team!r}.")
        users.take_turn(connection)
        teams.get(connection, team)


@contextmanager
def _changing(caller: Caller, *, moves_folders: bool) -> Iterator[Connection]:
    """To find what a folder's move takes along, every DAG is read."""
    from rayflow_storage import catalog

    with caller.write(catalog.writing) as connection:
        users.take_turn(connection)
        yield connection
        if not moves_folders:
            return
        owners: dict[str, str] = {}
        for row in teams.every(connection):
            for folder in row.folders:
                if (other := owners.setdefault(folder, row.name)) != row.name:
                    raise Conflict(f"The folder {folder!r} cannot belong to both {other!r} and {row.name!r}.")
        moved = catalog.assign_teams(connection)
    if moved:
        caller.backend.gateway.tell_all(DagsChanged(dag_ids=tuple(moved) if len(moved) <= 1000 else None))


def _team(row: Record) -> Team:
    return Team(**row._asdict())

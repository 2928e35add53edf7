"""What a page is made from, and what it gives."""

from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlencode
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ValidationError
from starlette.datastructures import QueryParams
from starlette.requests import Request

from rayflow.errors import BadInput
from rayflow_ui.operations.base import MAX_INT, Paging
from rayflow_ui.operations.caller import Caller, Role

Model = TypeVar("Model", bound=BaseModel)
Filter = TypeVar("Filter", bound=Paging)


@dataclass(frozen=True)
class Visit:
    caller: Caller
    path: str
    query: QueryParams
    zone: tzinfo

    @classmethod
    def of(cls, request: Request, caller: Caller) -> Self:
        zone = zone_named(request.cookies.get("rayflow_zone", ""), UTC)
        return cls(caller, quote(request.scope["path"], safe="/:+"), request.query_params, zone)

    @property
    def likeness(self) -> object:
        """Visits that agree in this are shown the same live page, so none of those may show the user's name."""
        return self.path, str(self.query), self.zone, self.caller.role, frozenset(self.caller.teams)

    def may(self, role: str, team: str | None = None) -> bool:
        return self.caller.role.rank >= Role(role).rank and self.caller.owns(team)

    def get(self, name: str) -> str | None:
        return self.query.get(name, "").strip() or None

    def some(self, name: str) -> list[str]:
        return [each.strip() for each in self.query.getlist(name) if each.strip()]

    def number(self, name: str) -> int | None:
        if (text := self.get(name)) is None:
            return None
        if len(text) > 10 or not text.removeprefix("-").isdecimal() or abs(int(text)) > MAX_INT:
            raise BadInput(f"{name} in the address must be a whole number.")
        return int(text)

    def wanted(self, kind: type[Filter], **fields: object) -> Filter:
        return checked(kind, offset=self.number("offset") or 0, **fields)

    def link(self, **changes: object) -> str:
        """This page with other parameters. It begins at its first entry again, unless `offset` is among them."""
        given: dict[str, object] = {name: self.some(name) for name in self.query if name != "offset"}
        query = urlencode({name: value for name, value in (given | changes).items() if value}, doseq=True)
        return f"{self.path}?{query}" if query else self.path


class Page:
    def __init__(self, template: str, title: str, /, **context: Any) -> None:
        self.template, self.title, self.context = template, title, context


def zone_named(name: str, otherwise: tzinfo) -> tzinfo:
    try:
        return ZoneInfo(name) if name else otherwise
    except (KeyError, ValueError, OSError):
        return otherwise


def checked(kind: type[Model], /, **fields: object) -> Model:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        name = f"Bad {problem['loc'][0]}: " if problem["loc"] else ""
        raise BadInput(f"{name}{problem['msg'].removeprefix('Value error, ')}.") from None


def link(dag_id: str, run_id: str | None = None, task_id: str | None = None, map_index: int = -1) -> str:
    parts = zip(("dags", "runs", "tasks"), (dag_id, run_id, task_id), strict=True)
    path = "".join(f"/{kind}/{quote(name, safe=':+')}" for kind, name in parts if name)
    return f"{path}/mapped/{map_index}" if map_index >= 0 else path

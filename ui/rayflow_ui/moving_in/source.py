"""Airflow 3's REST API, as far as an import reads it."""

import time
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from rayflow.client.http import Http, segment
from rayflow.errors import BadInput, NotFound, NotLoggedIn, TooManyAttempts, Unavailable

T = TypeVar("T")
Moment = Annotated[datetime, Meta(tz=True)]

_PAGE = 1000  # Airflow gives what its `maximum_page_limit` allows, which is 100 by default.
_PAUSES = (0.5, 2, 8)  # Seconds before each further try of a request.


class Dag(Struct):
    dag_id: str
    is_paused: bool
    scheduling_state: str | None = None

    @property
    def is_active(self) -> bool:
        return not self.is_paused and self.scheduling_state != "draining"


class Task(Struct):
    task_id: str


class Run(Struct):
    dag_run_id: str
    run_type: str
    state: str
    run_after: Moment
    logical_date: Moment | None = None
    data_interval_start: Moment | None = None
    data_interval_end: Moment | None = None
    queued_at: Moment | None = None
    start_date: Moment | None = None
    end_date: Moment | None = None
    conf: dict[str, Any] | None = None
    triggered_by: str | None = None
    triggering_user_name: str | None = None
    note: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.state in ("success", "failed")


class Instance(Struct):
    dag_run_id: str
    task_id: str
    map_index: int
    state: str | None
    try_number: int
    max_tries: int
    scheduled_when: Moment | None = None
    start_date: Moment | None = None
    end_date: Moment | None = None
    hostname: str | None = None
    rendered_map_index: str | None = None
    note: str | None = None


class Variable(Struct):
    key: str
    value: str | None = None
    description: str | None = None
    team_name: str | None = None


class Connection(Struct):
    connection_id: str
    conn_type: str
    description: str | None = None
    host: str | None = None
    login: str | None = None
    password: str | None = None
    schema: str | None = None
    port: int | None = None
    extra: str | None = None
    team_name: str | None = None


class Pool(Struct):
    name: str
    slots: int
    description: str | None = None
    include_deferred: bool = False
    team_name: str | None = None


class Airflow:
    """Any thread may use it."""

    def __init__(self, url: str, token: str | None, username: str | None, password: str | None) -> None:
        try:
            self._http = Http(url, token, username=username, password=password, timeout=120)
        except BadInput as error:
            raise BadInput(str(error).replace("rayflow.example", "airflow.example")) from None
        self.url = self._http.url

    def close(self) -> None:
        self._http.close()

    def dags(self) -> list[Dag]:
        """The first request, so it is what finds a wrong address or login."""
        try:
            self._get("/dags", {"limit": 1}, pauses=())
        except NotLoggedIn as error:
            raise NotLoggedIn(f"Airflow refused the login: {error}") from None
        except NotFound:
            raise self._is_no_airflow() from None
        return list(self._list("/dags", "dags", Dag, order_by="dag_id"))

    def is_scheduling(self) -> bool:
        """By its scheduler's heartbeat. Only a plain no counts as one."""
        return bool(self._get("/monitor/health", {}).get("scheduler", {}).get("status") != "unhealthy")

    def task_ids(self, dag_id: str) -> set[str]:
        return {task.task_id for task in self._list(f"/dags/{segment(dag_id)}/tasks", "tasks", Task)}

    def runs(self, dag_id: str, since: datetime | None) -> list[Run]:
        """Oldest first. Whatever `since` says, it has those that are unfinished and those that the next ones follow."""
        path = f"/dags/{segment(dag_id)}/dagRuns"
        found = list(self._list(path, "dag_runs", Run, order_by="id", run_after_gte=since))
        if since:
            found += self._list(path, "dag_runs", Run, order_by="id", state=["queued", "running"])
            for kinds in (["scheduled"], ["scheduled", "backfill"], None):
                latest = {"order_by": "-logical_date", "logical_date_lte": since, "run_type": kinds, "limit": 1}
                found += self._items(self._get(path, latest | {"state": ["success", "failed"]}), "dag_runs", Run)
        return sorted({run.dag_run_id: run for run in found}.values(), key=lambda run: run.run_after)

    def instances(self, dag_id: str, first: datetime, last: datetime) -> Iterator[Instance]:
        """Those of all runs whose `run_after` is in a span, which takes far fewer requests than one for each run."""
        path = f"/dags/{segment(dag_id)}/dagRuns/~/taskInstances"
        return self._list(path, "task_instances", Instance, order_by="id", run_after_gte=first, run_after_lte=last)

    def variables(self) -> list[Variable]:
        return list(self._list("/variables", "variables", Variable, order_by="key"))

    def connections(self) -> list[Connection]:
        return list(self._list("/connections", "connections", Connection, order_by="id"))

    def pools(self) -> list[Pool]:
        return list(self._list("/pools", "pools", Pool, order_by="id"))

    def _list(self, path: str, name: str, kind: type[T], **query: Any) -> Iterator[T]:
        """By cursor where Airflow has one, since an offset costs it all the rows before. Elsewhere that is ignored."""
        cursor, offset = "", 0
        while True:
            page = self._get(path, query | {"limit": _PAGE, "cursor": cursor, "offset": offset})
            items = self._items(page, name, kind)
            yield from items
            cursor, offset = page.get("next_cursor") or "", offset + len(items)
            if not items or not (cursor or ("next_cursor" not in page and offset < page.get("total_entries", 0))):
                return

    def _items(self, page: dict[str, Any], name: str, kind: type[T]) -> list[T]:
        try:
            return msgspec.convert(page.get(name), list[kind])  # type: ignore[valid-type]
        except msgspec.ValidationError as error:
            raise BadInput(f"Airflow's list of {name} is not as expected: {error}") from None

    def _get(self, path: str, query: dict[str, Any], pauses: tuple[float, ...] = _PAUSES) -> dict[str, Any]:
        try:
            with self._http.open("GET", f"/api/v2{path}", query=query) as response:
                return msgspec.json.decode(response.read(), type=dict[str, Any])
        except (ValueError, KeyError, msgspec.DecodeError):  # The first two from the answer to the login.
            raise self._is_no_airflow() from None
        except (Unavailable, TooManyAttempts):
            if not pauses:
                raise
        time.sleep(pauses[0])
        return self._get(path, query, pauses[1:])

    def _is_no_airflow(self) -> BadInput:
        return BadInput(f"{self.url} does not answer as Airflow 3's API does. Airflow 2's is not supported.")

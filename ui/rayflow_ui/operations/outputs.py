"""What tasks leave behind: XComs, links and logs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from rayflow.errors import BadInput, Conflict, NotFound
from rayflow.protocol.work import Value
from rayflow_actors.commands import SetXCom
from rayflow_storage import logs, xcoms
from rayflow_storage.listings import instances
from rayflow_storage.listings.paging import Record
from rayflow_ui.operations.base import Count, Input, Listed, MapIndex, Model, Paging, Pattern, Private
from rayflow_ui.operations.caller import ANY, Caller, Role, changes, reads
from rayflow_ui.operations.instances import RunView

_LINK = "_link_"
_TOKEN = re.compile(r"([0-9]{1,9})\.([0-9]{1,9})")
_PLACE = re.compile(r"(.*)/(-1|[0-9]{1,9})/([0-9]{1,9})/([^/]*)")

Places = Annotated[tuple[str, ...], Field(max_length=500)]


class XCom(Model):
    key: str
    timestamp: datetime
    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    dag_display_name: str
    task_display_name: str
    logical_date: datetime | None
    run_after: datetime


class XComWithValue(XCom):
    value: Any


class XComs(Listed):
    xcom_entries: list[XCom]


class XComFilter(Paging):
    xcom_key: str | None = None
    xcom_key_pattern: Pattern | None = None
    map_index: MapIndex | None = None


class XComChange(Input):
    value: Private[Any]
    map_index: MapIndex = -1


class NewXCom(XComChange):
    key: Annotated[str, Field(min_length=1, max_length=xcoms.MAX_KEY_LENGTH)]


class Links(Listed):
    extra_links: dict[str, str]


@dataclass
class LogText:
    """Iterate over it once. A worker may replace its last piece with a longer one, so a place is within a piece."""

    _pieces: Iterator[str]
    _piece: int
    _characters: int
    _goes_on: bool

    def __iter__(self) -> Iterator[str]:
        for number, text in enumerate(self._pieces, self._piece):
            seen = self._characters if number == self._piece else 0
            self._piece, self._characters = number, len(text)
            yield text[seen:]

    @property
    def token(self) -> str | None:
        """Where to go on from. None if the try is over."""
        return f"{self._piece}.{self._characters}" if self._goes_on else None


@reads(Role.VIEWER)
def get_xcom_entries(caller: Caller, dag_id: str, run_id: str, task_id: str, wanted: XComFilter) -> XComs:
    """With `~` as the task's id, those of the whole run."""
    view = RunView.of(caller, dag_id, run_id)
    if task_id != ANY:
        view.require_task(task_id)
    with caller.read() as connection:
        rows, total = instances.xcom_page(
            connection,
            view.run.key,
            None if task_id == ANY else task_id,
            wanted.page,
            wanted.xcom_key,
            wanted.map_index,
            wanted.xcom_key_pattern,
        )
    return XComs(xcom_entries=[_xcom(view, row) for row in rows], total_entries=total)


@reads(Role.VIEWER)
def get_xcom_entry(
    caller: Caller,
    dag_id: str,
    run_id: str,
    task_id: str,
    key: str,
    map_index: MapIndex = -1,
    deserialize: bool = False,
    stringify: bool = False,
) -> XComWithValue:
    """The value is plain JSON with or without `deserialize`. A pickle is never loaded: it shows its type and shape."""
    view = RunView.of(caller, dag_id, run_id)
    row = _stored(caller, view, task_id, map_index, key)
    value = caller.backend.plain(xcoms.value_of(row))
    return XComWithValue(**vars(_xcom(view, row)), value=str(value) if stringify else value)


@changes(Role.USER)
def create_xcom_entry(caller: Caller, dag_id: str, run_id: str, task_id: str, new: NewXCom) -> XComWithValue:
    view = RunView.of(caller, dag_id, run_id)
    view.row(task_id, new.map_index)
    with caller.read() as connection:
        if instances.get_xcom(connection, view.key(task_id, new.map_index), new.key):
            raise Conflict(f"Task {task_id!r} has an XCom {new.key!r} in this run already.")
    _set(caller, view, task_id, new.map_index, new.key, _encoded(new.value))
    return get_xcom_entry(caller, dag_id, run_id, task_id, new.key, new.map_index)


@changes(Role.USER)
def update_xcom_entry(
    caller: Caller, dag_id: str, run_id: str, task_id: str, key: str, change: XComChange
) -> XComWithValue:
    view = RunView.of(caller, dag_id, run_id)
    _stored(caller, view, task_id, change.map_index, key)
    _set(caller, view, task_id, change.map_index, key, _encoded(change.value))
    return get_xcom_entry(caller, dag_id, run_id, task_id, key, change.map_index)


@changes(Role.USER)
def delete_xcom_entry(
    caller: Caller, dag_id: str, run_id: str, task_id: str, key: str, map_index: MapIndex = -1
) -> None:
    view = RunView.of(caller, dag_id, run_id)
    _stored(caller, view, task_id, map_index, key)
    _set(caller, view, task_id, map_index, key, None)


@reads(Role.VIEWER)
def get_extra_links(caller: Caller, dag_id: str, run_id: str, task_id: str, map_index: MapIndex = -1) -> Links:
    """Those of the latest try. A page that shows them must still check each one's scheme."""
    view = RunView.of(caller, dag_id, run_id)
    view.row(task_id, map_index)
    with caller.read() as connection:
        rows = instances.xcoms_beginning(connection, view.key(task_id, map_index), _LINK)
    values = {row.key.removeprefix(_LINK): caller.backend.plain(xcoms.value_of(row)) for row in rows}
    links = {name: url for name, url in values.items() if url and isinstance(url, str)}
    return Links(extra_links=links, total_entries=len(links))


@reads(Role.VIEWER)
def read_log(
    caller: Caller, dag_id: str, run_id: str, task_id: str, try_number: Count, map_index: int = -1, token: str = "0.0"
) -> LogText:
    """A try's output so far: all of it, or what follows the `token` of an earlier read."""
    return _read_logs(caller, dag_id, run_id, [(logs.Try(task_id, map_index, try_number), token)])[0]


@reads(Role.VIEWER)
def stream_logs(caller: Caller, dag_id: str, run_id: str, place: Places = ()) -> Iterator[dict[str, str | None]]:
    """Rayflow's own. Logs to the letter, from each `place`: `task_id/map_index/try_number/token`, at first with `0.0`.

    Each line is a JSON object, with `text` or, at the end of each log, `continuation_token`.
    """
    found = _read_logs(caller, dag_id, run_id, [_parsed(each) for each in place])

    def pieces() -> Iterator[dict[str, str | None]]:
        for log in found:
            for text in log:
                yield {"text": text}
            yield {"continuation_token": log.token}

    return pieces()


def _parsed(place: str) -> tuple[logs.Try, str]:
    if not (parts := _PLACE.fullmatch(place)):
        raise BadInput(f"A place in a log is task_id/map_index/try_number/token, which {place[:300]!r} is not.")
    return logs.Try(parts[1], int(parts[2]), int(parts[3])), parts[4]


def _read_logs(caller: Caller, dag_id: str, run_id: str, places: Sequence[tuple[logs.Try, str]]) -> list[LogText]:
    starts = [(of, *_start(token)) for of, token in places]
    view = RunView.of(caller, dag_id, run_id)
    for of, _ in places:
        view.require_task(of.task_id)
    # Before the logs, so that a try that is seen to be over has all its text.
    with caller.read() as connection:
        latest = instances.latest_tries(connection, view.run.key, {of[:2] for of, _ in places})
    backend, found = caller.backend, []
    texts = logs.read_many(backend.database, backend.files, view.run.key, [(of, skip) for of, skip, _ in starts])
    for ((task_id, map_index, number), skip, characters), pieces in zip(starts, texts, strict=True):
        row = latest.get((task_id, map_index)) or view.row(task_id, map_index)  # That says what is missing.
        if number > row.try_number:
            raise NotFound(f"Task {task_id!r} has had {row.try_number} tries, so there is no log of try {number}.")
        goes_on = number == row.try_number and row.started_at is not None and row.ended_at is None
        found.append(LogText(pieces, skip, characters, goes_on))
    return found


def _start(token: str) -> tuple[int, int]:
    if not (parts := _TOKEN.fullmatch(token)):
        raise BadInput("The token is not one that a log gave.")
    return int(parts[1]), int(parts[2])


def _stored(caller: Caller, view: RunView, task_id: str, map_index: int, key: str) -> Record:
    with caller.read() as connection:
        if row := instances.get_xcom(connection, view.key(task_id, map_index), key):
            return row
    view.row(task_id, map_index)  # It has the better message if the instance is what is missing.
    raise NotFound(f"Task {task_id!r} has no XCom {key!r} in this run.")


def _encoded(value: Any) -> Value:
    """Always as JSON and in the row: a request is small, and nothing here may make a pickle."""
    from rayflow.runtime import tagged_json

    try:
        data = tagged_json.dumps(value)
    except tagged_json.NotJson:
        raise BadInput("The value cannot be stored as JSON.") from None
    return Value(format="json", data=data, size=len(data))


def _set(caller: Caller, view: RunView, task_id: str, map_index: int, key: str, value: Value | None) -> None:
    dag_id, run_id = view.run.dag_id, view.run.run_id
    caller.change.entry.map_index = map_index
    caller.send(
        dag_id, SetXCom(dag_id=dag_id, run_id=run_id, task_id=task_id, map_index=map_index, key=key, value=value)
    )


def _xcom(view: RunView, row: Record) -> XCom:
    return XCom(
        key=row.key,
        timestamp=row.pushed_at,
        dag_id=view.run.dag_id,
        run_id=view.run.run_id,
        task_id=row.task_id,
        map_index=row.map_index,
        dag_display_name=view.run.display_name,
        task_display_name=view.task(row.task_id).display_name or row.task_id,
        logical_date=view.run.logical_date,
        run_after=view.run.run_after,
    )

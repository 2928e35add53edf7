"""What tasks leave behind: XComs and logs."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from rayflow.errors import NotFound
from rayflow_storage import logs, xcoms
from rayflow_storage.listings import instances
from rayflow_storage.listings.instances import InstanceKey
from rayflow_storage.listings.paging import Record
from rayflow_ui.backend import Backend
from rayflow_ui.operations.base import MapIndex, Paging
from rayflow_ui.operations.instances import RunView


class XCom(BaseModel):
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


class XComs(BaseModel):
    xcom_entries: list[XCom]
    total_entries: int


class XComFilter(Paging):
    xcom_key: str | None = None
    map_index: MapIndex | None = None


def list_xcoms(backend: Backend, dag_id: str, run_id: str, task_id: str, wanted: XComFilter) -> XComs:
    view = RunView(backend, dag_id, run_id)
    view.require_task(task_id)
    with backend.database.read() as connection:
        rows, total = instances.xcom_page(
            connection, view.run.key, task_id, wanted.page, wanted.xcom_key, wanted.map_index
        )
    return XComs(xcom_entries=[_xcom(view, row) for row in rows], total_entries=total)


def get_xcom(backend: Backend, dag_id: str, run_id: str, task_id: str, map_index: int, key: str) -> XComWithValue:
    """A value that is stored as a pickle is given as its type and shape."""
    view = RunView(backend, dag_id, run_id)
    with backend.database.read() as connection:
        row = instances.get_xcom(connection, InstanceKey(view.run.key, task_id, map_index), key)
    if row is None:
        view.row(task_id, map_index)  # It has the better message if the instance is what is missing.
        raise NotFound(f"Task {task_id!r} has no XCom {key!r} in this run.")
    return XComWithValue(**vars(_xcom(view, row)), value=backend.plain(xcoms.value_of(row)))


def _xcom(view: RunView, row: Record) -> XCom:
    return XCom(
        key=row.key,
        timestamp=row.pushed_at,
        dag_id=view.run.dag_id,
        run_id=view.run.run_id,
        task_id=row.task_id,
        map_index=row.map_index,
        dag_display_name=view.version.dag_display_name,
        task_display_name=view.tasks[row.task_id].display_name or row.task_id,
        logical_date=view.run.logical_date,
        run_after=view.run.run_after,
    )


def read_log(
    backend: Backend, dag_id: str, run_id: str, task_id: str, map_index: int, try_number: int, skip: int
) -> tuple[Iterator[str], bool]:
    """A try's output in pieces, from number `skip` on, and whether the try is still under way."""
    view = RunView(backend, dag_id, run_id)
    row = view.row(task_id, map_index)
    if try_number > row.try_number:
        raise NotFound(f"Task {task_id!r} has had {row.try_number} tries, so there is no log of try {try_number}.")
    with backend.database.read() as connection:
        pieces = logs.read(connection, backend.files, view.run.key, task_id, map_index, try_number, skip)
    return pieces, try_number == row.try_number and row.ended_at is None

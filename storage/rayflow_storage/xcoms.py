"""XComs: the small values themselves, and the paths of the large ones."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select

from rayflow.protocol.work import Value
from rayflow.rules.instances import Instance
from rayflow_storage.batch import Batch, put, remove
from rayflow_storage.instances import key_of
from rayflow_storage.tables.runs import run, xcom

MAX_KEY_LENGTH = 512

_PUT = put(xcom)
_REMOVE_ONE = remove(*xcom.primary_key)
_REMOVE_ALL = remove(xcom.c.run_key, xcom.c.task_id, xcom.c.map_index)


def save(batch: Batch, instance_key: dict[str, Any], key: str, value: Value | None, now: datetime) -> None:
    """Set an XCom of the instance that `instances.key_of` names, or with no value delete it."""
    if value is None:
        batch.add(_REMOVE_ONE, instance_key | {"key": key})
        return
    stored = {
        "format": value.format,
        "size": value.size,
        "preview": value.preview.replace("\0", ""),
        "path": value.path,
    }
    batch.add(_PUT, instance_key | stored | {"key": key, "data": value.data, "pushed_at": now})


def wipe(batch: Batch, run_key: int, of: Instance) -> None:
    batch.add(_REMOVE_ALL, key_of(run_key, of))


def value_of(row: Row[*tuple[Any, ...]]) -> Value:
    return Value(format=row.format, data=row.data, path=row.path, size=row.size, preview=row.preview)


_NAMED = (
    xcom.c.run_key == bindparam("run_key"),
    xcom.c.task_id == bindparam("task_id"),
    xcom.c.key == bindparam("key"),
)
_BETWEEN = xcom.c.map_index.between(bindparam("first"), bindparam("last"))
_VALUES = select(*xcom.c["map_index", "format", "data", "path", "size", "preview"]).where(*_NAMED)
_VALUES_BETWEEN = _VALUES.where(_BETWEEN)
_VALUES_AT = _VALUES.where(xcom.c.map_index.in_(bindparam("indexes", expanding=True)))
_INDEXES = select(xcom.c.map_index).where(*_NAMED, _BETWEEN).order_by(xcom.c.map_index)


def pull(connection: Connection, run_key: int, task_id: str, key: str, indexes: Sequence[int]) -> dict[int, Value]:
    names = {"run_key": run_key, "task_id": task_id, "key": key}
    if len(indexes) == 1:  # The usual case, and SQLAlchemy renders an IN anew for each call.
        rows = connection.execute(_VALUES_BETWEEN, names | {"first": indexes[0], "last": indexes[0]})
    else:
        rows = connection.execute(_VALUES_AT, names | {"indexes": indexes})
    return {row.map_index: value_of(row) for row in rows}


def indexes(
    connection: Connection, run_key: int, task_id: str, key: str, first: int = -1, last: int = 2**31 - 1
) -> list[int]:
    names = {"run_key": run_key, "task_id": task_id, "key": key}
    return list(connection.scalars(_INDEXES, names | {"first": first, "last": last}))


def latest_run_with(connection: Connection, dag_id: str, task_id: str, key: str, until: datetime) -> int | None:
    """The key of the last run, by logical date and no later than `until`, in which a task has this XCom."""
    has_it = select(xcom.c.key).where(xcom.c.run_key == run.c.key, xcom.c.task_id == task_id, xcom.c.key == key)
    query = select(run.c.key).where(run.c.dag_id == dag_id, run.c.logical_date <= until, has_it.exists())
    key_of_run: int | None = connection.scalar(query.order_by(run.c.logical_date.desc(), run.c.key.desc()).limit(1))
    return key_of_run

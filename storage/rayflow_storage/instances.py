"""Task instances and their earlier tries."""

from collections.abc import Collection, Iterator
from typing import Any

import msgspec
from sqlalchemy import Connection, func, select

from rayflow.protocol.requests import InstanceInfo
from rayflow.rules.graph import Graph
from rayflow.rules.instances import NO_MEMO, Instance, Memo
from rayflow.states import TaskInstanceState as State
from rayflow_storage.batch import Batch, put, remove
from rayflow_storage.tables.runs import earlier_try, instance, instance_note, run

_PUT = put(instance, keep_if_unset=["map_label", "rendered"])
_PUT_TRY = put(earlier_try)
_REMOVE = remove(instance.c.run_key, instance.c.task_id, instance.c.map_index)
_PUT_NOTE = put(instance_note)
_REMOVE_NOTE = remove(*instance_note.primary_key)


def key_of(run_key: int, of: Instance) -> dict[str, Any]:
    """The columns that name an instance, in every table that has rows for one."""
    return {"run_key": run_key, "task_id": of.task_id, "map_index": of.map_index}


def _row(run_key: int, of: Instance, map_label: str | None = None, rendered: str | None = None) -> dict[str, Any]:
    return {
        "run_key": run_key,
        "task_id": of.task_id,
        "map_index": of.map_index,
        "try_number": of.try_number,
        "state": of.state and of.state.value,
        "max_tries": of.max_tries,
        "attempt_id": of.attempt_id,
        "worker_id": of.worker_id,
        "scheduled_at": of.scheduled_at,
        "started_at": of.started_at,
        "ended_at": of.ended_at,
        "error": of.error,
        "host": of.host,
        "resources": of.resources,
        "cached_from": of.cached_from,
        "map_path": ".".join(map(str, of.path)) if len(of.node.scopes) > 1 else None,
        "wake_at": of.wake_at,
        "memo": None if of.memo is NO_MEMO else msgspec.msgpack.encode(of.memo),
        "map_label": map_label,
        "rendered": rendered,
    }


def save(batch: Batch, run_key: int, of: Instance, map_label: str | None = None, rendered: str | None = None) -> None:
    batch.add(_PUT, _row(run_key, of, map_label, rendered))


def save_earlier_try(batch: Batch, run_key: int, of: Instance) -> None:
    batch.add(_PUT_TRY, _row(run_key, of))


def save_note(batch: Batch, run_key: int, of: Instance, note: str | None) -> None:
    batch.add(_PUT_NOTE if note else _REMOVE_NOTE, key_of(run_key, of) | {"note": note})


def delete(batch: Batch, run_key: int, of: Instance) -> None:
    batch.add(_REMOVE, key_of(run_key, of))


def load(connection: Connection, run_key: int, graph: Graph) -> Iterator[Instance]:
    columns = [column for column in instance.c if column.name not in ("map_label", "rendered")]
    for row in connection.execute(select(*columns).where(instance.c.run_key == run_key)):
        if row.map_path:
            path = tuple(map(int, row.map_path.split(".")))
        else:
            path = (row.map_index,) if row.map_index >= 0 else ()
        yield Instance(
            graph.nodes[row.task_id],
            path,
            row.map_index,
            state=row.state and State(row.state),
            try_number=row.try_number,
            max_tries=row.max_tries,
            attempt_id=row.attempt_id,
            worker_id=row.worker_id,
            scheduled_at=row.scheduled_at,
            started_at=row.started_at,
            ended_at=row.ended_at,
            wake_at=row.wake_at,
            error=row.error,
            host=row.host,
            resources=row.resources,
            cached_from=row.cached_from,
            memo=msgspec.msgpack.decode(row.memo, type=Memo) if row.memo else NO_MEMO,
        )


def find(connection: Connection, run_key: int, task_ids: Collection[str] | None) -> list[InstanceInfo]:
    query = select(*instance.c["task_id", "map_index", "state", "try_number", "started_at", "ended_at"])
    query = query.where(instance.c.run_key == run_key).order_by(instance.c.task_id, instance.c.map_index)
    if task_ids is not None:
        query = query.where(instance.c.task_id.in_(task_ids))
    return [
        InstanceInfo(
            task_id=row.task_id,
            map_index=row.map_index,
            state=row.state and State(row.state),
            try_number=row.try_number,
            start_date=row.started_at,
            end_date=row.ended_at,
        )
        for row in connection.execute(query)
    ]


def count_running(connection: Connection) -> int:
    unfinished = instance.c.run_key.in_(select(run.c.key).where(run.c.ended_at.is_(None)))
    is_running = instance.c.state.in_([State.RUNNING, State.RESTARTING])
    return connection.scalar(select(func.count()).where(unfinished, is_running)) or 0


def tasks_that_did_not_go_well(connection: Connection, run_key: int) -> set[str]:
    """The tasks of a run with an instance that neither succeeded nor was skipped."""
    bad = instance.c.state.is_(None) | instance.c.state.not_in([State.SUCCESS, State.SKIPPED])
    return set(connection.scalars(select(instance.c.task_id).distinct().where(instance.c.run_key == run_key, bad)))

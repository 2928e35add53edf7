"""Each try's output. That of a DAG's own callbacks is kept under the task id `RUN_LOG`, try 0."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, select

from rayflow_storage.batch import Batch, put
from rayflow_storage.files import Files
from rayflow_storage.tables.runs import log_chunk

RUN_LOG = ""

_PUT = put(log_chunk)


def save(
    batch: Batch, try_key: dict[str, Any], stream: int, position: int, size: int, text: str | None, path: str | None
) -> None:
    batch.add(_PUT, try_key | {"stream": stream, "position": position, "size": size, "text": text, "path": path})


def read(
    connection: Connection, files: Files, run_key: int, task_id: str, map_index: int, try_number: int, skip: int = 0
) -> Iterator[str]:
    """A try's output so far, in pieces. A reader who follows it passes the number of pieces it has as `skip`."""
    query = select(log_chunk.c.text, log_chunk.c.path).where(
        log_chunk.c.run_key == run_key,
        log_chunk.c.task_id == task_id,
        log_chunk.c.map_index == map_index,
        log_chunk.c.try_number == try_number,
    )
    rows = connection.execute(query.order_by(log_chunk.c.stream, log_chunk.c.position).offset(skip)).all()
    return (files.read(path).decode() if path else text for text, path in rows)

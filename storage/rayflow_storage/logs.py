"""Each try's output. That of a DAG's own callbacks is kept under the task id `RUN_LOG`, try 0."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from sqlalchemy import Connection, and_, func, select

from rayflow_storage.batch import Batch, put
from rayflow_storage.database import Database
from rayflow_storage.files import Files
from rayflow_storage.listings.instances import naming
from rayflow_storage.tables.runs import log_chunk

RUN_LOG = ""

_PUT = put(log_chunk)
_SHORT = 2**16  # Bytes of a log that is fetched together with others.
_FEW_PIECES = 16  # For a reader who has more, a query of its own is cheaper than fetching them again.
_PIECES_AT_ONCE = 1000


class Try(NamedTuple):
    task_id: str
    map_index: int
    try_number: int


def save(
    batch: Batch, try_key: dict[str, Any], stream: int, position: int, size: int, text: str | None, path: str | None
) -> None:
    batch.add(_PUT, try_key | {"stream": stream, "position": position, "size": size, "text": text, "path": path})


def read(
    connection: Connection, files: Files, run_key: int, task_id: str, map_index: int, try_number: int, skip: int = 0
) -> Iterator[str]:
    """A try's output so far, in pieces. A reader who follows it passes the number of pieces it has as `skip`."""
    return _texts(files, _rows(connection, run_key, Try(task_id, map_index, try_number), skip))


def read_many(database: Database, files: Files, run_key: int, wanted: Sequence[tuple[Try, int]]) -> list[Iterator[str]]:
    """As `read`, for each try and its `skip`. One query gets all short logs, and a long one comes as it is consumed."""

    def long(of: Try, skip: int) -> Iterator[Any]:
        for start in count(skip, _PIECES_AT_ONCE):
            with database.read() as connection:  # Not kept, since the reader may be slow.
                rows = _rows(connection, run_key, of, start, _PIECES_AT_ONCE)
            yield from rows
            if len(rows) < _PIECES_AT_ONCE:
                return

    young = {of for of, skip in wanted if skip < _FEW_PIECES}
    with database.read() as connection:
        short = _short_logs(connection, run_key, young) if young else {}
    return [_texts(files, short[of][skip:] if of in short else long(of, skip)) for of, skip in wanted]


def _rows(connection: Connection, run_key: int, of: Try, skip: int, most: int | None = None) -> Sequence[Any]:
    query = select(log_chunk.c.text, log_chunk.c.path).filter_by(run_key=run_key, **of._asdict())
    return connection.execute(query.order_by(*log_chunk.c["stream", "position"]).offset(skip).limit(most)).all()


def _short_logs(connection: Connection, run_key: int, tries: Collection[Try]) -> dict[Try, list[Any]]:
    """The rows of each log that is short or empty."""
    key = log_chunk.c[Try._fields]
    sizes = select(*key, (func.sum(log_chunk.c.size) <= _SHORT).label("is_short"))
    logs = sizes.where(*naming(log_chunk, run_key, Try._fields, tries)).group_by(*key).subquery()
    is_its = and_(log_chunk.c.run_key == run_key, *(own == logs.c[own.name] for own in key), logs.c.is_short)
    query = select(logs, log_chunk.c.text, log_chunk.c.path).outerjoin_from(logs, log_chunk, is_its)
    found: dict[Try, list[Any]] = {of: [] for of in tries}
    for *of, is_short, text, path in connection.execute(query.order_by(*log_chunk.c["stream", "position"])):
        if is_short:
            found[Try(*of)].append((text, path))
        else:
            del found[Try(*of)]
    return found


def _texts(files: Files, rows: Iterable[Any]) -> Iterator[str]:
    return (files.read(path).decode() if path else text for text, path in rows)

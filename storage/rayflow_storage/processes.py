"""The servers and schedulers that are running. Only the database's clock takes part, so hosts need not agree."""

import secrets
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Literal

from sqlalchemy import ColumnElement, Connection, Float, delete, literal_column, select, text, union_all

from rayflow.errors import BadInput, Conflict, Unavailable
from rayflow_storage.database import upsert
from rayflow_storage.files import Files
from rayflow_storage.tables import secrets as tables
from rayflow_storage.tables.secrets import process

if TYPE_CHECKING:
    from rayflow_storage.keyring import Keyring

LAPSE = 60  # Seconds of silence after which one counts as gone.

_JOINING_LOCK = 0x52464C50
_STORAGE_ID = "storage-id"
_CLOCKS = {
    "sqlite": "((julianday('now') - 2440587.5) * 86400)",
    "postgresql": "date_part('epoch', clock_timestamp())",
}


@dataclass(frozen=True, slots=True)
class Process:
    id: str
    role: Literal["scheduler", "api-server"]
    problem: str | None = None
    sealed: str | None = None
    storage_id: str | None = None


def note(connection: Connection, seen: Process) -> None:
    connection.execute(delete(process).where(process.c.seen_at < _now(connection) - LAPSE))
    values = asdict(seen) | {"seen_at": _now(connection)}
    connection.execute(
        upsert(connection, process).values(values).on_conflict_do_update(index_elements=["id"], set_=values)
    )


def forget(connection: Connection, process_id: str) -> None:
    connection.execute(delete(process).where(process.c.id == process_id))


def running(connection: Connection) -> list[Process]:
    fields = (column for column in process.c if column.name != "seen_at")
    query = select(*fields).where(process.c.seen_at >= _now(connection) - LAPSE).order_by(process.c.id)
    return [Process(**row) for row in connection.execute(query).mappings()]


def take_turn(connection: Connection) -> None:
    """Until the transaction ends, so that of two that start at once the second sees the first."""
    if connection.dialect.name != "sqlite":
        connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _JOINING_LOCK})


def prove_key(connection: Connection, keyring: "Keyring") -> str:
    """Refuse a key that is not the others', and return what lets them do the same."""
    for other in running(connection):
        try:
            if other.sealed:
                keyring.open(other.sealed)
        except Conflict:
            raise BadInput(f"A running {other.role} has another fernet_key. Give every process the same.") from None
    stored = union_all(select(tables.variable.c.sealed), select(tables.connection.c.sealed)).limit(1)
    return keyring.sealer(connection.scalar(stored))(b"")


def prove_storage(connection: Connection, files: Files) -> str:
    """The same for the storage. Its URL would not tell: one path can be a different folder on each host."""
    others = [other for other in running(connection) if other.storage_id]
    try:
        found = files.read(_STORAGE_ID).decode() if files.exists(_STORAGE_ID) else None
        if found is None and not others:
            files.write(_STORAGE_ID, [(found := secrets.token_hex(16)).encode()])
    except Exception as error:  # Each fsspec backend has errors of its own.
        raise Unavailable(f"Cannot use the storage: {error}") from error
    if other := next((other for other in others if other.storage_id != found), None):
        raise BadInput(
            f"A running {other.role} uses another storage than this process finds at storage_url. "
            "Give every process the same bucket, or a folder that all hosts share."
        )
    assert found
    return found


def _now(connection: Connection) -> ColumnElement[float]:
    return literal_column(_CLOCKS[connection.dialect.name], Float)

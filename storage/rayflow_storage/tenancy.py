"""Which installations use the storage. Cleaning removes what its database does not know, so it must be alone there."""

import secrets

from sqlalchemy import Connection, select

from rayflow.errors import Conflict
from rayflow_storage.database import upsert
from rayflow_storage.files import Files
from rayflow_storage.tables.engine import installation

_FOLDER = "installations"


def own_id(connection: Connection) -> str:
    """It is made at the first call, and goes wherever the database is copied to."""
    connection.execute(
        upsert(connection, installation).values(id=1, name=secrets.token_hex(8)).on_conflict_do_nothing()
    )
    return str(connection.scalar(select(installation.c.name)))


def announce(files: Files, name: str) -> None:
    if not files.exists(f"{_FOLDER}/{name}"):
        files.write(f"{_FOLDER}/{name}", [b""])


def require_alone(connection: Connection, files: Files) -> None:
    own = f"{_FOLDER}/{connection.scalar(select(installation.c.name))}"
    if other := next((path for path, _, _ in files.walk(_FOLDER) if path != own), None):
        raise Conflict(
            f"Another database uses the storage at {files.url} too, and cleaning would remove its files. "
            f"Give each its own storage_url. If the other is gone for good, delete the file {other} there."
        )

"""One installation, as the command line, the API and the pages reach it."""

import stat
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from rayflow.errors import BadInput
from rayflow.protocol.work import Value
from rayflow.settings import Settings
from rayflow.spec import DagSpec
from rayflow_actors.gateway import Gateway
from rayflow_storage import dags, schema
from rayflow_storage.database import Database
from rayflow_storage.files import Files
from rayflow_ui.journal import Journal


class Backend:
    """Any thread may use it."""

    def __init__(self, settings: Settings, patience: float = 10) -> None:
        _make_private(settings.home)
        self.settings = settings
        self.database, self.files = _stores(settings)
        schema.prepare(self.database)
        self.gateway = Gateway(self.database, patience)
        self.hasty_gateway = Gateway(self.database, patience=0)  # For callers that can do without the answer.
        self.journal = Journal(self.database)
        self.spec = lru_cache(maxsize=1024)(self._read_spec)

    def plain(self, value: Value, *, masked: bool = True) -> Any:
        """An XCom as plain JSON, or its type and shape if it is a pickle."""
        from rayflow.runtime import values

        return values.plain(value, _ReadOnlySpill(self.files), masked=masked)

    def close(self) -> None:
        self.journal.close()
        self.gateway.close()
        self.hasty_gateway.close()
        self.database.close()

    def _read_spec(self, digest: str) -> DagSpec:
        with self.database.read() as connection:
            return dags.get_spec(connection, digest)


class _ReadOnlySpill:
    def __init__(self, files: Files) -> None:
        self._files = files

    def read(self, path: str, start: int = 0, end: int | None = None, /) -> memoryview:
        return memoryview(self._files.read(path, start, end))

    def write(self, frames: Sequence[bytes | memoryview], /, keep: str = "run") -> str:
        raise TypeError("Only tasks store values.")

    @property
    def checkpoint_url(self) -> str:
        raise TypeError("Only tasks have checkpoints.")


def _stores(settings: Settings) -> tuple[Database, Files]:
    if settings.site is None:
        return Database(settings.database_url.get_secret_value()), Files(settings.storage_url)
    from rayflow_ui.standby.guards import GuardedDatabase, GuardedFiles

    database = GuardedDatabase(settings)
    return database, GuardedFiles(settings.storage_url, database)


def _make_private(home: Path) -> None:
    """The home folder holds secrets, logs and results."""
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        mode = home.stat().st_mode
        if mode & stat.S_ISVTX:
            raise BadInput(f"The home folder {home} is shared between users. Set RAYFLOW_HOME to a folder inside it.")
        if mode & 0o077:
            home.chmod(stat.S_IMODE(mode) & ~0o077)
    except OSError as error:
        raise BadInput(f"Cannot use {home} as a private home folder: {error.strerror}") from None

"""How a server or a scheduler makes itself known in the database, to those on other hosts."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic

from sqlalchemy.exc import DBAPIError

from rayflow.errors import BadInput, Unavailable
from rayflow.settings import Settings
from rayflow_storage import processes, schema
from rayflow_storage.database import Database
from rayflow_storage.files import Files
from rayflow_storage.processes import Process

_RENEWAL = processes.LAPSE / 4
_FAILURES = (Unavailable, DBAPIError)  # A standby's database refuses every write.


class Presence:
    """Once it has written its row, a thread keeps that up to date. `problem` is asked twice a second."""

    def __init__(self, settings: Settings, own: Process, problem: Callable[[], str | None] = lambda: None) -> None:
        self._settings, self._own, self._problem = settings, own, problem
        self._database = Database(settings.database_url.get_secret_value())
        self._due: float | None = None  # Until the row is first written.
        self._turn, self._closing = threading.Lock(), threading.Event()
        threading.Thread(target=self._keep_up, daemon=True).start()

    def join(self) -> None:
        """Refuse to go on with a key or a storage that the other processes do not have."""
        from rayflow_storage.keyring import Keyring

        has_key_file = self._settings.fernet_key is None
        if has_key_file and not _is_in(self._settings.home, self._database):
            raise BadInput(
                "Set RAYFLOW_FERNET_KEY, to the same for every scheduler and API server. Otherwise each host would "
                "make up a key of its own. Use the content of fernet.key if there is one, or make a key with: "
                "openssl rand -base64 32 | tr +/ -_"
            )
        schema.prepare(self._database)
        with self._database.write() as connection:
            processes.take_turn(connection)
            self._own = replace(
                self._own,
                problem=self._problem(),
                sealed=processes.prove_key(connection, Keyring(self._settings)),
                storage_id=processes.prove_storage(connection, Files(self._settings.storage_url)),
            )
            if self._database.is_sqlite or connection.exec_driver_sql("SHOW transaction_read_only").scalar() == "off":
                processes.note(connection, self._own)
        self._due = monotonic() + _RENEWAL

    def renew(self) -> None:
        with self._turn, suppress(*_FAILURES):
            now = replace(self._own, problem=self._problem())
            self._due = self._due or monotonic()
            if not self._closing.is_set() and (now != self._own or monotonic() >= self._due):
                with self._database.write() as connection:
                    processes.note(connection, now)
                self._own, self._due = now, monotonic() + _RENEWAL

    def close(self) -> None:
        self._closing.set()
        if self._due:
            with self._turn, suppress(*_FAILURES), self._database.write() as connection:
                processes.forget(connection, self._own.id)
        self._database.close()

    def _keep_up(self) -> None:
        while not self._closing.wait(0.5):
            if self._due:
                self.renew()


def _is_in(home: Path, database: Database) -> bool:
    return database.is_sqlite and Path(str(database.url.database)).is_relative_to(home)

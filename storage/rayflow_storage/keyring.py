"""The keys that variables and connections are encrypted with: those of the settings, or else a file's."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from sqlalchemy import Connection, select

from rayflow.errors import BadInput, Conflict
from rayflow.settings import Settings
from rayflow_storage import deferrals
from rayflow_storage.tables import secrets

KEY_FILE = "fernet.key"


class Keyring:
    """The first key encrypts, and any may decrypt. Nothing is read or made until it is needed."""

    def __init__(self, settings: Settings) -> None:
        self._given = settings.fernet_key.get_secret_value() if settings.fernet_key else None
        self._file = settings.home / KEY_FILE
        self._source = str(self._file) if self._given is None else "the setting fernet_key"
        self._keys: MultiFernet | None = None

    def open(self, token: str) -> bytes:
        if self._keys:
            with suppress(InvalidToken):
                return self._keys.decrypt(token)
        # Another process may have added a key.
        if keys := self._load():
            with suppress(InvalidToken):
                return keys.decrypt(token)
        problem = f"{self._source} does not hold it" if keys else f"{self._source} is missing"
        raise Conflict(
            f"Variables and connections cannot be opened without the key that they were encrypted with, and {problem}. "
            "Restore that key, or delete them all and enter them again."
        )

    def check(self, connection: Connection) -> None:
        """Raise now what opening a stored secret would."""
        stored = (
            connection.scalar(select(table.c.sealed).limit(1)) for table in (secrets.variable, secrets.connection)
        )
        for sample in list(filter(None, stored)) or [deferrals.sample(connection)]:
            if sample:
                self.open(sample)

    def sealer(self, sample: str | None) -> Callable[[bytes], str]:
        """What encrypts with the current key. `sample` is a token that is stored already, if there is any."""
        keys = self._load()
        if sample is not None:
            self.open(sample)  # Or the database would end up under two unrelated keys.
        elif keys is None:
            with suppress(FileExistsError):  # Whoever came first has made the key.
                self._write([_new_key()], os.link)
            keys = self._load()
        assert keys
        return lambda data: keys.encrypt(data).decode()

    def add_key(self) -> None:
        """Put a new key first in the file. The old ones stay, for backups and for writes that are on their way."""
        if self._given is None:
            self._write([_new_key(), *self._texts()], os.replace)
        elif len(self._texts()) < 2:
            raise BadInput('To rotate, first set fernet_key to "NEW,OLD" for every Rayflow process.')

    def _texts(self) -> list[str]:
        try:
            text = self._given or self._file.read_text(encoding="utf-8-sig", errors="replace")
        except FileNotFoundError:
            return []
        except OSError as error:
            raise Conflict(f"Cannot read {self._file}: {error.strerror}") from None
        return text.replace(",", " ").split() or [""]

    def _load(self) -> MultiFernet | None:
        try:
            keys = [Fernet(text) for text in self._texts()]
        except ValueError:
            raise BadInput(f"Each key in {self._source} must be a Fernet key: 32 bytes in URL-safe base64.") from None
        loaded = self._keys = MultiFernet(keys) if keys else None
        return loaded

    def _write(self, keys: list[str], put_in_place: Callable[[str, Path], None]) -> None:
        """The file appears whole, and is on disk before anything is encrypted with it."""
        home = self._file.parent
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=home) as scratch:
                descriptor, draft = tempfile.mkstemp(dir=scratch)
                with open(descriptor, "w") as file:
                    print(*keys, sep="\n", file=file, flush=True)
                    os.fsync(descriptor)
                put_in_place(draft, self._file)
            folder = os.open(home, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
        except FileExistsError:
            raise
        except OSError as error:
            raise Conflict(f"Cannot write {self._file}: {error.strerror}") from None


def _new_key() -> str:
    return Fernet.generate_key().decode()

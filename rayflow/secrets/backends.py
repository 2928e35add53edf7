"""The base of secrets back ends, and the one that reads files."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from rayflow.errors import BadInput
from rayflow.sdk.connection import Connection
from rayflow.sdk.logging_mixin import LoggingMixin
from rayflow.secrets import files, forms, sources
from rayflow.secrets.records import name_of


class BaseSecretsBackend:
    """Define `get_variable`, and `get_conn_value` or `get_connection`. None means that the next source is asked."""

    @staticmethod
    def build_path(path_prefix: str, secret_id: str, sep: str = "/") -> str:
        return f"{path_prefix}{sep}{secret_id}"

    def get_variable(self, key: str, team_name: str | None = None) -> str | None:
        raise NotImplementedError

    def get_conn_value(self, conn_id: str, team_name: str | None = None) -> str | None:
        """The connection as a URI or as JSON."""
        raise NotImplementedError

    def get_connection(self, conn_id: str, team_name: str | None = None) -> Connection | None:
        text = self.get_conn_value(conn_id=conn_id)
        return self.deserialize_connection(conn_id, text) if text else None

    def deserialize_connection(self, conn_id: str, value: str) -> Connection:
        return Connection(conn_id, **forms.from_text(value))


class LocalFilesystemBackend(BaseSecretsBackend, LoggingMixin):
    """Reads JSON, YAML or .env files, again whenever they change."""

    def __init__(self, variables_file_path: str | None = None, connections_file_path: str | None = None) -> None:
        super().__init__()
        self.variables_file = variables_file_path
        self.connections_file = connections_file_path

    def get_variable(self, key: str, team_name: str | None = None) -> str | None:
        found = _entries(_read_plain_variables, self.variables_file).get(key)
        return None if found is None else str(found.value)

    def get_connection(self, conn_id: str, team_name: str | None = None) -> Connection | None:
        found = _entries(files.read_connections, self.connections_file).get(conn_id)
        return None if found is None else Connection(conn_id, **{name: getattr(found, name) for name in forms.FIELDS})


@contextmanager
def files_first(variables_file: str | None, connections_file: str | None) -> Iterator[None]:
    """Look in these files before anywhere else. A bad one is refused here."""
    backend = LocalFilesystemBackend(variables_file, connections_file)
    backend.get_variable("")
    backend.get_connection("")
    sources.overrides.insert(0, backend)
    try:
        yield
    finally:
        sources.overrides.remove(backend)


def _read_plain_variables(data: bytes, file_name: str) -> Any:
    return files.read_variables(data, file_name, descriptions=False)


def _entries(read: Callable[[bytes, str], Any], path: str | None) -> dict[str, Any]:
    if not path:
        return {}
    try:
        status = os.stat(path)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}") from None
    return _read_once(read, path, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=4)
def _read_once(read: Callable[[bytes, str], Any], path: str, _stamp: object) -> dict[str, Any]:
    return {name_of(record): record for record in read(files.content_of(path), path)}

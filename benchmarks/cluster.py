"""Someone's own Ray, PostgreSQL and storage. The benchmark uses a database and a folder that it makes, and no other."""

import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from fsspec.core import url_to_fs
from sqlalchemy import make_url

from rayflow_storage.database import Database


@dataclass(frozen=True, slots=True)
class Cluster:
    ray_address: str
    database_url: str
    storage_url: str

    def own_host(self) -> str:
        """This machine's address on the way to the head node. Nothing is sent."""
        head = urlsplit(f"//{self.ray_address}")
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.connect((head.hostname, head.port))
            return str(probe.getsockname()[0])

    def postgres_version(self) -> str:
        with closing(Database(self.database_url)) as server, server.read() as connection:
            return str(connection.exec_driver_sql("SHOW server_version").scalar_one()).split()[0]

    @contextmanager
    def new_database(self) -> Iterator[str]:
        name = _new_name()
        self._execute(f"CREATE DATABASE {name}")
        try:
            yield make_url(self.database_url).set(database=name).render_as_string(hide_password=False)
        finally:
            self._execute(f"DROP DATABASE {name} WITH (FORCE)")

    @contextmanager
    def new_storage(self) -> Iterator[str]:
        url = f"{self.storage_url.rstrip('/')}/{_new_name()}"
        try:
            yield url
        finally:
            filesystem, path = url_to_fs(url)
            with suppress(FileNotFoundError):
                filesystem.rm(path, recursive=True)

    def _execute(self, statement: str) -> None:
        with closing(Database(self.database_url)) as server, server.read() as connection:
            connection.exec_driver_sql(statement)


def forget_own_installation() -> None:
    """Unlike `isolate`, this leaves the credentials that Ray, the database and the storage need."""
    for name in [name for name in os.environ if name.startswith(("RAYFLOW_", "AIRFLOW"))]:
        del os.environ[name]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def _new_name() -> str:
    return f"rayflow_bench_{secrets.token_hex(6)}"

"""A private PostgreSQL on loopback, with its default durability."""

import itertools
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any, Self

import psycopg2

from tests.support.processes import Program, free_port

NOT_INSTALLED = "PostgreSQL is not installed: no initdb on PATH or in /usr/lib/postgresql"


def find_programs() -> Path | None:
    """The folder that holds `initdb` and `postgres`. Debian keeps it off PATH."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    found = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((path.parent for path in found), key=lambda folder: float(folder.parent.name), default=None)


class Postgres:
    """A context manager. All its data goes when the block ends."""

    def __init__(self) -> None:
        programs = find_programs()
        if programs is None:
            raise FileNotFoundError(NOT_INSTALLED)
        self.port = free_port()
        self.password = secrets.token_hex(12)
        self._programs = programs
        self._numbers = itertools.count(1)
        self._server: Program | None = None

    def __enter__(self) -> Self:
        # Not under pytest's temporary folder, which no other user may enter.
        self._folder = Path(tempfile.mkdtemp(prefix="rayflow-postgres-"))
        self._options: dict[str, Any] = {"cwd": self._folder}
        try:
            if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
                nobody = pwd.getpwnam("nobody")
                os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
                self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            self._initialize()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self._folder)

    def _initialize(self) -> None:
        password = self._folder / "password"
        password.write_text(self.password)
        password.chmod(0o644)
        options = ["--username=rayflow", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
        # --no-sync is about these first files only. The server syncs every commit.
        command = [str(self._programs / "initdb"), "--no-sync", *options, "data"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._options)

    def start(self) -> None:
        """Also starts it again, with its data and on its port. Does nothing if it is running."""
        if self._server:
            return
        settings = [
            "listen_addresses=127.0.0.1",
            f"port={self.port}",
            "unix_socket_directories=",
            "max_connections=300",
        ]
        command = [str(self._programs / "postgres"), "-D", "data", *(f"--{setting}" for setting in settings)]
        self._server = Program(command, self._folder / "log", **self._options)
        self._server.wait_until(self._answers, "PostgreSQL to start")

    def stop(self) -> None:
        """Drop every connection and shut down."""
        if server := self._server:
            self._server = None
            server.stop(signal.SIGINT)

    def new_database(self) -> str:
        """The URL of a new, empty database."""
        name = f"rayflow_{next(self._numbers)}"
        self._execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def drop_database(self, url: str) -> None:
        self._execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def version(self) -> str:
        return subprocess.check_output([self._programs / "postgres", "--version"], text=True).split()[2]

    def _url(self, database: str) -> str:
        return f"postgresql://rayflow:{self.password}@127.0.0.1:{self.port}/{database}"

    def _execute(self, statement: str) -> None:
        with closing(psycopg2.connect(self._url("postgres"))) as connection:
            connection.autocommit = True
            connection.cursor().execute(statement)

    def _answers(self) -> bool:
        try:
            self._execute("SELECT 1")
        except psycopg2.OperationalError:
            return False
        return True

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
from tests.support.wait import until

NOT_INSTALLED = "PostgreSQL is not installed: no initdb on PATH or in /usr/lib/postgresql"


def find_programs() -> Path | None:
    """The folder that holds `initdb` and `postgres`. Debian keeps it off PATH."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    found = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((path.parent for path in found), key=lambda folder: float(folder.parent.name), default=None)


class Postgres:
    """A context manager. All its data goes when the block ends. Given a `primary`, it is a streaming replica."""

    def __init__(self, primary: "Postgres | None" = None) -> None:
        programs = find_programs()
        if programs is None:
            raise FileNotFoundError(NOT_INSTALLED)
        self.port = free_port()
        self.password: str = primary.password if primary else secrets.token_hex(12)
        self._primary = primary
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

    @property
    def data(self) -> Path:
        return self._folder / "data"

    def _initialize(self) -> None:
        if self._primary:
            options = ["--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
            command = [str(self._programs / "pg_basebackup"), "--dbname", self._primary.url("postgres"), *options]
            subprocess.run(command, check=True, **self._options)
            return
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
            "wal_retrieve_retry_interval=200ms",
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
        return self.url(name)

    def drop_database(self, url: str) -> None:
        self._execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def run(self, program: str, *arguments: str | Path) -> None:
        """One of its client programs, such as `pg_dump`."""
        subprocess.run([self._programs / program, *arguments], check=True)

    def catch_up(self) -> None:
        """Return once it has replayed all that its primary has committed."""
        assert self._primary
        position = self._primary._execute("SELECT pg_logical_emit_message(true, 'mark', '')")
        until(lambda: self._execute(f"SELECT pg_last_wal_replay_lsn() >= '{position}'"), what="the replica to catch up")

    def stop_replicating(self) -> None:
        """Return once it receives nothing more."""
        self._execute("ALTER SYSTEM SET primary_conninfo = ''")
        self.stop()
        self.start()

    def version(self) -> str:
        return subprocess.check_output([self._programs / "postgres", "--version"], text=True).split()[2]

    def url(self, database: str) -> str:
        return f"postgresql://rayflow:{self.password}@127.0.0.1:{self.port}/{database}"

    def _execute(self, statement: str) -> Any:
        with closing(psycopg2.connect(self.url("postgres"))) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(statement)
            return cursor.fetchall()[0][0] if cursor.description else None

    def _answers(self) -> bool:
        try:
            self._execute("SELECT 1")
        except psycopg2.OperationalError:
            return False
        return True

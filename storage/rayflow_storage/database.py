"""Connections to SQLite or PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Table, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError

from rayflow.errors import BadInput, Unavailable


class Database:
    def __init__(self, url: str) -> None:
        self.url = _checked(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        # Reads need no transaction, and `write` begins its own, which SQLite's driver would begin too late.
        options: dict[str, Any] = {"isolation_level": "AUTOCOMMIT", "hide_parameters": True, "max_overflow": 40}
        if self.is_sqlite:
            Path(str(self.url.database)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.engine = create_engine(self.url, connect_args={"timeout": 60}, **options)
            event.listen(self.engine, "connect", _configure_sqlite)
        else:
            defaults = {"connect_timeout": "5", "application_name": "rayflow", "tcp_user_timeout": "20000"}
            # Without the ping, each process would fail one more request after the database has come back.
            full = self.url.set(query=defaults | dict(self.url.query))
            self.engine = create_engine(full, pool_pre_ping=True, **options)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A connection on which each statement sees the latest commit."""
        with self.reachable(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction. It is on disk when the block ends."""
        with self.read() as connection:
            # A SQLite transaction that reads before it takes the write lock cannot wait for that lock.
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN")
            try:
                yield connection
            except BaseException:
                if not connection.invalidated:
                    connection.exec_driver_sql("ROLLBACK")
                raise
            connection.exec_driver_sql("COMMIT")

    @contextmanager
    def reachable(self) -> Iterator[None]:
        """Turn the driver's complaints about the database itself into `Unavailable`."""
        try:
            yield
        except DBAPIError as error:
            # SQLite calls a file that is not a database a plain DatabaseError.
            if isinstance(error, OperationalError | InterfaceError) or type(error.orig).__name__ == "DatabaseError":
                raise self.unavailable(error.orig or error) from error
            raise

    def unavailable(self, cause: BaseException) -> Unavailable:
        reason = str(cause).strip().partition("\n")[0]
        return Unavailable(f"Cannot use the database at {self.url.set(query={}).render_as_string()}: {reason}")

    def close(self) -> None:
        self.engine.dispose()


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that has `on_conflict_do_update` and `on_conflict_do_nothing`."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def _checked(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        # The text may hold a password, so it is not repeated.
        raise BadInput("database_url is not a URL such as postgresql://user:password@host/name") from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg2")
    if url.get_backend_name() != "sqlite":
        raise BadInput(f"database_url names {url.get_backend_name()}, but Rayflow runs on PostgreSQL or SQLite")
    if url.database in (None, "", ":memory:"):
        raise BadInput("database_url must name a SQLite file: several processes use it")
    return url.set(drivername="sqlite", database=str(Path(str(url.database)).expanduser().absolute()))


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")

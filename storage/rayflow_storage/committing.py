"""Commits a shard's batches, for as long as its lease stands.

The statements are written in SQLAlchemy Core, but compiled once and run on the driver's own cursor, because executing
them through SQLAlchemy costs more than the database does.
"""

import itertools
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any

import msgspec
from sqlalchemy import JSON, Connection, Dialect, LargeBinary, TypeDecorator
from sqlalchemy.sql.compiler import SQLCompiler

from rayflow.errors import Stale
from rayflow_storage.batch import Batch, Row, Write
from rayflow_storage.database import Database
from rayflow_storage.leases import Lease
from rayflow_storage.sites import HAS_PERMIT

FENCE = f"SELECT 1 / count(*) FROM (SELECT FROM shard_lease WHERE epoch = $1 FOR SHARE) AS held WHERE {HAS_PERMIT}"
_DIVIDED_BY_ZERO, _HAS_NUL = "22012", "22P05"
_numbers = itertools.count()


class _Compiled:
    def __init__(self, write: Write, dialect: Dialect, as_written_for: Dialect) -> None:
        statement = write.build(as_written_for).compile(dialect=as_written_for)
        assert isinstance(statement, SQLCompiler) and statement.positiontup
        names = statement.positiontup
        self.sql = str(statement)
        self.types = {name: statement.binds[name].type.dialect_impl(dialect) for name in names}
        self.converters = {name: how for name, kind in self.types.items() if (how := kind.bind_processor(dialect))}
        self._by_position = [(at, self.converters[name]) for at, name in enumerate(names) if name in self.converters]
        self._pick = itemgetter(*names) if len(names) > 1 else lambda row: [row[names[0]]]

    def parameters(self, row: Row) -> list[Any]:
        values = list(self._pick(row))
        for position, convert in self._by_position:
            if values[position] is not None:
                values[position] = convert(values[position])
        return values


class Committer:
    def __init__(self, database: Database, connection: Connection, lease: Lease) -> None:
        self._database = database
        self._lease = lease
        self._driver_error: type[Exception] = connection.dialect.loaded_dbapi.Error
        self._commit = (_Sqlite if database.is_sqlite else _Postgresql)(connection, lease.epoch).commit

    def commit(self, batch: Batch) -> None:
        """Raise `Stale` if the lease is gone. After `Unavailable`, the batch may or may not have been committed."""
        try:
            stands = self._commit(batch)
        except self._driver_error as error:
            raise self._database.unavailable(error) from error
        if not stands:
            raise Stale(f"Another process has taken over shard {self._lease.shard}.")


class _Sqlite:
    def __init__(self, connection: Connection, epoch: str) -> None:
        self._cursor: Any = connection.connection.cursor()
        self._dialect, self._epoch = connection.dialect, epoch
        self._compiled: dict[Write, _Compiled] = {}

    def commit(self, batch: Batch) -> bool:
        cursor = self._cursor
        cursor.execute("BEGIN IMMEDIATE")
        try:
            if not cursor.execute("SELECT 1 FROM shard_lease WHERE epoch = ?", [self._epoch]).fetchall():
                return False
            for write, rows in batch.steps():
                if (statement := self._compiled.get(write)) is None:
                    statement = self._compiled[write] = _Compiled(write, self._dialect, self._dialect)
                cursor.executemany(statement.sql, map(statement.parameters, rows))
            cursor.execute("COMMIT")
            return True
        finally:
            cursor.connection.rollback()


class _Postgresql:
    """A batch is one message, which the server runs as one transaction.

    That saves the round trips, and a shard that freezes can never be left holding locks that its successor needs.
    """

    def __init__(self, connection: Connection, epoch: str) -> None:
        self._cursor: Any = connection.connection.cursor()
        self._dialect, self._epoch = connection.dialect, epoch
        self._fence = b""
        self._writers: dict[Write, Callable[[Iterable[Row]], bytes]] = {}

    def commit(self, batch: Batch) -> bool:
        self._fence = self._fence or self._cursor.mogrify(self._prepare("fence", FENCE), [self._epoch])
        statements = [self._fence]
        for write, rows in batch.steps():
            if (writer := self._writers.get(write)) is None:
                writer = self._writers[write] = self._writer(write)
            statements.append(writer(rows))
        try:
            self._cursor.execute(b";".join(statements))
        except self._dialect.loaded_dbapi.DataError as error:
            if error.pgcode == _HAS_NUL:
                raise ValueError("Text cannot hold NUL (0x00) characters.") from None
            if error.pgcode != _DIVIDED_BY_ZERO:
                raise
            return False
        return True

    def _prepare(self, kind: str, sql: str) -> str:
        name = f"{kind}_{next(_numbers)}"
        self._cursor.execute(f"PREPARE {name} AS {sql}")
        return f"EXECUTE {name}(%s)"

    def _writer(self, write: Write) -> Callable[[Iterable[Row]], bytes]:
        statement = _Compiled(write, self._dialect, type(self._dialect)(paramstyle="format"))  # type: ignore[call-arg]
        fill = self._cursor.mogrify
        head, is_insert, rest = statement.sql.partition(" VALUES ")
        if not is_insert:
            return lambda rows: b";".join([fill(statement.sql, statement.parameters(row)) for row in rows])
        # All rows go as one JSON text to a statement that is planned once. Both sides spend half as long on that.
        source = _from_json(statement.types, self._dialect)
        call = self._prepare("insert", " ".join([head, source, *rest.partition("ON CONFLICT")[1:]]))
        own = [name for name, kind in statement.types.items() if isinstance(kind, TypeDecorator | JSON)]
        converters = [(name, statement.converters[name]) for name in own]

        def converted(row: Row) -> Row:
            return {**row, **{name: convert(row[name]) for name, convert in converters if row[name] is not None}}

        return lambda rows: fill(call, [msgspec.json.encode(list(map(converted, rows))).decode()])


def _from_json(types: dict[str, Any], dialect: Dialect) -> str:
    """Bytes arrive as Base64. JSON arrives as text, since PostgreSQL would refuse an escaped NUL inside it."""
    columns, fields = [], []
    for name, kind in types.items():
        quoted = dialect.identifier_preparer.quote(name)
        wrapping = (
            "decode({}, 'base64')" if isinstance(kind, LargeBinary) else "{}::json" if isinstance(kind, JSON) else ""
        )
        columns.append(wrapping.format(quoted) or quoted)
        fields.append(f"{quoted} {'text' if wrapping else kind.compile(dialect)}")
    return f"SELECT {', '.join(columns)} FROM json_to_recordset($1) AS given({', '.join(fields)})"

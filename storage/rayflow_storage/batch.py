"""A shard's writes: collected while it handles events, then made in one fenced transaction.

The statements are written in SQLAlchemy Core, but compiled once and run on the driver's own cursor, because executing
them through SQLAlchemy costs more than the database does.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from sqlalchemy import ClauseElement, Column, Connection, Dialect, Table, bindparam, delete, func, update
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.sql.compiler import SQLCompiler

from rayflow.errors import Stale
from rayflow_storage.database import Database
from rayflow_storage.leases import Lease

Row = Mapping[str, Any]


class Write:
    """A statement that a batch may run for many rows. Of two rows with the same `key`, the later stands."""

    def __init__(self, table: Table, key: Iterable[str], build: Callable[[Dialect], ClauseElement]) -> None:
        self.table = table
        self.key_of = itemgetter(*key)
        self.build = build


def put(table: Table, *, keep_if_unset: Sequence[str] = ()) -> Write:
    """Insert a whole row, or replace the one with its primary key."""
    key = [column.name for column in table.primary_key]

    def build(dialect: Dialect) -> ClauseElement:
        insert = sqlite.insert(table) if dialect.name == "sqlite" else postgresql.insert(table)
        new: dict[str, Any] = {name: column for name, column in insert.excluded.items() if name not in key}
        new |= {name: func.coalesce(new[name], table.c[name]) for name in keep_if_unset}
        return insert.on_conflict_do_update(index_elements=key, set_=new) if new else insert.on_conflict_do_nothing()

    return Write(table, key, build)


def remove(*where: Column[Any]) -> Write:
    """Delete the rows that have the given values in these columns."""
    statement = delete(where[0].table).where(*(column == bindparam(column.name) for column in where))
    return Write(where[0].table, [column.name for column in where], lambda _: statement)


def change(*where: Column[Any], columns: Sequence[str]) -> Write:
    """Set `columns` in the rows that have the given values in `where`. A row names those values `of_<column>`."""
    table = where[0].table
    statement = update(table).where(*(column == bindparam(f"of_{column.name}") for column in where))
    statement = statement.values({name: bindparam(name) for name in columns})
    return Write(table, [f"of_{column.name}" for column in where], lambda _: statement)


class Batch:
    def __init__(self) -> None:
        # Order is kept within each table, which is all that matters without foreign keys.
        self._steps: dict[Table, list[tuple[Write, dict[Any, Row]]]] = {}

    def add(self, write: Write, row: Row) -> None:
        steps = self._steps.setdefault(write.table, [])
        if not steps or steps[-1][0] is not write:
            steps.append((write, {}))
        steps[-1][1][write.key_of(row)] = row

    def __bool__(self) -> bool:
        return bool(self._steps)

    def steps(self) -> Iterable[tuple[Write, Iterable[Row]]]:
        return ((write, rows.values()) for steps in self._steps.values() for write, rows in steps)


@dataclass(frozen=True, slots=True)
class _Compiled:
    sql: str
    pick: Callable[[Row], Any]
    converters: Sequence[tuple[int, Callable[[Any], Any]]]

    def parameters(self, row: Row) -> list[Any]:
        values = list(self.pick(row))
        for position, convert in self.converters:
            if values[position] is not None:
                values[position] = convert(values[position])
        return values


class Committer:
    """Commits batches for as long as its lease stands."""

    def __init__(self, database: Database, connection: Connection, lease: Lease) -> None:
        self._database = database
        self._lease = lease
        self._cursor: Any = connection.connection.cursor()
        self._driver_error: type[Exception] = connection.dialect.loaded_dbapi.Error
        self._dialect = connection.dialect
        self._compiled: dict[Write, _Compiled] = {}

    def commit(self, batch: Batch) -> None:
        """Raise `Stale` if the lease is gone. After `Unavailable`, the batch may or may not have been committed."""
        steps = [(self._compile(write), rows) for write, rows in batch.steps()]
        try:
            (self._commit_to_sqlite if self._database.is_sqlite else self._commit_to_postgresql)(steps)
        except self._driver_error as error:
            raise self._database.unavailable(error) from error

    def _stale(self) -> Stale:
        return Stale(f"Another process has taken over shard {self._lease.shard}.")

    def _commit_to_sqlite(self, steps: list[tuple[_Compiled, Iterable[Row]]]) -> None:
        cursor = self._cursor
        cursor.execute("BEGIN IMMEDIATE")
        try:
            if not cursor.execute("SELECT 1 FROM shard_lease WHERE epoch = ?", [self._lease.epoch]).fetchall():
                raise self._stale()
            for statement, rows in steps:
                cursor.executemany(statement.sql, map(statement.parameters, rows))
            cursor.execute("COMMIT")
        except BaseException:
            cursor.connection.rollback()
            raise

    def _commit_to_postgresql(self, steps: list[tuple[_Compiled, Iterable[Row]]]) -> None:
        # One message, which the server runs as one transaction. That saves the round trips, and a shard that freezes
        # can never be left holding locks that its successor needs.
        fill = self._cursor.mogrify
        fence = "SELECT 1 / count(*) FROM (SELECT FROM shard_lease WHERE epoch = %s FOR SHARE) AS held"
        statements = [fill(fence, [self._lease.epoch])]
        for statement, rows in steps:
            head, is_insert, rest = statement.sql.partition(" VALUES ")
            if is_insert:
                values, on_conflict, tail = rest.partition(" ON CONFLICT ")
                filled = b",".join([fill(values, statement.parameters(row)) for row in rows])
                statements.append(b"".join([(head + is_insert).encode(), filled, (on_conflict + tail).encode()]))
            else:
                statements += [fill(statement.sql, statement.parameters(row)) for row in rows]
        try:
            self._cursor.execute(b";".join(statements))
        except self._driver_error as error:
            if getattr(error, "pgcode", None) == "22012":  # The fence divided by zero.
                raise self._stale() from None
            raise

    def _compile(self, write: Write) -> _Compiled:
        if compiled := self._compiled.get(write):
            return compiled
        dialect = self._dialect if self._database.is_sqlite else type(self._dialect)(paramstyle="format")  # type: ignore[call-arg]
        statement = write.build(dialect).compile(dialect=dialect)
        assert isinstance(statement, SQLCompiler) and statement.positiontup
        names = statement.positiontup
        types = [statement.binds[name].type.dialect_impl(self._dialect) for name in names]
        converters = [
            (at, convert) for at, type_ in enumerate(types) if (convert := type_.bind_processor(self._dialect))
        ]
        pick = itemgetter(*names) if len(names) > 1 else lambda row: [row[names[0]]]
        self._compiled[write] = _Compiled(str(statement), pick, converters)
        return self._compiled[write]

"""A shard's writes, collected while it handles events. `committing` makes them in one fenced transaction."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from sqlalchemy import ClauseElement, Column, Dialect, Table, bindparam, delete, func, update
from sqlalchemy.dialects import postgresql, sqlite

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

"""One page of a list, and the conditions that lists share."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import (
    Boolean,
    ColumnElement,
    Connection,
    Float,
    Row,
    Select,
    Table,
    cast,
    func,
    literal,
    literal_column,
    select,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from rayflow.errors import BadInput

COUNTED_AHEAD = 10_000

Record = Row[*tuple[Any, ...]]
Listing = tuple[Sequence[Record], int]  # With the number of rows on all pages.
Bounds = Mapping[str, datetime | float]  # By names such as "start_date_gte".

_COMPARISONS = {"gte": operator.ge, "gt": operator.gt, "lte": operator.le, "lt": operator.lt}


@dataclass(frozen=True, slots=True)
class Page:
    limit: int = 50
    offset: int = 0
    order_by: Sequence[str] = ()  # A leading "-" means descending.

    @property
    def horizon(self) -> int:
        """Where the count of a huge list stops. It moves with the page, so whoever pages on reaches the end."""
        return self.offset + COUNTED_AHEAD


def fetch(
    connection: Connection,
    query: Select[*tuple[Any, ...]],
    page: Page,
    orders: Mapping[str, ColumnElement[Any]],
    identity: Sequence[ColumnElement[Any]],
    *,
    is_huge: bool = False,
    whole: Select[*tuple[Any, ...]] | None = None,
) -> Listing:
    """`identity` is the default order and breaks ties, so that no row is on two pages.

    If `query` selects the identity alone, which is quicker to sort and pass over, the page's rows come from `whole`.
    """
    order = ordering(page, orders, identity)
    paged = query.order_by(*order).limit(page.limit).offset(page.offset)
    if whole is not None:
        keys = paged.subquery()  # A join, since SQLite would run it twice for an IN.
        paged = whole.where(*(own == key for own, key in zip(identity, keys.c, strict=True))).order_by(*order)
    rows = connection.execute(paged).all()
    if len(rows) < page.limit and (rows or not page.offset):
        return rows, page.offset + len(rows)
    return rows, count(connection, query, page.horizon if is_huge else None)


def count(connection: Connection, query: Select[*tuple[Any, ...]], most: int | None) -> int:
    counted: Select[Any] = query.with_only_columns(literal_column("1"), maintain_column_froms=True).limit(most)
    return connection.execute(select(func.count()).select_from(counted.subquery())).scalar_one()


def ordering(
    page: Page, orders: Mapping[str, ColumnElement[Any]], identity: Sequence[ColumnElement[Any]]
) -> list[ColumnElement[Any]]:
    chosen = [_order(name, orders) for name in page.order_by]
    # All in one direction, or no index could give the order.
    is_descending = chosen and page.order_by[-1].startswith("-")
    return [*chosen, *(each.desc() if is_descending else each for each in identity)]


def widen(connection: Connection, keys: Listing, query: Select[*tuple[Any, ...]], key: ColumnElement[Any]) -> Listing:
    """The whole rows for a page of keys. To sort bare keys spares a join for each row that is passed over."""
    wanted = [row[0] for row in keys[0]]
    found = {row._mapping[key]: row for row in connection.execute(query.where(key.in_(wanted)))}
    return [found[each] for each in wanted if each in found], keys[1]


def _order(name: str, orders: Mapping[str, ColumnElement[Any]]) -> ColumnElement[Any]:
    column = orders.get(name.removeprefix("-"))
    if column is None:
        raise BadInput(f"Cannot order by {name!r}. Use one of: {', '.join(orders)}.")
    if not getattr(column, "nullable", True):
        return column.desc() if name.startswith("-") else column.asc()
    # The databases disagree on where nulls go. As the greatest value, both can take the order from an index.
    return column.desc().nulls_first() if name.startswith("-") else column.asc().nulls_last()


def equal(*pairs: tuple[ColumnElement[Any], object]) -> list[ColumnElement[bool]]:
    """Conditions for the filters that were given."""
    return [column == value for column, value in pairs if value is not None]


def among(*pairs: tuple[ColumnElement[Any], Any]) -> list[ColumnElement[bool]]:
    """Conditions for the filters that list any values."""
    return [column.in_(list(values)) for column, values in pairs if values]


def between(column: ColumnElement[Any], least: Any, most: Any) -> list[ColumnElement[bool]]:
    return [compare(column, edge) for compare, edge in ((operator.ge, least), (operator.le, most)) if edge is not None]


def within(columns: Mapping[str, ColumnElement[Any]], bounds: Bounds) -> list[ColumnElement[bool]]:
    split = ((name.rpartition("_"), bound) for name, bound in bounds.items())
    return [_COMPARISONS[how](columns[what], bound) for (what, _, how), bound in split]


def seconds(of: Table) -> ColumnElement[float]:
    """How long a run or an instance took. Times are stored as microseconds."""
    return cast(of.c.ended_at.op("-")(of.c.started_at), Float) / 1e6


def matches(column: ColumnElement[str], pattern: str | None) -> list[ColumnElement[bool]]:
    """Airflow's search: anywhere in the text and in any case, with `%` and `_` as wildcards. `~` is anything."""
    if not pattern or pattern == "~":
        return []
    return [_Like(column, literal(f"%{pattern}%".replace("\\", "\\\\"))).as_comparison(1, 2)]


class _Like(FunctionElement[bool]):
    """For SQLite, `ilike` lowers each text first, which triples the time and changes nothing."""

    type = Boolean()
    inherit_cache = True


@compiles(_Like)
def _write_like(like: _Like, compiler: SQLCompiler, **options: Any) -> str:
    text, pattern = (compiler.process(each, **options) for each in like.clauses)
    return f"{text} LIKE {pattern} ESCAPE '\\'" if compiler.dialect.name == "sqlite" else f"{text} ILIKE {pattern}"

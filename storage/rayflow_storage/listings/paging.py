"""One page of a list."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import ge, le
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, func, select

from rayflow.errors import BadInput

Record = Row[*tuple[Any, ...]]
Listing = tuple[Sequence[Record], int]  # With the number of rows on all pages.


@dataclass(frozen=True, slots=True)
class Page:
    limit: int = 50
    offset: int = 0
    order_by: Sequence[str] = ()  # A leading "-" means descending.


def fetch(
    connection: Connection,
    query: Select[*tuple[Any, ...]],
    page: Page,
    orders: Mapping[str, ColumnElement[Any]],
    identity: Sequence[ColumnElement[Any]],
) -> Listing:
    """`identity` is the default order and breaks ties, so that no row is on two pages."""
    chosen = [_order(name, orders) for name in page.order_by]
    rows = connection.execute(query.order_by(*chosen, *identity).limit(page.limit).offset(page.offset)).all()
    if len(rows) < page.limit and (rows or not page.offset):
        return rows, page.offset + len(rows)
    return rows, connection.execute(select(func.count()).select_from(query.subquery())).scalar_one()


def _order(name: str, orders: Mapping[str, ColumnElement[Any]]) -> ColumnElement[Any]:
    column = orders.get(name.removeprefix("-"))
    if column is None:
        raise BadInput(f"Cannot order by {name!r}. Use one of: {', '.join(orders)}.")
    ordered = column.desc() if name.startswith("-") else column.asc()
    # The databases disagree on where nulls go. Saying so for a column that has none would cost its index.
    return ordered.nulls_last() if getattr(column, "nullable", True) else ordered


def equal(*pairs: tuple[ColumnElement[Any], object]) -> list[ColumnElement[bool]]:
    """Conditions for the filters that were given."""
    return [column == value for column, value in pairs if value is not None]


def matches(column: ColumnElement[str], pattern: str | None) -> list[ColumnElement[bool]]:
    """Airflow's search: anywhere in the text and in any case, with `%` and `_` as wildcards."""
    return [column.ilike(f"%{pattern}%".replace("\\", "\\\\"), escape="\\")] if pattern else []


def between(column: ColumnElement[Any], least: Any, most: Any) -> list[ColumnElement[bool]]:
    return [compare(column, bound) for compare, bound in ((ge, least), (le, most)) if bound is not None]

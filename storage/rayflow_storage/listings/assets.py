"""Assets and their events."""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, select

from rayflow.errors import NotFound
from rayflow_storage.listings.paging import Listing, Page, Record, between, equal, fetch, matches
from rayflow_storage.listings.runs import Span
from rayflow_storage.tables.assets import asset, delivery, event, link
from rayflow_storage.tables.runs import run


def get(connection: Connection, asset_id: int) -> Record:
    if row := connection.execute(select(asset).where(asset.c.id == asset_id)).first():
        return row
    raise NotFound(f"There is no asset {asset_id}.")


def page_of(connection: Connection, page: Page, name_pattern: str | None, uri_pattern: str | None) -> Listing:
    query = select(asset).where(*matches(asset.c.name, name_pattern), *matches(asset.c.uri, uri_pattern))
    orders = {name: asset.c[name] for name in ("id", "name", "uri", "created_at")}
    return fetch(connection, query, page, orders, [asset.c.id])


def links(connection: Connection, keys: Collection[str]) -> Sequence[Record]:
    return connection.execute(select(link).where(link.c.key.in_(keys)).order_by(link.c.dag_id, link.c.task_id)).all()


def events(connection: Connection, page: Page, timestamp: Span, asset_id: int | None, **source: object) -> Listing:
    """`source` has filters on the columns `source_*`."""
    filters = equal((asset.c.id, asset_id), *((event.c[name], value) for name, value in source.items()))
    query = (
        select(event, asset.c.id.label("asset_id"))
        .join_from(event, asset, (asset.c.name == event.c.name) & (asset.c.uri == event.c.uri))
        .where(*filters, *between(event.c.timestamp, *timestamp))
    )
    orders = {name: event.c[name] for name in ("id", "timestamp", "source_dag_id", "source_run_id", "source_task_id")}
    return fetch(connection, query, page, orders, [event.c.id])


def consumers(connection: Connection, event_ids: Collection[int]) -> Sequence[Record]:
    """The runs that these events have started, each with its `event_id`."""
    used = (
        select(delivery.c.event_id, delivery.c.run_key).where(delivery.c.event_id.in_(event_ids)).distinct().subquery()
    )
    query = select(used.c.event_id, run).join_from(used, run, run.c.key == used.c.run_key)
    return connection.execute(query.order_by(run.c.key)).all()

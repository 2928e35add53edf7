"""Assets and their events."""

from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import ColumnElement, Connection, Table, Text, literal, select, type_coerce

from rayflow.errors import NotFound
from rayflow.rules.assets import event_keys
from rayflow_storage.listings.paging import Bounds, Listing, Page, Record, equal, fetch, matches, within
from rayflow_storage.tables.assets import asset, delivery, event, former_link, link, orphan
from rayflow_storage.tables.dags import dag
from rayflow_storage.tables.runs import run
from rayflow_storage.teams import Sight

_NAMES = ("name", "uri")


def _own_keys(of: Table) -> list[ColumnElement[str]]:
    """`event_keys` of each row, in SQL."""
    name, uri = type_coerce(of.c.name, Text), type_coerce(of.c.uri, Text)
    return [literal("asset:") + name + "\n" + uri, literal("name:") + name, literal("uri:") + uri]


def _is_linked(*conditions: ColumnElement[bool], of: Table = asset) -> ColumnElement[bool]:
    return select(link.c.key).where(link.c.key.in_(_own_keys(of)), *conditions).correlate(of).exists()


def _visible(seen: Sight, of: Table = asset) -> list[ColumnElement[bool]]:
    """An asset is hidden if only hidden DAGs name it, or if none does and the last one that did was hidden."""
    if not seen.hidden:
        return []
    former = select(former_link.c.key).where(former_link.c.key.in_(_own_keys(of)))
    was_hidden = former.where(former_link.c.last_team.in_(seen.hidden)).correlate(of).exists()
    return [_is_linked(*seen.of_dag(link.c.dag_id), of=of) | ~(_is_linked(of=of) | was_hidden)]


def get(connection: Connection, asset_id: int, seen: Sight) -> Record:
    if row := connection.execute(select(asset).where(asset.c.id == asset_id, *_visible(seen))).first():
        return row
    raise NotFound(f"There is no asset {asset_id}.")


def page_of(
    connection: Connection,
    page: Page,
    seen: Sight,
    name_pattern: str | None,
    uri_pattern: str | None,
    dag_ids: Collection[str],
    only_active: bool,
) -> Listing:
    query = select(asset).where(*matches(asset.c.name, name_pattern), *matches(asset.c.uri, uri_pattern))
    if dag_ids:
        query = query.where(_is_linked(link.c.dag_id.in_(dag_ids), *seen.of_dag(link.c.dag_id)))
    query = query.where(*([_is_linked(*seen.of_dag(link.c.dag_id))] if only_active else _visible(seen)))
    orders = dict(asset.c["id", "name", "uri", "created_at"].items())
    return fetch(connection, query, page, orders, [asset.c.id], is_huge=True)


def keys_of(row: Record) -> list[str]:
    return event_keys(row.name, row.uri, ())


def links(connection: Connection, keys: Collection[str], seen: Sight) -> Sequence[Record]:
    """Each with the `team` of its DAG."""
    query = select(link, dag.c.team).join_from(link, dag, dag.c.dag_id == link.c.dag_id)
    query = query.where(link.c.key.in_(keys), *seen.of_team(dag.c.team))
    return connection.execute(query.order_by(link.c.dag_id, link.c.task_id)).all()


def events(
    connection: Connection,
    page: Page,
    seen: Sight,
    *,
    asset_id: int | None = None,
    name_pattern: str | None = None,
    source: Mapping[str, object],
    bounds: Bounds,
    consumed_by: int | None = None,
) -> Listing:
    """`source` has filters on the columns `source_*`, and `consumed_by` is a run's key."""
    # Not a join: PostgreSQL expects too few rows from one on two columns, and then reads all events.
    its_asset = select(asset.c.id).where(asset.c.name == event.c.name, asset.c.uri == event.c.uri).scalar_subquery()
    query = (
        select(event, its_asset.label("asset_id"))
        .where(its_asset.is_not(None), *equal(*((event.c[name], value) for name, value in source.items())))
        .where(*matches(event.c.name, name_pattern), *within({"timestamp": event.c.timestamp}, bounds))
        .where(*seen.of_dag(event.c.source_dag_id), *_visible(seen, event))
    )
    if seen.hidden:
        orphaned = select(orphan.c.event_id).where(orphan.c.event_id == event.c.id, orphan.c.last_team.in_(seen.hidden))
        query = query.where(~orphaned.exists())
    if asset_id is not None:
        same = (
            event.c[name] == select(asset.c[name]).where(asset.c.id == asset_id).scalar_subquery() for name in _NAMES
        )
        query = query.where(*same)
    if consumed_by is not None:
        query = query.where(event.c.id.in_(select(delivery.c.event_id).where(delivery.c.run_key == consumed_by)))
    orders = dict(event.c["id", "timestamp", "source_dag_id", "source_run_id", "source_task_id"].items())
    return fetch(connection, query, page, orders, [event.c.id], is_huge=True)


def consumers(connection: Connection, event_ids: Collection[int], seen: Sight) -> Sequence[Record]:
    """The runs that these events have started, each with its `event_id`."""
    used = (
        select(delivery.c.event_id, delivery.c.run_key).where(delivery.c.event_id.in_(event_ids)).distinct().subquery()
    )
    query = select(used.c.event_id, run).join_from(used, run, run.c.key == used.c.run_key)
    return connection.execute(query.where(*seen.of_dag(run.c.dag_id)).order_by(run.c.key)).all()

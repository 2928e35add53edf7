"""Asset events, and their deliveries to the DAGs that wait for them."""

from collections.abc import Collection
from dataclasses import dataclass

import msgspec
from sqlalchemy import Connection, bindparam, select
from sqlalchemy.dialects import postgresql, sqlite

from rayflow.protocol.requests import AssetEventInfo, FindAssetEvents
from rayflow.rules.assets import event_keys
from rayflow.rules.partitions import partition_of
from rayflow_storage.batch import Batch, Write, put
from rayflow_storage.tables.assets import asset, delivery, event, event_alias, link
from rayflow_storage.tables.dags import dag

_PUT_EVENT = put(event)
_PUT_ALIAS = put(event_alias)
_PUT_DELIVERY = put(delivery)
_ADD_ASSET = Write(
    asset,
    ["name", "uri"],
    lambda dialect: (
        (sqlite.insert if dialect.name == "sqlite" else postgresql.insert)(asset)
        .values({column: bindparam(column.name) for column in asset.c if not column.primary_key})
        .on_conflict_do_nothing()
        .inline()
    ),
)
_LISTENERS = (
    select(link.c.dag_id, link.c.key)
    .join_from(link, dag, link.c.dag_id == dag.c.dag_id)
    .where(link.c.role == "schedule", link.c.key.in_(bindparam("keys", expanding=True)))
    .where(~dag.c.is_paused, ~dag.c.is_stale)
)


@dataclass(frozen=True, slots=True)
class Delivery:
    event_id: int
    dag_id: str
    key: str


def known_asset(connection: Connection, name: str | None, uri: str | None) -> tuple[str, str, str] | None:
    """The name, URI and group of the newest asset that has this name, or else this URI."""
    query = select(*asset.c["name", "uri", "group"]).where(asset.c.name == name if name else asset.c.uri == uri)
    return connection.execute(query.order_by(asset.c.id.desc())).first()


def publish(connection: Connection, batch: Batch, new: AssetEventInfo) -> set[str]:
    """Store an event with a delivery for each DAG that listens, and return those DAGs' ids."""
    batch.add(
        _ADD_ASSET, {"name": new.name, "uri": new.uri, "group": new.group, "extra": {}, "created_at": new.timestamp}
    )
    batch.add(_PUT_EVENT, msgspec.structs.asdict(new))
    for alias in new.aliases:
        batch.add(_PUT_ALIAS, {"alias": alias, "event_id": new.id})
    listeners = connection.execute(_LISTENERS, {"keys": event_keys(new.name, new.uri, new.aliases)}).all()
    for dag_id, key in listeners:
        save_delivery(batch, Delivery(new.id, dag_id, key), run_key=None)
    return {dag_id for dag_id, _ in listeners}


def save_delivery(batch: Batch, of: Delivery, run_key: int | None) -> None:
    row = {"event_id": of.event_id, "dag_id": of.dag_id, "key": of.key, "partition": partition_of(of.dag_id)}
    batch.add(_PUT_DELIVERY, row | {"run_key": run_key})


_WAITING = delivery.c.run_key.is_(None)
_WAITING_FOR = select(*delivery.c["event_id", "dag_id", "key"]).where(
    _WAITING, delivery.c.dag_id == bindparam("dag_id")
)
# One that its DAG no longer listens to would stand in front of the others for ever.
_IS_HEARD = select(link.c.key).where(
    link.c.dag_id == delivery.c.dag_id, link.c.role == "schedule", link.c.task_id == "", link.c.key == delivery.c.key
)
_OLDEST = _WAITING_FOR.with_only_columns(delivery.c.event_id).where(_IS_HEARD.exists()).order_by(delivery.c.event_id)
_OLDEST_FOR = _WAITING_FOR.where(delivery.c.event_id == _OLDEST.limit(1).correlate(None).scalar_subquery())


def waiting_for(connection: Connection, dag_id: str, only_oldest: bool) -> list[Delivery]:
    rows = connection.execute(_OLDEST_FOR if only_oldest else _WAITING_FOR, {"dag_id": dag_id})
    return [Delivery(*row) for row in rows]


def dags_with_deliveries(connection: Connection, partitions: Collection[int]) -> list[str]:
    query = select(delivery.c.dag_id).distinct().where(_WAITING, delivery.c.partition.in_(partitions))
    return list(connection.scalars(query))


def dags_with_watchers(connection: Connection, partitions: Collection[int]) -> list[str]:
    query = select(link.c.dag_id).distinct().join_from(link, dag, link.c.dag_id == dag.c.dag_id)
    return list(connection.scalars(query.where(link.c.role == "watcher", dag.c.partition.in_(partitions))))


def find(connection: Connection, wanted: FindAssetEvents, run_key: int | None) -> list[AssetEventInfo]:
    order = (event.c.timestamp, event.c.id)
    query = select(event).order_by(*(column.desc() if wanted.descending else column for column in order))
    if wanted.name is not None:
        query = query.where(event.c.name == wanted.name)
    if wanted.uri is not None:
        query = query.where(event.c.uri == wanted.uri)
    if wanted.alias is not None:
        query = query.where(event.c.id.in_(select(event_alias.c.event_id).where(event_alias.c.alias == wanted.alias)))
    if wanted.triggering:
        query = query.where(event.c.id.in_(select(delivery.c.event_id).where(delivery.c.run_key == (run_key or 0))))
    if wanted.after is not None:
        query = query.where(event.c.timestamp >= wanted.after)
    if wanted.before is not None:
        query = query.where(event.c.timestamp <= wanted.before)
    rows = connection.execute(query.limit(wanted.limit)).mappings()
    return [AssetEventInfo(**{**row, "aliases": tuple(row["aliases"])}) for row in rows]


def exists(connection: Connection, event_id: int) -> bool:
    return connection.scalar(select(event.c.id).where(event.c.id == event_id)) is not None

"""Which DAGs and assets lead to each other."""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, bindparam, select

from rayflow_storage.listings.paging import Record
from rayflow_storage.tables.assets import asset, event, link
from rayflow_storage.tables.dags import dag
from rayflow_storage.teams import Sight

_WRITES = ("outlet", "watcher")
_LIMIT = 200


def links(connection: Connection, seen: Sight, column: str, values: Collection[str], *, writing: bool) -> list[Record]:
    """`dag_id` and `key` of the links that write assets, or that read them, with one of the values in that column."""
    query = select(link.c.dag_id, link.c.key).join_from(link, dag, dag.c.dag_id == link.c.dag_id).distinct()
    query = query.where(link.c[column].in_(values), link.c.role.in_(_WRITES) == writing, *seen.of_team(dag.c.team))
    return list(connection.execute(query.limit(_LIMIT)))


def assets_for(connection: Connection, keys: Collection[str]) -> Sequence[Record]:
    """The assets that answer to these keys, and perhaps more."""
    names = {part for key in keys for part in key.partition(":")[2].split("\n")}
    return connection.execute(select(asset).where(asset.c.name.in_(names) | asset.c.uri.in_(names))).all()


def last_events(connection: Connection, seen: Sight, of: Collection[tuple[str, str]]) -> list[Record | None]:
    """Of each asset, given by name and URI."""
    query = select(*event.c["timestamp", "source_dag_id", "source_run_id"]).where(
        event.c.name == bindparam("name"), event.c.uri == bindparam("uri"), *seen.of_dag(event.c.source_dag_id)
    )
    query = query.order_by(event.c.timestamp.desc()).limit(1)
    return [connection.execute(query, {"name": name, "uri": uri}).first() for name, uri in of]

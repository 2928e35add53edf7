"""Pools."""

from collections.abc import Mapping

from sqlalchemy import Connection, select

from rayflow_storage.database import upsert
from rayflow_storage.tables.engine import pool


def slots(connection: Connection) -> dict[str, int]:
    return dict(connection.execute(select(pool.c.name, pool.c.slots)).all())


def set_slots(connection: Connection, pools: Mapping[str, int]) -> None:
    for name, count in pools.items():
        insert = upsert(connection, pool).values(name=name, slots=count, include_deferred=False)
        connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_={"slots": count}))

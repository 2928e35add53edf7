"""What operators have asked of the engine as a whole."""

from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection, select, update

from rayflow_storage.database import upsert
from rayflow_storage.tables.engine import orders

State = Literal["running", "draining", "stopping"]


@dataclass(frozen=True, slots=True)
class Orders:
    state: State
    shards: int


def read(connection: Connection) -> Orders | None:
    """None until a scheduler has started."""
    row = connection.execute(select(orders.c.state, orders.c.shards)).first()
    return Orders(*row) if row else None


def change(connection: Connection, wanted: Orders) -> None:
    connection.execute(update(orders).values(state=wanted.state, shards=wanted.shards))


def begin(connection: Connection, configured_shards: int) -> Orders:
    """A start ends a stop, but not a drain. A count set by command stands until the setting itself changes."""
    configured = {"shards": configured_shards, "configured_shards": configured_shards}
    connection.execute(upsert(connection, orders).values(id=1, state="running", **configured).on_conflict_do_nothing())
    connection.execute(update(orders).where(orders.c.configured_shards != configured_shards).values(configured))
    connection.execute(update(orders).where(orders.c.state == "stopping").values(state="running"))
    found = read(connection)
    assert found
    return found

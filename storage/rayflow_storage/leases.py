"""Which process may write each shard's partitions, and where it listens.

Taking a lease replaces its epoch. Every commit of a shard checks, under a lock, that its epoch is still there. So once
`take` returns, each commit of the previous holder has either happened or never will, and what the new one loads is
final. No clock takes part. Only the active site's shards get one.
"""

import secrets
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, Connection, delete, insert, select

from rayflow_storage import sites
from rayflow_storage.tables.engine import lease


@dataclass(frozen=True, slots=True)
class Lease:
    shard: int
    shards: int
    epoch: str
    address: str
    secret: str
    taken_at: datetime


def take(connection: Connection, *, shard: int, shards: int, address: str, secret: str) -> Lease:
    if connection.dialect.name == "postgresql":
        # A shard that freezes here, or whose host vanishes, would keep the row locked against its successors.
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '5s'")
        connection.exec_driver_sql("SET LOCAL lock_timeout = '30s'")  # So that any other wait is told of.
    sites.require_active(connection)
    # Under another shard count, every shard may hold some of this one's partitions.
    connection.execute(delete(lease).where((lease.c.shard == shard) | (lease.c.shards != shards)))
    taken = Lease(shard, shards, secrets.token_hex(16), address, secret, datetime.now(UTC))
    connection.execute(insert(lease).values(asdict(taken)))
    return taken


def current(connection: Connection) -> list[Lease]:
    return _own(connection, lease.c.epoch != sites.REVOKED)


def revoked(connection: Connection) -> list[Lease]:
    return _own(connection, lease.c.epoch == sites.REVOKED)


def _own(connection: Connection, which: ColumnElement[bool]) -> list[Lease]:
    query = select(lease).where(which).order_by(lease.c.shard)
    if connection.dialect.name == "postgresql":
        query = query.where(sites.HAS_OWN_LEASES)
    return [Lease(**row) for row in connection.execute(query).mappings()]


def stands(connection: Connection, held: Lease) -> bool:
    return connection.scalar(select(lease.c.shard).where(lease.c.epoch == held.epoch)) is not None

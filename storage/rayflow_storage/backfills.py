"""What a shard reads and writes about backfills."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import msgspec
from sqlalchemy import Connection, bindparam, func, select

from rayflow.protocol.work import RunPlan
from rayflow.rules.backfills import Reprocess, Step
from rayflow.rules.partitions import PARTITIONS, partition_of
from rayflow_storage.batch import Batch, put
from rayflow_storage.tables.backfills import backfill, date


@dataclass(kw_only=True)
class BackfillRow:
    id: int
    dag_id: str
    from_date: datetime
    to_date: datetime
    conf: str
    reprocess: Reprocess
    max_active_runs: int
    tasks: list[str] | None
    on_latest_version: bool
    triggered_by: str | None
    state: Literal["running", "paused", "cancelled", "completed"] = "running"
    total: int
    taken: int = 0
    created_at: datetime
    updated_at: datetime
    completed_at: datetime | None = None


_PUT = put(backfill)
_PUT_DATE = put(date)


def save(batch: Batch, row: BackfillRow) -> None:
    batch.add(_PUT, vars(row) | {"partition": partition_of(row.dag_id)})


def save_date(
    batch: Batch, backfill_id: int, position: int, plan: RunPlan, step: Step | None = None, run_key: int | None = None
) -> None:
    place = {"backfill_id": backfill_id, "position": position, "step": step, "run_key": run_key}
    batch.add(_PUT_DATE, place | msgspec.structs.asdict(plan))


def next_id(connection: Connection, shard: int) -> int:
    """Small enough to type and for JavaScript, unlike a run's key, and still never that of another shard."""
    highest: int = connection.scalar(select(func.max(backfill.c.id))) or 0
    return (highest // PARTITIONS + 1) * PARTITIONS + shard


def unfinished(connection: Connection, partitions: Collection[int]) -> list[BackfillRow]:
    query = select(*(column for column in backfill.c if column.name != "partition"))
    query = query.where(backfill.c.completed_at.is_(None), backfill.c.partition.in_(partitions))
    return [BackfillRow(**row) for row in connection.execute(query).mappings()]


def exists(connection: Connection, dag_id: str, backfill_id: int) -> bool:
    return bool(
        connection.scalar(select(backfill.c.id).where(backfill.c.id == backfill_id, backfill.c.dag_id == dag_id))
    )


_NEXT = (
    select(*date.c["run_after", "data_interval_start", "data_interval_end"])
    .where(date.c.backfill_id == bindparam("id"), date.c.position.between(bindparam("first"), bindparam("last")))
    .order_by(date.c.position)
)


def next_dates(connection: Connection, row: BackfillRow, count: int) -> list[RunPlan]:
    found = connection.execute(_NEXT, {"id": row.id, "first": row.taken, "last": row.taken + count - 1})
    return [RunPlan(**one) for one in found.mappings()]

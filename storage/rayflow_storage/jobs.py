"""Callbacks that are owed."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import msgspec
from sqlalchemy import Connection, select

from rayflow.protocol.work import Job, PlanRun, TaskCallback
from rayflow.rules.partitions import partition_of
from rayflow_storage.batch import Batch, put, remove
from rayflow_storage.tables.runs import job


@dataclass(eq=False, slots=True)
class JobRow:
    key: int
    run_key: int | None
    job: Job
    worker_id: str | None = None
    crashes: int = 0

    @property
    def dag_id(self) -> str:
        if isinstance(self.job, PlanRun):
            return self.job.dag_id
        return (self.job.attempt if isinstance(self.job, TaskCallback) else self.job).run.dag_id


_PUT = put(job)
_REMOVE = remove(job.c.key)


def save(batch: Batch, row: JobRow) -> None:
    stored = {"key": row.key, "run_key": row.run_key, "worker_id": row.worker_id, "crashes": row.crashes}
    batch.add(_PUT, stored | {"partition": partition_of(row.dag_id), "payload": msgspec.msgpack.encode(row.job)})


def delete(batch: Batch, row: JobRow) -> None:
    batch.add(_REMOVE, {"key": row.key})


def owed(connection: Connection, partitions: Collection[int]) -> Iterator[JobRow]:
    for row in connection.execute(select(job).where(job.c.partition.in_(partitions)).order_by(job.c.key)).all():
        yield JobRow(row.key, row.run_key, msgspec.msgpack.decode(row.payload, type=Job), row.worker_id, row.crashes)

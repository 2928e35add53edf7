"""How a shard removes runs and DAGs. There are no foreign keys to do it."""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, select

from rayflow_storage.batch import Batch, remove
from rayflow_storage.tables import assets, backfills, dags, metadata
from rayflow_storage.tables.runs import job, run

_OUTLIVE_RUNS = (job, backfills.date)
_OF_RUN = [
    remove(table.c.run_key) for table in metadata.tables.values() if "run_key" in table.c and table not in _OUTLIVE_RUNS
]
_RUN = remove(run.c.key)
_OF_DAG = [
    remove(table.c.dag_id)
    for table in (dags.dag, dags.version, dags.tag, assets.link, assets.delivery, backfills.backfill)
]
_OF_BACKFILL = remove(backfills.date.c.backfill_id)


def idle_runs(
    connection: Connection, partitions: Collection[int], keys: Collection[int]
) -> Sequence[tuple[int, str, str]]:
    """The key, DAG id and run id of each of these that has ended and owes no callback."""
    owing = select(job.c.run_key).where(job.c.run_key.is_not(None))
    query = select(*run.c["key", "dag_id", "run_id"]).where(run.c.key.in_(keys), run.c.partition.in_(partitions))
    return connection.execute(query.where(run.c.ended_at.is_not(None), run.c.key.not_in(owing))).all()


def delete_run(batch: Batch, key: int) -> None:
    batch.add(_RUN, {"key": key})
    for write in _OF_RUN:
        batch.add(write, {"run_key": key})


def has_runs(connection: Connection, dag_id: str) -> bool:
    return connection.scalar(select(run.c.key).where(run.c.dag_id == dag_id).limit(1)) is not None


def delete_dag(connection: Connection, batch: Batch, dag_id: str) -> None:
    for backfill_id in connection.scalars(select(backfills.backfill.c.id).where(backfills.backfill.c.dag_id == dag_id)):
        batch.add(_OF_BACKFILL, {"backfill_id": backfill_id})
    for write in _OF_DAG:
        batch.add(write, {"dag_id": dag_id})

"""Which shard a DAG belongs to."""

import zlib

PARTITIONS = 256  # Stored with every DAG and run, so it can never change.


def partition_of(dag_id: str) -> int:
    return zlib.crc32(dag_id.encode()) % PARTITIONS


def shard_of(dag_id: str, shards: int) -> int:
    return partition_of(dag_id) % shards


def partitions_of(shard: int, shards: int) -> range:
    return range(shard, PARTITIONS, shards)

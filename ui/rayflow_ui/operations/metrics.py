"""Figures for Prometheus. They are read from the shards and the database each time, so any server gives the same."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric, SummaryMetricFamily

from rayflow_actors.commands import ShardStatus
from rayflow_storage.listings import dags, pools, runs
from rayflow_storage.listings.paging import Page
from rayflow_ui.operations import health
from rayflow_ui.operations.base import MAX_INT
from rayflow_ui.operations.caller import Caller, Role, reads
from rayflow_ui.operations.pools import with_use


@reads(Role.VIEWER)
def get_metrics(caller: Caller) -> bytes:
    shards = caller.backend.gateway.statuses()
    return generate_latest(_Collected([*_of_shards(shards), *_of_database(caller, shards)]))


class _Collected:
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def _gauge(name: str, meaning: str, values: float | Mapping[Any, float], label: str = "") -> Metric:
    if not isinstance(values, Mapping):
        return GaugeMetricFamily(f"rayflow_{name}", meaning, values)
    gauge = GaugeMetricFamily(f"rayflow_{name}", meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([str(key)], value)
    return gauge


def _summary(name: str, meaning: str, by_shard: Mapping[int, tuple[int, float]]) -> Metric:
    summary = SummaryMetricFamily(f"rayflow_{name}", meaning, labels=["shard"])
    for shard, (count, seconds) in by_shard.items():
        summary.add_metric([str(shard)], count, seconds)
    return summary


def _of_shards(shards: Sequence[ShardStatus | None]) -> Iterator[Metric]:
    up = [each for each in shards if each]
    yield _gauge("scheduler_healthy", "Whether every shard schedules.", not any(health.problems(shards)))
    yield _gauge("shard_up", "Whether the shard answers.", {n: bool(each) for n, each in enumerate(shards)}, "shard")
    yield _gauge("shard_stalled", "Whether due work fails to start.", {s.shard: bool(s.stalled) for s in up}, "shard")
    yield _summary("shard_commit_seconds", "Commits.", {s.shard: (s.commits, s.commit_seconds) for s in up})
    lags = {each.shard: (each.starts, each.lag_seconds) for each in up}
    yield _summary("task_lag_seconds", "From when an instance was scheduled until it started.", lags)
    running, queued = Counter(default=0), Counter(default=0)
    for lane in (lane for each in up for lane in each.lanes):
        running[lane.queue] += lane.running
        queued[lane.queue] += lane.queued
    yield _gauge("tasks_running", "Instances that hold a worker.", running, "queue")
    yield _gauge("tasks_queued", "Instances that are ready and wait for room.", queued, "queue")
    yield _gauge("cluster_capacity", "What Ray's nodes offer.", up[0].capacity if up else {}, "resource")


def _of_database(caller: Caller, shards: Sequence[ShardStatus | None]) -> Iterator[Metric]:
    with caller.read() as connection:
        use = with_use(pools.page_of(connection, Page(MAX_INT), caller.sight, None)[0], shards)
        watched = {"paused" if paused else "active": count for paused, count in dags.count(connection, caller.sight)}
        unfinished = runs.count_unfinished(connection, caller.sight)
        _, errors = dags.import_errors(connection, Page(0), caller.sight)
        files, total, longest = dags.parse_times(connection)
    yield _gauge("pool_slots", "A pool's size. -1 is no limit.", {pool.name: pool.slots for pool in use}, "pool")
    yield _gauge("pool_running_slots", "Slots in use.", {pool.name: pool.running_slots for pool in use}, "pool")
    yield _gauge("pool_queued_slots", "Slots waited for.", {pool.name: pool.scheduled_slots for pool in use}, "pool")
    yield _gauge("dags", "DAGs that a watched file defines.", {"active": 0, "paused": 0} | watched, "state")
    yield _gauge("dag_runs", "Unfinished runs.", {"queued": 0, "running": 0} | unfinished, "state")
    yield _gauge("import_errors", "Errors in DAG files.", errors)
    yield _gauge("dag_files", "Watched DAG files.", files)
    yield _gauge("parse_all_seconds", "The latest imports of all DAG files together.", total)
    yield _gauge("parse_slowest_seconds", "The latest import of the slowest DAG file.", longest)

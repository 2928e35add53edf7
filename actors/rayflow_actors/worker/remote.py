"""The remote functions. The dispatcher imports this module, so what only workers need is imported when they run."""

import asyncio
from contextlib import suppress

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayflow.rules.lanes import Lane
from rayflow_actors.cluster import Site
from rayflow_actors.messages import LogChunk
from rayflow_actors.worker.output import Spool, spool_path
from rayflow_actors.worker.remains import end_remains
from rayflow_storage.files import Files

_SALVAGE_SECONDS = 15


def values_folder(run_key: int) -> str:
    return f"xcoms/{run_key}/"


def task(site: Site, worker_id: str, lane: Lane, shard: int, address: str) -> None:
    from rayflow_actors.worker.shift import work_a_shift

    work_a_shift(site, worker_id, lane, shard, address)


def _import_shift() -> None:
    import rayflow_actors.worker.shift  # noqa: F401


def last_output(site: Site, worker_id: str) -> list[LogChunk]:
    """If a dead worker ran on this node, end what it left running and return what it left unsent."""
    path = spool_path(site.node_folder, worker_id)
    if not path.exists():
        return []
    end_remains(worker_id, path)
    spool = Spool(path, Files(site.storage_url))
    try:
        return spool.salvage()
    finally:
        spool.discard()


# Ray must never run one again by itself: only a shard may decide that.
work = ray.remote(max_retries=0, max_calls=0)(task)
work_once = ray.remote(max_retries=0, max_calls=1)(task)
warm_up = ray.remote(num_cpus=0, max_retries=0)(_import_shift)  # Leaves an idle process for the first task.
_last_output_there = ray.remote(num_cpus=0, max_retries=0)(last_output)


async def salvage(site: Site, worker_id: str) -> list[LogChunk]:
    """Ray does not say where a dead worker ran, so every node is asked."""
    if site.is_fixed:
        return await asyncio.to_thread(last_output, site, worker_id)
    nodes = [node["NodeID"] for node in await asyncio.to_thread(ray.nodes) if node["Alive"]]
    places = [NodeAffinitySchedulingStrategy(node, soft=False) for node in nodes]
    asked = [_last_output_there.options(scheduling_strategy=place).remote(site, worker_id) for place in places]
    with suppress(TimeoutError):
        for answer in asyncio.as_completed(asked, timeout=_SALVAGE_SECONDS):
            with suppress(RayError):
                if found := await answer:
                    return list(found)
    return []

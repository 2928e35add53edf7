"""The remote functions. The dispatcher imports this module, so what only workers need is imported when they run."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import psutil
import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayflow.rules.lanes import Lane
from rayflow_actors.cluster import Site
from rayflow_actors.messages import LogChunk
from rayflow_actors.worker.output import Spool, spool_path
from rayflow_actors.worker.remains import end_remains
from rayflow_storage.files import Files

GROUP_PREFIX = "rayflow/"  # A task's placement group is named by that and its worker.
_SALVAGE_SECONDS = 15
_MAX_CALLS = 2**30


class Parcel(NamedTuple):
    """A worker yields this, and then the value for the dispatcher to keep."""

    path: str
    size: int
    dag_id: str


class Retiring(NamedTuple):
    """A worker yields this when its process is to end."""

    pid: int
    created: float


class Remains(NamedTuple):
    """What a dead worker left on its node."""

    output: list[LogChunk]
    was_killed_for_memory: bool = False
    node_is_gone: bool = False


class Posting(NamedTuple):
    """What a worker is told as it starts."""

    worker_id: str
    lane: Lane
    shard: int
    shard_address: str
    dispatcher_address: str
    nodes: frozenset[str]  # The marks of those on which it may work, should Ray not put it where it was sent.


def node_mark(node: str) -> str:
    return node[:12]


def values_folder(run_key: int) -> str:
    return f"xcoms/{run_key}/"


def task(site: Site, posting: Posting) -> Iterator[object]:
    from rayflow_actors.worker.shift import work_a_shift

    yield from work_a_shift(site, posting)


def exit_after_return() -> None:
    """Have Ray end this process once the remote function has returned, by telling it that that was its last call."""
    manager: Any = ray._private.worker.global_worker.function_actor_manager
    manager.get_task_counter = lambda _: _MAX_CALLS


def _end(process: Retiring) -> None:
    with suppress(psutil.Error):
        if (found := psutil.Process(process.pid)).create_time() == process.created:
            found.kill()
            found.wait(_SALVAGE_SECONDS)


def _import_shift() -> None:
    import rayflow_actors.worker.shift  # noqa: F401


def examine(site: Site, worker_id: str) -> Remains | None:
    """If a dead worker ran on this node, end what it left running and return what it left unsent."""
    path = spool_path(site.node_folder, worker_id)
    if not path.exists():
        return None
    end_remains(worker_id, path)
    spool = Spool(path, Files(site.storage_url))
    try:
        return Remains(spool.salvage(), spool.has_seen_oom_kill())
    finally:
        spool.discard()


# Ray must never run one again by itself: only a shard may decide that. A yield waits until the dispatcher has taken it.
_work: Any = ray.remote(max_retries=0, max_calls=_MAX_CALLS, _generator_backpressure_num_objects=1)(task)  # type: ignore[call-overload]
warm_up = ray.remote(num_cpus=0, max_retries=0)(_import_shift)  # Leaves an idle process for the first task.
_examine_there = ray.remote(num_cpus=0, max_retries=0)(examine)
_end_there = ray.remote(num_cpus=0, max_retries=0)(_end)


@lru_cache(maxsize=4096)  # Ray takes half as long again over a call that sets its own options.
def function_for(lane: Lane, node: str | None) -> Any:
    """The remote function for a lane's workers. They go to `node`, unless something that is not Rayflow's fills it."""
    environment = json.loads(lane.runtime_env or "{}")
    if lane.has_own_process:
        # Ray reuses an idle process only for the same environment, and in this one no worker leaves any.
        environment["env_vars"] = {**environment.get("env_vars", {}), "RAYFLOW_OWN_PROCESS": "1"}
    return _work.options(
        # Parts of a core are counted by the dispatcher alone. In Ray's count, tasks that wait for their own Ray jobs
        # could hold a part of every core, and those jobs would never start.
        num_cpus=lane.num_cpus if lane.num_cpus >= 1 else 0,
        num_gpus=lane.num_gpus,
        memory=lane.memory or None,
        accelerator_type=lane.accelerator_type,
        resources=dict(lane.resources),
        runtime_env=environment or None,
        scheduling_strategy=node and NodeAffinitySchedulingStrategy(node, soft=True, _spill_on_unavailable=True),
    )


async def see_ended(site: Site, process: Retiring, node: str) -> None:
    """Ray's own way out can take long, and until then the process has its memory on the GPU."""
    if site.is_fixed:
        return await asyncio.to_thread(_end, process)
    with suppress(RayError):
        await _end_there.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(process)


async def salvage(site: Site, worker_id: str, node: str | None) -> Remains:
    """Every node is asked about a worker whose own is not known."""
    if site.is_fixed:
        return await asyncio.to_thread(examine, site, worker_id) or Remains([])
    alive = [each["NodeID"] for each in await asyncio.to_thread(ray.nodes) if each["Alive"]]
    places = [NodeAffinitySchedulingStrategy(each, soft=False) for each in alive if node in (None, each)]
    asked = [_examine_there.options(scheduling_strategy=place).remote(site, worker_id) for place in places]
    has_answered = False
    with suppress(TimeoutError):
        for answer in asyncio.as_completed(asked, timeout=_SALVAGE_SECONDS):
            with suppress(RayError):
                found: Remains | None = await answer
                if found:
                    return found
                has_answered = True
    return Remains([], node_is_gone=node is not None and not has_answered)

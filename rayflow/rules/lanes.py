"""What a worker must hold to run a task. Tasks that need the same may follow each other in one worker."""

import json
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from rayflow.sdk.resources import layered

if TYPE_CHECKING:  # Workers import this module, and should not pay for pydantic.
    from rayflow.settings import Queue
    from rayflow.spec import TaskSpec

_T = TypeVar("_T")


class Lane(Struct, frozen=True, array_like=True, cache_hash=True):
    queue: str
    num_cpus: float = 0
    num_gpus: float = 0
    memory: int = 0
    accelerator_type: str | None = None
    resources: tuple[tuple[str, float], ...] = ()
    runtime_env: str | None = None  # JSON.
    isolated: bool = False  # A new process for each attempt.
    pools: tuple[tuple[str, int], ...] = ()
    is_backfill: bool = False
    warm: str | None = None  # The kind of task that its processes are kept for.
    team: str | None = None  # Only where it matters: teams share no warm process, and not every pool.

    @property
    def has_own_process(self) -> bool:
        """Whether its workers' processes serve no other lane, before or after."""
        return self.isolated or self.warm is not None


# These hold none of Ray's resources and have limits of their own: a full cluster does not delay an alert, and
# sensors that wait inside their processes cannot crowd out other tasks, or sensors that only look.
JOBS = Lane("(callbacks)")
SENSOR_QUEUE, SLEEPING_QUEUE = "(sensors)", "(sleeping sensors)"
OWN_LIMITS = {JOBS.queue: 16, SENSOR_QUEUE: 16, SLEEPING_QUEUE: 32}
JOBS_PER_DAG = 4

MAX_PRIORITY = 1000  # Of a team or a queue, either way from 0.


def lane_for(task: "TaskSpec", queue: "Queue") -> Lane:
    asked = task.resources
    runtime_env = layered(queue.runtime_env or {}, asked.runtime_env or {})
    num_gpus = _either(asked.num_gpus, queue.num_gpus)
    environment = json.dumps(runtime_env, sort_keys=True) if runtime_env else None
    # CUDA gives memory back only when its process ends.
    isolated = asked.warm is None and (num_gpus > 0 or _either(asked.isolated, queue.isolated))
    pools = tuple(sorted(task.pools.items()))
    asks_for_resources = asked.num_cpus or num_gpus or asked.memory or asked.accelerator_type or asked.custom
    if task.sensor and task.queue == "default" and not asks_for_resources:
        name = SLEEPING_QUEUE if task.sleeps else SENSOR_QUEUE
        return Lane(
            name, resources=_marks(queue), runtime_env=environment, isolated=isolated, pools=pools, warm=asked.warm
        )
    return Lane(
        task.queue,
        _either(asked.num_cpus, queue.num_cpus),
        num_gpus,
        _either(asked.memory, queue.memory),
        _either(asked.accelerator_type, queue.accelerator_type),
        tuple(sorted((queue.resources | asked.custom).items())),
        environment,
        isolated,
        pools,
        warm=asked.warm,
    )


def probe_lane(lane: Lane, default: "Queue") -> Lane | None:
    """Where to look for a cached result first, if a worker of the task's own lane is dearer than an ordinary one."""
    is_large = lane.num_cpus > default.num_cpus or lane.memory > default.memory
    if is_large or lane.has_own_process or lane.accelerator_type or lane.resources:
        own = tuple(sorted(default.resources.items()))
        probe = Lane("default", default.num_cpus, memory=default.memory, resources=own, runtime_env=lane.runtime_env)
        return None if probe == lane else probe
    return None


def _marks(queue: "Queue") -> tuple[tuple[str, float], ...]:
    """Just enough of a queue's custom resources to stay on its nodes, which may be the ones that are not pre-empted."""
    return tuple((name, 0.001) for name, amount in sorted(queue.resources.items()) if amount)


def rank_of(*, is_backfill: bool, is_critical: bool, team: int, queue: int, weight: int) -> int:
    """One number for who goes first: live runs, critical DAGs, then by the priority of team, queue and task."""
    tier = ((is_critical - 2 * is_backfill) * 2**12 + team) * 2**12 + queue
    return tier * 2**34 + max(-(2**32), min(weight, 2**32))


@lru_cache(4096)
def holdings(lane: Lane) -> str:
    """What a try in this lane holds, as JSON under the names of a task's arguments. What it has none of is left out."""
    held = {name: getattr(lane, name) for name in ("num_cpus", "num_gpus", "memory", "accelerator_type")}
    held["resources"] = dict(lane.resources)
    return json.dumps({name: amount for name, amount in held.items() if amount}, separators=(",", ":"))


def _either(own: _T | None, queues: _T) -> _T:
    return queues if own is None else own

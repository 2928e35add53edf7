"""What tasks have started on Ray, as far as it does not end with their workers by itself."""

import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import psutil
import ray
from ray._private import state
from ray.core.generated import autoscaler_pb2, gcs_pb2
from ray.util.placement_group import PlacementGroup, remove_placement_group

from rayflow_actors.worker.remote import GROUP_PREFIX

_Group: Any = gcs_pb2.PlacementGroupTableData  # type: ignore[attr-defined]
_ResourceState: Any = autoscaler_pb2.GetClusterResourceStateReply  # type: ignore[attr-defined]
_state: Any = state.state
_SWEEPS = 5  # Actors die a moment after their owner.


class Offspring:
    """Ray keeps a placement group until its job ends, and all tasks are one job."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._parents: dict[str, set[bytes]] = {}  # Workers that use Ray, with the groups that they made themselves.
        self._orphans: set[bytes] = set()
        self._sweeps_due = _SWEEPS  # An earlier dispatcher's workers may have left some.

    @property
    def has_parents(self) -> bool:
        return bool(self._parents)

    def note(self, worker_id: str, group: bytes | None) -> None:
        with self._lock:
            self._parents.setdefault(worker_id, set()).update([group] if group else [])

    def orphan(self, worker_id: str) -> None:
        if worker_id in self._parents:
            with self._lock:
                self._orphans |= self._parents.pop(worker_id)
                self._sweeps_due = _SWEEPS

    def sweep_soon(self) -> None:
        self._sweeps_due = _SWEEPS

    @property
    def needs_sweep(self) -> bool:
        return self._sweeps_due > 0

    def sweep(self, living: Callable[[], set[str] | None], *, is_own_ray: bool) -> None:
        # Read before looking at the parents, each of which is noted before it can have started anything indirectly.
        groups = map(_Group.FromString, _state._connect_and_get_accessor().get_placement_group_table())
        actors = _state.actor_table(None, actor_state_name="ALIVE")
        with self._lock:
            orphans, has_parents = set(self._orphans), self.has_parents
            self._sweeps_due -= 1
            if not self._sweeps_due:
                self._orphans.clear()
        context, workers = ray.get_runtime_context(), living()
        for group in groups:
            if group.state == _Group.REMOVED or group.ray_namespace != context.namespace:
                continue
            creator = ray.ActorID(group.creator_actor_id)
            if group.name.startswith(GROUP_PREFIX):
                is_left = workers is not None and group.name.split("/")[1] not in workers
            else:
                is_left = not (group.is_detached or creator.is_nil() or _lives(creator.hex(), actors))
            if is_left or group.placement_group_id in orphans:
                remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))
        if is_own_ray and not has_parents:
            _end_cleaners(actors.values())


offspring = Offspring()  # The process's own: workers' calls to the actor reach it from another thread.


def _lives(actor_id: str, known: Collection[str]) -> bool:
    return actor_id in known or _state.actor_table(actor_id).get("State", "DEAD") != "DEAD"


def _end_cleaners(actors: Collection[dict[str, Any]]) -> None:
    """Ray Train leaves an actor to watch each job. Without Ray's API server, it never learns that one was stopped."""
    for actor in actors:
        if actor["ActorClassName"] == "PlacementGroupCleaner":
            with suppress(psutil.NoSuchProcess):
                psutil.Process(actor["Pid"]).kill()


def unmet_demand() -> set[str]:
    """The resources that tasks, actors and placement groups are waiting for."""
    reply = ray._private.worker.global_worker.gcs_client.get_cluster_resource_state()  # type: ignore[attr-defined]
    now = _ResourceState.FromString(reply).cluster_resource_state
    requests = [counted.request for counted in now.pending_resource_requests]
    requests += [request for gang in now.pending_gang_resource_requests for request in gang.requests]
    return {name for request in requests for name in request.resources_bundle}

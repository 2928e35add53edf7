"""The dispatcher turns the shards' demand into workers.

It submits the remote functions, and so owns them. Ray ends a task whose owner dies, which is why this actor has no
database and runs no user code: little can go wrong in it. All that it knows, shards tell it again when they connect.
"""

import asyncio
import json
import logging
import secrets
import time
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import ray
from ray import exceptions

from rayflow.protocol.requests import Request
from rayflow.rules import slots
from rayflow.rules.lanes import OWN_LIMITS, Lane
from rayflow_actors import cluster, wire
from rayflow_actors.messages import (
    Allowance,
    CannotStart,
    Capacity,
    Demand,
    Employed,
    Gone,
    Hello,
    Kill,
    PoolSlots,
    RunEnded,
    Welcome,
)
from rayflow_actors.shelf import Shelf
from rayflow_actors.worker import remote

log = logging.getLogger(__name__)

shelf = Shelf()

_REMEMBERED_DEATHS = 10_000  # For shards that were away when they happened.
_INFRASTRUCTURE = (exceptions.NodeDiedError, exceptions.LocalRayletDiedError)


@dataclass(slots=True)
class _Shard:
    peer: wire.Peer
    address: str
    allowances: dict[Lane, Allowance] = field(default_factory=dict)  # As it was last told.


class Dispatcher:
    def __init__(self, site: cluster.Site) -> None:
        self._site = site
        self._generation = secrets.token_hex(4)
        self._shards: dict[int, _Shard] = {}
        self._shard_at: dict[wire.Peer, int] = {}
        self._claims: dict[tuple[int, Lane], slots.Claim] = {}
        self._workers: dict[str, ray.ObjectRef[None]] = {}
        self._deaths: OrderedDict[str, Gone] = OrderedDict()
        self._nodes: list[dict[str, int]] = []
        self._pools: dict[str, int] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self.changed = asyncio.Event()

    def handle(self, request: Request[Any], call: wire.Call) -> None:
        match request:
            case Hello():
                self._greet(request, call.peer)
            case Employed() if call.peer in self._shard_at:
                self._account_for(self._shard_at[call.peer], request.workers)
            case Demand(lane=lane) if call.peer in self._shard_at:
                key = self._shard_at[call.peer], lane
                claim = self._claims.get(key) or self._claims.setdefault(key, slots.Claim(slots.needs(lane)))
                if not claim.wanted:
                    claim.waiting_since = time.monotonic()
                claim.wanted, claim.rank = request.wanted, request.rank
                self.changed.set()
            case PoolSlots():
                self._pools = request.slots
                self.changed.set()
            case Kill(worker_id=worker_id) if worker_id in self._workers:
                ray.cancel(self._workers[worker_id], force=True)
            case RunEnded():
                shelf.drop_under(remote.values_folder(request.run_key))

    def hung_up(self, peer: wire.Peer) -> None:
        index = self._shard_at.pop(peer, None)
        if index is not None:
            del self._shards[index]
            for (shard, _), claim in self._claims.items():
                if shard == index:
                    claim.wanted = 0
            self.changed.set()

    def see_nodes(self, nodes: list[dict[str, Any]]) -> None:
        alive = [node["Resources"] for node in nodes if node["Alive"]]
        # Ray starts to spill objects to disk well before its store is full.
        shelf.max_bytes = int(sum(node.get("object_store_memory", 0) for node in alive) / 2)
        if (found := [slots.amounts(node) for node in alive]) != self._nodes:
            self._nodes = found
            for shard in self._shards:
                self._tell_capacity(shard)
            self.changed.set()

    def _greet(self, hello: Hello, peer: wire.Peer) -> None:
        if predecessor := self._shards.get(hello.shard):
            self.hung_up(predecessor.peer)
            predecessor.peer.close()
        self._shards[hello.shard] = _Shard(peer, hello.address)
        self._shard_at[peer] = hello.shard
        peer.tell(Welcome(generation=self._generation))
        self._tell_capacity(hello.shard)

    def _tell_capacity(self, shard: int) -> None:
        self._tell(shard, Capacity(resources={name: amount / slots.UNIT for name, amount in self._total().items()}))

    def _total(self) -> Counter[str]:
        return sum(map(Counter, self._nodes), Counter())

    def _account_for(self, shard: int, workers: list[str]) -> None:
        for worker_id in workers:
            if worker_id in self._deaths:
                self._tell(shard, self._deaths[worker_id])
            elif worker_id not in self._workers:
                cause = "The worker was lost: Rayflow or its dispatcher stopped while the task ran."
                self._spawn(self._report_death(shard, worker_id, cause, is_infrastructure=True))

    def share_out(self) -> None:
        self._claims = {key: claim for key, claim in self._claims.items() if claim.wanted or claim.held}
        obstacles = {lane: slots.impossible(lane, self._nodes, self._pools) for _, lane in self._claims}
        shares = slots.share_out(list(self._claims.values()), self._capacity())
        for (index, lane), claim in self._claims.items():
            share, obstacle = shares[claim], obstacles[lane]
            if (shard := self._shards.get(index)) is None:
                continue
            for _ in range(0 if obstacle else share.launch):
                claim.held += 1
                self._launch(index, shard.address, lane, claim)
            allowance = Allowance(
                lane=lane,
                workers=0 if obstacle else share.target if share.must_shrink else None,
                reason=obstacle or (share.short_of and slots.explain_full(share.short_of)),
                stuck=obstacle is not None and self._site.is_fixed,
            )
            if allowance != shard.allowances.get(lane, Allowance(lane=lane)):
                shard.allowances[lane] = allowance
                shard.peer.tell(allowance)

    def _capacity(self) -> dict[str, int]:
        limits = {slots.QUEUE + name: limit for name, limit in (OWN_LIMITS | self._site.queue_limits).items()}
        limits |= {slots.POOL + name: count for name, count in self._pools.items()}
        # What is asked for and does not exist has a capacity of nothing, so that it keeps nothing else reserved.
        asked = {name for claim in self._claims.values() for name in claim.needs}
        unknown = {name: 0 for name in asked if not name.startswith((slots.QUEUE, slots.BACKFILL))}
        stated = unknown | dict(self._total()) | {name: limit * slots.UNIT for name, limit in limits.items()}
        capacity = {name: amount for name, amount in stated.items() if amount >= 0}
        return capacity | slots.backfill_limits(self._claims.values(), capacity)

    def _launch(self, shard: int, address: str, lane: Lane, claim: slots.Claim) -> None:
        worker_id = self._generation + secrets.token_hex(6)
        try:
            self._workers[worker_id] = _function_for(lane).remote(self._site, worker_id, lane, shard, address)
        except Exception as error:  # Ray checks the resources and the runtime_env here.
            claim.held -= 1
            self._tell(shard, CannotStart(lane=lane, cause=f"Ray refuses the task's resources: {error}"))
            return
        self._spawn(self._see_out(shard, worker_id, lane, claim))

    async def _see_out(self, shard: int, worker_id: str, lane: Lane, claim: slots.Claim) -> None:
        try:
            await self._workers[worker_id]
        except exceptions.RuntimeEnvSetupError as error:
            self._tell(shard, CannotStart(lane=lane, cause=str(error)))
        except exceptions.RayError as error:
            await self._report_death(shard, worker_id, _explain(error), isinstance(error, _INFRASTRUCTURE))
            if isinstance(error, exceptions.RayTaskError):
                log.error("A worker failed outside its task: %s", error)
                await asyncio.sleep(1)  # The next would probably fail at once, too.
        finally:
            del self._workers[worker_id]
            claim.held -= 1
            claim.waiting_since = time.monotonic()
            self.changed.set()

    async def _report_death(self, shard: int, worker_id: str, cause: str, is_infrastructure: bool) -> None:
        output = await remote.salvage(self._site, worker_id)
        gone = Gone(worker_id=worker_id, cause=cause, is_infrastructure=is_infrastructure, last_output=output)
        self._deaths[worker_id] = gone
        if len(self._deaths) > _REMEMBERED_DEATHS:
            self._deaths.popitem(last=False)
        self._tell(shard, gone)

    def _tell(self, shard: int, request: Request[None]) -> None:
        if shard in self._shards:
            self._shards[shard].peer.tell(request)

    def _spawn(self, coroutine: Any) -> None:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


@lru_cache(maxsize=1024)
def _function_for(lane: Lane) -> Any:
    """Ray takes half as long again over a call that sets its own options."""
    options: dict[str, Any] = {
        "num_cpus": lane.num_cpus,
        "num_gpus": lane.num_gpus,
        "memory": lane.memory or None,
        "accelerator_type": lane.accelerator_type,
        "resources": dict(lane.resources),
        "runtime_env": json.loads(lane.runtime_env) if lane.runtime_env else None,
    }
    return (remote.work_once if lane.isolated else remote.work).options(**options)


def _explain(error: exceptions.RayError) -> str:
    if isinstance(error, _INFRASTRUCTURE):
        return "The task's node was lost."
    if isinstance(error, exceptions.OutOfMemoryError):
        return "The task's node ran out of memory, and Ray killed the task."
    if isinstance(error, exceptions.RayTaskError):
        return f"The worker failed:\n{error.traceback_str}"
    return "The task's process died: it crashed, exited or was killed. Its log ends with its last output."


async def serve(ready: Callable[[str], None], site: cluster.Site) -> None:
    dispatcher = Dispatcher(site)
    dispatcher.see_nodes(await asyncio.to_thread(ray.nodes))
    _, address = await wire.listen(cluster.own_host(), site.secret, dispatcher)
    ready(address)

    async def look_around() -> None:
        while True:
            await asyncio.sleep(1)
            shelf.expire()
            if not site.is_fixed:
                dispatcher.see_nodes(await asyncio.to_thread(ray.nodes))

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(look_around())
        while await dispatcher.changed.wait():
            dispatcher.changed.clear()
            dispatcher.share_out()

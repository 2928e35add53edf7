"""The dispatcher turns the shards' demand into workers.

It submits the remote functions, and so owns them. Ray ends a task whose owner dies, which is why this actor has no
database and runs no user code: little can go wrong in it. All that it knows, shards tell it again when they connect.
"""

import asyncio
import logging
import secrets
import time
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ray
from ray import exceptions

from rayflow.protocol.requests import Request
from rayflow.rules import placement, slots
from rayflow.rules.lanes import OWN_LIMITS, Lane
from rayflow.rules.partitions import PARTITIONS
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
    Seated,
    Vacate,
    Welcome,
)
from rayflow_actors.offspring import Offspring, unmet_demand
from rayflow_actors.shelf import Shelf
from rayflow_actors.worker import remote

log = logging.getLogger(__name__)

shelf, offspring = Shelf(), Offspring()

_REMEMBERED_DEATHS = 10_000  # For shards that were away when they happened.
_INFRASTRUCTURE = (exceptions.NodeDiedError, exceptions.LocalRayletDiedError)


@dataclass(slots=True)
class _Shard:
    peer: wire.Peer
    address: str
    allowances: dict[Lane, Allowance] = field(default_factory=dict)  # As it was last told.
    in_the_way: frozenset[str] = frozenset()


@dataclass(slots=True)
class _Worker:
    call: Any
    shard: int
    claim: slots.Claim
    needs: slots.Amounts  # Of its node.
    seat: placement.Seat  # Where it was sent, until it says where it is.


class Dispatcher:
    def __init__(self, site: cluster.Site) -> None:
        self._site = site
        self._generation = secrets.token_hex(4)
        self._shards: dict[int, _Shard] = {}
        self._shard_at: dict[wire.Peer, int] = {}
        self._claims: dict[tuple[int, Lane], slots.Claim] = {}
        self._workers: dict[str, _Worker] = {}
        self._deaths: OrderedDict[str, Gone] = OrderedDict()
        self._nodes: dict[str, dict[str, int]] = {}
        self._pools = PoolSlots(slots={}, teams={})
        self._tasks: set[asyncio.Task[None]] = set()
        self.wanted_by_ray: set[str] = set()
        self.changed = asyncio.Event()

    def handle(self, request: Request[Any], call: wire.Call) -> None:
        match request:
            case Hello():
                self._greet(request, call.peer)
            case Employed() if call.peer in self._shard_at:
                shard, unfinished = self._shard_at[call.peer], set(request.runs)
                self._account_for(shard, request.workers)
                shelf.drop_scratch(lambda key: key % PARTITIONS == shard and key not in unfinished)
            case Seated(worker_id=worker_id) if worker_id in self._workers:
                self._workers[worker_id].seat = request.seat
                if len(self._nodes) > 1 or request.seat.gpus:
                    self.changed.set()
            case Demand(lane=lane) if call.peer in self._shard_at:
                key = self._shard_at[call.peer], lane
                claim = self._claims.get(key) or self._claims.setdefault(key, slots.Claim(slots.needs(lane)))
                if not claim.wanted:
                    claim.waiting_since = time.monotonic()
                claim.wanted, claim.rank = request.wanted, request.rank
                self.changed.set()
            case PoolSlots():
                self._pools = request
                self.changed.set()
            case Kill(worker_id=worker_id) if worker_id in self._workers:
                ray.cancel(self._workers[worker_id].call, force=True)
            case RunEnded():
                shelf.drop_under(remote.values_folder(request.run_key))
                shelf.drop_scratch(lambda key: key == request.run_key)

    def hung_up(self, peer: wire.Peer) -> None:
        index = self._shard_at.pop(peer, None)
        if index is not None:
            del self._shards[index]
            for (shard, _), claim in self._claims.items():
                if shard == index:
                    claim.wanted = 0
            self.changed.set()

    def see_nodes(self, nodes: list[dict[str, Any]]) -> None:
        alive = {node["NodeID"]: node["Resources"] for node in nodes if node["Alive"]}
        # Ray starts to spill objects to disk well before its store is full.
        shelf.max_bytes = int(sum(node.get("object_store_memory", 0) for node in alive.values()) / 2)
        if (found := {name: slots.amounts(node) for name, node in alive.items()}) != self._nodes:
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
        total = {name: amount / slots.UNIT for name, amount in self._total().items()}
        self._tell(shard, Capacity(resources=total, nodes=list(self._nodes.values())))

    def _total(self) -> Counter[str]:
        return sum(map(Counter, self._nodes.values()), Counter())

    def _account_for(self, shard: int, workers: list[str]) -> None:
        for worker_id in workers:
            if worker_id in self._deaths:
                self._tell(shard, self._deaths[worker_id])
            elif worker_id not in self._workers:
                self._spawn(self._report_death(shard, worker_id, error=None, node=None))

    def share_out(self) -> None:
        self._claims = {key: claim for key, claim in self._claims.items() if claim.wanted or claim.held}
        nodes, obstacles = self._nodes.values(), {}
        for (_, lane), claim in self._claims.items():
            obstacles[lane] = slots.impossible(lane, nodes, self._pools.slots, self._pools.teams)
            # What a lane cannot use must not be kept for it.
            claim.most = (0, "room") if obstacles[lane] else placement.most(slots.node_needs(lane), nodes)
        shares = slots.share_out(list(self._claims.values()), self._capacity())
        in_the_way = self._launch_all(shares) | self._idle_and_wanted_by_ray()
        for (index, lane), claim in self._claims.items():
            share, obstacle = shares[claim], obstacles[lane]
            allowance = Allowance(
                lane=lane,
                workers=0 if obstacle else share.target if share.must_shrink else None,
                reason=obstacle or (share.short_of and slots.explain_full(share.short_of)),
                stuck=obstacle is not None and self._site.is_fixed,
            )
            shard = self._shards.get(index)
            if shard and allowance != shard.allowances.get(lane, Allowance(lane=lane)):
                shard.allowances[lane] = allowance
                shard.peer.tell(allowance)
        for index, shard in self._shards.items():
            if (own := frozenset(one for one in in_the_way if self._workers[one].shard == index)) != shard.in_the_way:
                shard.in_the_way = own
                shard.peer.tell(Vacate(workers=own))

    def _launch_all(self, shares: dict[slots.Claim, slots.Share]) -> set[str]:
        """Start the workers that are due and fit somewhere. Returns those that must go so that the rest can."""
        due = [(key, claim) for key, claim in self._claims.items() if shares[claim].launch and key[0] in self._shards]
        if not due:
            return set()
        floor = placement.Floor(self._nodes, ((one.needs, one.seat) for one in self._workers.values()))
        in_the_way: set[str] = set()
        for (shard, lane), claim in sorted(due, key=lambda one: one[1].turn):
            needs = slots.node_needs(lane)
            for _ in range(shares[claim].launch):
                if node := floor.book(needs):
                    self._launch(shard, lane, claim, node)
                    continue
                node, lacking = floor.nearest(needs)
                shares[claim].short_of = f"{lacking[0]} in one place"
                if not claim.held:
                    floor.keep(node, lacking)
                in_the_way.update(
                    worker_id
                    for worker_id, other in self._workers.items()
                    if other.seat.node == node and other.needs.keys() & lacking and _gives_way(other.claim, claim)
                )
                break
        return in_the_way

    def _idle_and_wanted_by_ray(self) -> set[str]:
        """Warm workers must not hold up what tasks have started on Ray themselves."""
        wanted = self.wanted_by_ray
        workers = self._workers.items() if wanted else ()
        return {worker_id for worker_id, one in workers if not one.claim.wanted and wanted & one.needs.keys()}

    def _capacity(self) -> dict[str, int]:
        limits = {slots.QUEUE + name: limit for name, limit in (OWN_LIMITS | self._site.queue_limits).items()}
        limits |= {slots.POOL + name: count for name, count in self._pools.slots.items()}
        # What is asked for and does not exist has a capacity of nothing, so that it keeps nothing else reserved.
        asked = {name for claim in self._claims.values() for name in claim.needs}
        unknown = {name: 0 for name in asked if not name.startswith((slots.QUEUE, slots.BACKFILL))}
        stated = unknown | dict(self._total()) | {name: limit * slots.UNIT for name, limit in limits.items()}
        capacity = {name: amount for name, amount in stated.items() if amount >= 0}
        return capacity | slots.backfill_limits(self._claims.values(), capacity)

    def _launch(self, shard: int, lane: Lane, claim: slots.Claim, node: str) -> None:
        worker_id = self._generation + secrets.token_hex(6)
        try:
            function = remote.function_for(lane, node if len(self._nodes) > 1 else None)
            call = function.remote(self._site, worker_id, lane, shard, self._shards[shard].address)
        except Exception as error:  # Ray checks the resources and the runtime_env here.
            self._tell(shard, CannotStart(lane=lane, cause=f"Ray refuses the task's resources: {error}"))
            return
        claim.held += 1
        self._workers[worker_id] = _Worker(call, shard, claim, slots.node_needs(lane), placement.Seat(node))
        self._spawn(self._see_out(worker_id, lane))

    async def _see_out(self, worker_id: str, lane: Lane) -> None:
        worker, retiring = self._workers[worker_id], None
        try:
            async for reference in worker.call:
                if isinstance(said := await reference, remote.Parcel):
                    await _shelve(said, worker.call)
                else:
                    retiring = said
            await worker.call.completed()
            if retiring:
                await remote.see_ended(self._site, retiring, worker.seat.node)
        except exceptions.RuntimeEnvSetupError as error:
            self._tell(worker.shard, CannotStart(lane=lane, cause=str(error)))
        except exceptions.RayError as error:
            if not retiring:
                await self._report_death(worker.shard, worker_id, error, worker.seat.node if worker.seat.host else None)
            if isinstance(error, exceptions.RayTaskError):
                log.error("A worker failed outside its task: %s", error)
                await asyncio.sleep(1)  # The next would probably fail at once, too.
        finally:
            del self._workers[worker_id]
            offspring.orphan(worker_id)
            worker.claim.held -= 1
            worker.claim.waiting_since = time.monotonic()
            self.changed.set()

    async def _report_death(self, shard: int, worker_id: str, error: Exception | None, node: str | None) -> None:
        remains = await remote.salvage(self._site, worker_id, node)
        gone = self._deaths[worker_id] = _explain(worker_id, error, remains)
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


async def _shelve(parcel: remote.Parcel, call: Any) -> None:
    value: Any = await asyncio.to_thread(next, call, None)  # `anext` would fetch it to this node.
    shelf.put(parcel.path, [value], parcel.size)
    # Taking the receipt lets the worker go on. Without one, the value is the error that ended the worker.
    await (await anext(call, value))


def _gives_way(seated: slots.Claim, waiting: slots.Claim) -> bool:
    """Idle workers always do. Busy ones do for a claim that has no worker at all, unless they outrank it."""
    return not seated.wanted or (not waiting.held and seated.rank <= waiting.rank)


def _explain(worker_id: str, error: Exception | None, remains: remote.Remains) -> Gone:
    """With no error, the worker was an earlier dispatcher's."""
    gone = partial(Gone, worker_id=worker_id, last_output=remains.output)
    if error is None:
        cause = "The worker was lost: Rayflow or its dispatcher stopped while the task ran."
        return gone(cause=cause, is_infrastructure=True)
    if isinstance(error, _INFRASTRUCTURE):
        return gone(cause="The task's node was lost.", is_infrastructure=True)
    if isinstance(error, exceptions.OutOfMemoryError):
        return gone(cause="The task's node ran out of memory, and Ray killed the task.", is_out_of_memory=True)
    if isinstance(error, exceptions.RayTaskError):
        return gone(cause=f"The worker failed:\n{error.traceback_str}")
    if remains.was_killed_for_memory:
        return gone(cause="The task's process died just as the kernel killed one for memory.", is_out_of_memory=True)
    return gone(cause="The task's process died: it crashed, exited or was killed. Its log ends with its last output.")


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
            if offspring.needs_sweep:
                await asyncio.to_thread(offspring.sweep, is_own_ray=site.is_fixed)
            wanted = await asyncio.to_thread(unmet_demand) if offspring.has_parents else set()
            if wanted != dispatcher.wanted_by_ray:
                dispatcher.wanted_by_ray = wanted
                dispatcher.changed.set()

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(look_around())
        while await dispatcher.changed.wait():
            dispatcher.changed.clear()
            dispatcher.share_out()

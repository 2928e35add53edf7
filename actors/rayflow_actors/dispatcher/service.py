"""The dispatcher's process: its connections, and the workers that it starts and sees out."""

import asyncio
import logging
import os
import secrets
import time
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray
from ray import exceptions

from rayflow.protocol.requests import Request
from rayflow.rules import placement, slots
from rayflow.rules.lanes import OWN_LIMITS, Lane
from rayflow.rules.partitions import shard_of
from rayflow_actors import cluster, wire
from rayflow_actors.dispatcher.beacons import Beacons, Shape
from rayflow_actors.dispatcher.deaths import explain
from rayflow_actors.dispatcher.nodes import Nodes
from rayflow_actors.dispatcher.offspring import Offspring, unmet_demand
from rayflow_actors.dispatcher.shelf import Shelf
from rayflow_actors.dispatcher.succession import retire_predecessors
from rayflow_actors.messages import (
    Allowance,
    Bequeathed,
    CannotStart,
    Capacity,
    Demand,
    Employed,
    Gone,
    Hello,
    Kill,
    Left,
    PoolSlots,
    Retire,
    RunEnded,
    Seated,
    Vacate,
    Welcome,
)
from rayflow_actors.worker import remote

log = logging.getLogger(__name__)

shelf, offspring = Shelf(), Offspring()

_REMEMBERED_DEATHS = 10_000  # For shards that were away when they happened.
_MOST_BEACONS = 256  # For each claim. More are lit as nodes arrive.
_ROLL_CALL_SECONDS = 60
_NO_SHARD = -1


@dataclass(slots=True)
class _Shard:
    peer: wire.Peer
    address: str
    allowances: dict[Lane, Allowance] = field(default_factory=dict)  # As it was last told.
    in_the_way: frozenset[str] = frozenset()


@dataclass(slots=True)
class _Worker:
    call: Any  # For one that is inherited, the connection to its owner.
    lane: Lane
    shard: int
    claim: slots.Claim
    needs: slots.Amounts  # Of its node.
    seat: placement.Seat  # Where it was sent, until it says where it is.
    has_begun: bool = False


class _Room(NamedTuple):
    obstacle: str | None  # Why the lane could not get a worker even if nothing else ran.
    most: tuple[int, str] | None


class Dispatcher:
    def __init__(self, site: cluster.Site) -> None:
        self.address = ""
        self.nodes = Nodes(site, self._nodes_changed)
        self._site = site
        self._generation = secrets.token_hex(4)
        self._shards: dict[int, _Shard] = {}
        self._shard_at: dict[wire.Peer, int] = {}
        self._claims: dict[tuple[int, Lane], slots.Claim] = {}
        self._workers: dict[str, _Worker] = {}
        self._deaths: OrderedDict[str, Gone] = OrderedDict()
        self._successor: wire.Peer | None = None
        self._predecessors: set[wire.Peer] = set()
        # Until each shard has named its workers, and those of a dead dispatcher are gone, they may still fill a pool.
        self._unheard, self._roll_call_ends = set(range(site.crew.shards)), time.monotonic() + _ROLL_CALL_SECONDS
        self._strays = 0
        self.is_holding_back = False
        self._pools = PoolSlots(slots={}, teams={})
        # What follows from the nodes and pools alone. With many pools, to work it out anew would be most of a round.
        self._room: dict[Lane, _Room] = {}
        self._limits = self._read_limits()
        self._tasks: set[asyncio.Task[None]] = set()
        self.wanted_by_ray: set[str] = set()
        self.changed = asyncio.Event()

    def handle(self, request: Request[Any], call: wire.Call) -> None:
        match request:
            case Hello():
                self._greet(request, call.peer)
            case Employed() if call.peer in self._shard_at:
                self._account_for(request.shard, request.workers)
                self._drop_ended(request)
            case Employed() if call.peer is self._successor:
                self._drop_ended(request)
            case Seated(worker_id=worker_id) if worker_id in self._workers:
                self._workers[worker_id].seat, self._workers[worker_id].has_begun = request.seat, True
                if len(self.nodes.usable) > 1 or request.seat.gpus:
                    self.changed.set()
            case Demand(lane=lane) if call.peer in self._shard_at:
                claim = self._claim(self._shard_at[call.peer], lane)
                if not claim.wanted:
                    claim.waiting_since = time.monotonic()
                claim.wanted, claim.rank = request.wanted, request.rank
                self.changed.set()
            case PoolSlots():
                self._pools = request
                self._limits, self._room = self._read_limits(), {}
                self.changed.set()
            case Kill(worker_id=worker_id) if worker_id in self._workers:
                owned = self._workers[worker_id].call
                owned.tell(request) if isinstance(owned, wire.Peer) else ray.cancel(owned, force=True)
            case RunEnded():
                shelf.drop_under(remote.values_folder(request.run_key))
                shelf.drop_scratch_of(request.run_key)
                for predecessor in self._predecessors:
                    predecessor.tell(request)
            case Retire():
                self._retire(call)
            case Bequeathed():
                self._inherit(request, call.peer)
            case Left(worker_id=worker_id, death=death):
                if death:
                    self._tell_death(self._workers[worker_id].shard if worker_id in self._workers else _NO_SHARD, death)
                self._release(worker_id)

    def hung_up(self, peer: wire.Peer) -> None:
        if peer in self._predecessors:
            self._predecessors.remove(peer)
            for worker_id in [worker_id for worker_id, worker in self._workers.items() if worker.call is peer]:
                self._spawn(self._lose(worker_id))
        index = self._shard_at.pop(peer, None)
        if index is not None:
            del self._shards[index]
            for (shard, _), claim in self._claims.items():
                if shard == index:
                    claim.wanted = 0
            self.changed.set()

    def _nodes_changed(self) -> None:
        shelf.max_bytes = self.nodes.store_bytes // 2  # Ray starts to spill objects to disk well before it is full.
        self._room = {}
        for shard in self._shards:
            self._tell_capacity(shard)
        for worker in self._workers.values():
            # Ray would keep it waiting for any other node, and it would keep its slots.
            if not (worker.has_begun or isinstance(worker.call, wire.Peer) or worker.seat.node in self.nodes.usable):
                ray.cancel(worker.call)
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
        total = {name: amount / slots.UNIT for name, amount in self.nodes.total().items()}
        self._tell(shard, Capacity(resources=total, nodes=list(self.nodes.usable.values())))

    def _account_for(self, shard: int, workers: dict[str, Lane]) -> None:
        for worker_id, lane in workers.items():
            if worker_id in self._deaths:
                self._tell(shard, self._deaths[worker_id])
            elif worker := self._workers.get(worker_id):
                worker.has_begun = True
                if worker.shard == _NO_SHARD:  # The shard counts it among those that it wants.
                    worker.claim.held -= 1
                    worker.shard, worker.claim = shard, self._claim(shard, lane)
                    worker.claim.held += 1
            else:
                self._strays += 1
                self._spawn(self._end_stray(shard, worker_id))
        self._unheard.discard(shard)
        self.changed.set()

    async def _end_stray(self, shard: int, worker_id: str) -> None:
        try:
            await self._report_death(shard, worker_id, error=None, node=None)
        finally:
            self._strays -= 1
            self.changed.set()

    def _drop_ended(self, news: Employed) -> None:
        """The news of a run's end may have been lost."""
        unfinished = set(news.runs)
        shelf.drop_scratch(lambda key, dag_id: shard_of(dag_id, news.shards) == news.shard and key not in unfinished)
        for predecessor in self._predecessors:
            predecessor.tell(news)

    # From one crew to the next

    def _retire(self, call: wire.Call) -> None:
        self._successor = call.peer
        for predecessor in self._predecessors:
            predecessor.close()  # The successor asks each for itself.
        self._predecessors.clear()
        for worker_id in [worker_id for worker_id, one in self._workers.items() if isinstance(one.call, wire.Peer)]:
            self._release(worker_id)
        call.peer.tell(Bequeathed(workers={name: (one.lane, one.seat) for name, one in self._workers.items()}))
        for death in self._deaths.values():
            call.peer.tell(Left(worker_id=death.worker_id, death=death))
        call.answer(None)

    def _inherit(self, news: Bequeathed, owner: wire.Peer) -> None:
        self._predecessors.add(owner)
        for worker_id, (lane, seat) in news.workers.items():
            self._seat(worker_id, owner, lane, _NO_SHARD, seat)

    async def _lose(self, worker_id: str) -> None:
        remains = await remote.salvage(self._site, worker_id, None)
        if worker := self._workers.get(worker_id):  # Its shard may only just have named it.
            self._tell_death(worker.shard, explain(worker_id, None, remains))
        self._release(worker_id)

    def living(self) -> set[str] | None:
        """All workers that there are, unless only a successor knows that."""
        return None if self._successor else set(self._workers)

    @property
    def is_finished(self) -> bool:
        return self._successor is not None and not (self._workers or shelf.has_scratch)

    # Sharing out

    def _claim(self, shard: int, lane: Lane) -> slots.Claim:
        return self._claims.get((shard, lane)) or self._claims.setdefault((shard, lane), slots.Claim(slots.needs(lane)))

    def lacking(self) -> Counter[Shape]:
        """The workers that only want of nodes holds back."""
        lanes = {claim: lane for (_, lane), claim in self._claims.items() if not slots.refusal(lane, *self._pool_rules)}
        lacking: Counter[Shape] = Counter()
        if any(claim.wanted > claim.held for claim in lanes):
            for claim, count in slots.held_back(list(lanes), self._limits, _MOST_BEACONS).items():
                if not self.nodes.would_be_refused(needs := slots.node_needs(lanes[claim])):
                    lacking[tuple(needs.items())] += count
        return +lacking

    @property
    def _pool_rules(self) -> tuple[dict[str, int], dict[str, str]]:
        return self._pools.slots, self._pools.teams

    def share_out(self) -> None:
        self._claims = {key: claim for key, claim in self._claims.items() if claim.wanted or claim.held}
        self._room = {lane: self._room.get(lane) or self._room_for(lane) for _, lane in self._claims}
        for (_, lane), claim in self._claims.items():
            claim.most = self._room[lane].most
        shares = slots.share_out(list(self._claims.values()), self._capacity())
        in_the_way = self._launch_all(shares) | self._idle_and_wanted_by_ray()
        for (index, lane), claim in self._claims.items():
            share, obstacle = shares[claim], self._room[lane].obstacle
            if obstacle and self.nodes.fault:
                obstacle = f"{obstacle}; a node is not used because {self.nodes.fault}"
            allowance = Allowance(
                lane=lane,
                workers=0 if obstacle else share.target if share.must_shrink else None,
                reason=obstacle or (share.short_of and slots.explain_full(share.short_of)),
                stuck=obstacle is not None and self._site.is_fixed,
            )
            shard = self._shards.get(index)
            if shard and allowance != (shard.allowances.get(lane) or Allowance(lane=lane)):
                shard.allowances[lane] = allowance
                shard.peer.tell(allowance)
        for index, shard in self._shards.items():
            if (own := frozenset(one for one in in_the_way if self._workers[one].shard == index)) != shard.in_the_way:
                shard.in_the_way = own
                shard.peer.tell(Vacate(workers=own))

    def _room_for(self, lane: Lane) -> _Room:
        nodes = self.nodes.usable.values()
        if obstacle := slots.impossible(lane, nodes, *self._pool_rules):
            return _Room(obstacle, (0, "room"))  # What a lane cannot use must not be kept for it.
        return _Room(None, placement.most(slots.node_needs(lane), nodes))

    def _launch_all(self, shares: dict[slots.Claim, slots.Share]) -> set[str]:
        """Start the workers that are due and fit somewhere. Returns those that must go so that the rest can."""
        due = [(key, claim) for key, claim in self._claims.items() if shares[claim].launch and key[0] in self._shards]
        if self._strays or (self._unheard and time.monotonic() < self._roll_call_ends):
            limited = self._limits.keys() - {slots.QUEUE + name for name in OWN_LIMITS}
            count, due = len(due), [(key, claim) for key, claim in due if limited.isdisjoint(claim.needs)]
            self.is_holding_back = len(due) < count
        else:
            self.is_holding_back = False
        if not due:
            return set()
        floor = placement.Floor(self.nodes.usable, ((one.needs, one.seat) for one in self._workers.values()))
        in_the_way: set[str] = set()
        for (shard, lane), claim in sorted(due, key=lambda one: one[1].turn):
            needs = slots.node_needs(lane)
            for _ in range(shares[claim].launch):
                if node := floor.book(needs):
                    self._launch(shard, lane, node)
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

    def _read_limits(self) -> dict[str, int]:
        limits = {slots.QUEUE + name: limit for name, limit in (OWN_LIMITS | self._site.queue_limits).items()}
        limits |= {slots.POOL + name: count for name, count in self._pools.slots.items()}
        return {name: limit * slots.UNIT for name, limit in limits.items() if limit >= 0}

    def _capacity(self) -> dict[str, int]:
        # What is asked for and does not exist has a capacity of nothing, so that it keeps nothing else reserved.
        asked = {name for claim in self._claims.values() for name in claim.needs}
        asked -= {slots.POOL + name for name in self._pools.slots}
        unknown = {name: 0 for name in asked if not name.startswith((slots.QUEUE, slots.BACKFILL))}
        capacity = unknown | dict(self.nodes.total()) | self._limits
        return capacity | slots.backfill_limits(self._claims.values(), capacity)

    # One worker

    def _launch(self, shard: int, lane: Lane, node: str) -> None:
        worker_id = self._generation + secrets.token_hex(6)
        posting = remote.Posting(worker_id, lane, shard, self._shards[shard].address, self.address, self.nodes.marks)
        try:
            call = remote.function_for(lane, None if self._site.is_fixed else node).remote(self._site, posting)
        except Exception as error:  # Ray checks the resources and the runtime_env here.
            self._tell(shard, CannotStart(lane=lane, cause=f"Ray refuses the task's resources: {error}"))
            return
        self._seat(worker_id, call, lane, shard, placement.Seat(node))
        self._spawn(self._see_out(worker_id, lane))

    def _seat(self, worker_id: str, call: Any, lane: Lane, shard: int, seat: placement.Seat) -> None:
        claim = self._claim(shard, lane)
        claim.held += 1
        self._workers[worker_id] = _Worker(call, lane, shard, claim, slots.node_needs(lane), seat)

    def _release(self, worker_id: str) -> None:
        if worker := self._workers.pop(worker_id, None):
            if isinstance(worker.call, wire.Peer):
                offspring.sweep_soon()
            worker.claim.held -= 1
            worker.claim.waiting_since = time.monotonic()
            self.changed.set()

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
            self._release(worker_id)
            offspring.orphan(worker_id)
            if self._successor:
                self._successor.tell(Left(worker_id=worker_id, death=self._deaths.get(worker_id)))

    async def _report_death(self, shard: int, worker_id: str, error: Exception | None, node: str | None) -> None:
        self._tell_death(shard, explain(worker_id, error, await remote.salvage(self._site, worker_id, node)))

    def _tell_death(self, shard: int, gone: Gone) -> None:
        self._deaths[gone.worker_id] = gone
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
    shelf.put(parcel.path, [value], parcel.size, parcel.dag_id)
    # Taking the receipt lets the worker go on. Without one, the value is the error that ended the worker.
    await (await anext(call, value))


def _gives_way(seated: slots.Claim, waiting: slots.Claim) -> bool:
    """Idle workers always do. Busy ones do for a claim that has no worker at all, unless they outrank it."""
    return not seated.wanted or (not waiting.held and seated.rank <= waiting.rank)


async def serve(ready: Callable[[str], None], site: cluster.Site) -> None:
    dispatcher = Dispatcher(site)
    await dispatcher.nodes.look()
    await retire_predecessors(site, dispatcher)
    _, dispatcher.address = await wire.listen(cluster.own_host(), site.secret, dispatcher)
    ready(dispatcher.address)

    async def look_around() -> None:
        beacons = Beacons()
        while True:
            await asyncio.sleep(1)
            shelf.expire()
            if dispatcher.is_finished:
                os._exit(0)
            if not site.is_fixed:
                await dispatcher.nodes.look()
                if (lacking := dispatcher.lacking()) or beacons.are_lit:
                    await asyncio.to_thread(beacons.show, lacking, dispatcher.nodes.judged)
            if offspring.needs_sweep:
                await asyncio.to_thread(offspring.sweep, dispatcher.living, is_own_ray=site.is_fixed)
            wanted = await asyncio.to_thread(unmet_demand) if offspring.has_parents else set()
            if wanted != dispatcher.wanted_by_ray or dispatcher.is_holding_back:
                dispatcher.wanted_by_ray = wanted
                dispatcher.changed.set()

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(look_around())
        while await dispatcher.changed.wait():
            dispatcher.changed.clear()
            dispatcher.share_out()

"""The dispatcher's process: its connections, and the rounds in which it turns claims into workers."""

import asyncio
import os
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rayflow.protocol.requests import Request
from rayflow.rules import placement, slots
from rayflow.rules.lanes import Lane
from rayflow.rules.partitions import shard_of
from rayflow_actors import cluster, wire
from rayflow_actors.dispatcher.beacons import Beacons
from rayflow_actors.dispatcher.claims import Claims
from rayflow_actors.dispatcher.nodes import Nodes
from rayflow_actors.dispatcher.offspring import offspring, unmet_demand
from rayflow_actors.dispatcher.shelf import shelf
from rayflow_actors.dispatcher.succession import retire_predecessors
from rayflow_actors.dispatcher.workers import Workers
from rayflow_actors.messages import (
    Allowance,
    Bequeathed,
    Capacity,
    Demand,
    Employed,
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

_ROLL_CALL_SECONDS = 60


@dataclass(slots=True)
class _Shard:
    peer: wire.Peer
    address: str
    allowances: dict[Lane, Allowance] = field(default_factory=dict)  # As it was last told.
    in_the_way: frozenset[str] = frozenset()


class Dispatcher:
    def __init__(self, site: cluster.Site) -> None:
        self.address = ""
        self.nodes = Nodes(site, self._nodes_changed)
        self.changed = asyncio.Event()
        self.claims = Claims(site, self.nodes)
        self.workers = Workers(site, self.claims, self._tell, self.changed)
        self._site = site
        self._generation = secrets.token_hex(4)
        self._shards: dict[int, _Shard] = {}
        self._shard_at: dict[wire.Peer, int] = {}
        self._predecessors: set[wire.Peer] = set()
        # Until each shard has named its workers, and those of a dead dispatcher are gone, they may still fill a pool.
        self._unheard, self._roll_call_ends = set(range(site.crew.shards)), time.monotonic() + _ROLL_CALL_SECONDS
        self.is_holding_back = False
        self.wanted_by_ray: set[str] = set()

    def handle(self, request: Request[Any], call: wire.Call) -> None:
        match request:
            case Hello():
                self._greet(request, call.peer)
            case Employed() if call.peer in self._shard_at:
                self.workers.account_for(request.shard, request.workers)
                self._unheard.discard(request.shard)
                self.changed.set()
                self._drop_ended(request)
            case Employed() if call.peer is self.workers.successor:
                self._drop_ended(request)
            case Seated(worker_id=worker_id) if worker_id in self.workers.all:
                worker = self.workers.all[worker_id]
                worker.seat, worker.has_begun = request.seat, True
                if len(self.nodes.usable) > 1 or request.seat.gpus:
                    self.changed.set()
            case Demand(lane=lane) if call.peer in self._shard_at:
                claim = self.claims.of(self._shard_at[call.peer], lane)
                if not claim.wanted:
                    claim.waiting_since = time.monotonic()
                claim.wanted, claim.rank = request.wanted, request.rank
                self.changed.set()
            case PoolSlots():
                self.claims.pools_changed(request)
                self.changed.set()
            case Kill(worker_id=worker_id) if worker_id in self.workers.all:
                self.workers.kill(request)
            case RunEnded():
                shelf.drop_under(remote.values_folder(request.run_key))
                shelf.drop_scratch_of(request.run_key)
                for predecessor in self._predecessors:
                    predecessor.tell(request)
            case Retire():
                self._retire(call)
            case Bequeathed():
                self._predecessors.add(call.peer)
                self.workers.inherit(request, call.peer)
            case Left(worker_id=worker_id, death=death):
                self.workers.left(worker_id, death)

    def hung_up(self, peer: wire.Peer) -> None:
        if peer in self._predecessors:
            self._predecessors.remove(peer)
            self.workers.lose_those_of(peer)
        index = self._shard_at.pop(peer, None)
        if index is not None:
            del self._shards[index]
            self.claims.withdraw(index)
            self.changed.set()

    def _nodes_changed(self) -> None:
        shelf.max_bytes = self.nodes.store_bytes // 2  # Ray starts to spill objects to disk well before it is full.
        self.claims.nodes_changed()
        for shard in self._shards:
            self._tell_capacity(shard)
        self.workers.recall(self.nodes.usable)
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

    def _tell(self, shard: int, request: Request[None]) -> None:
        if shard in self._shards:
            self._shards[shard].peer.tell(request)

    def _drop_ended(self, news: Employed) -> None:
        """The news of a run's end may have been lost."""
        unfinished = set(news.runs)
        shelf.drop_scratch(lambda key, dag_id: shard_of(dag_id, news.shards) == news.shard and key not in unfinished)
        for predecessor in self._predecessors:
            predecessor.tell(news)

    def _retire(self, call: wire.Call) -> None:
        for predecessor in self._predecessors:
            predecessor.close()  # The successor asks each for itself.
        self._predecessors.clear()
        self.workers.bequeath(call.peer)
        call.answer(None)

    @property
    def is_finished(self) -> bool:
        return self.workers.successor is not None and not (self.workers.all or shelf.has_scratch)

    # Sharing out

    def share_out(self) -> None:
        shares = self.claims.share_out()
        in_the_way = self._launch_all(shares) | self._idle_and_wanted_by_ray()
        for (index, lane), claim in self.claims.all.items():
            allowance = self.claims.allowance(lane, shares[claim])
            shard = self._shards.get(index)
            if shard and allowance != (shard.allowances.get(lane) or Allowance(lane=lane)):
                shard.allowances[lane] = allowance
                shard.peer.tell(allowance)
        for index, shard in self._shards.items():
            own = frozenset(one for one in in_the_way if self.workers.all[one].shard == index)
            if own != shard.in_the_way:
                shard.in_the_way = own
                shard.peer.tell(Vacate(workers=own))

    def _launch_all(self, shares: dict[slots.Claim, slots.Share]) -> set[str]:
        """Start the workers that are due and fit somewhere. Returns those that must go so that the rest can."""
        due = [
            (key, claim) for key, claim in self.claims.all.items() if shares[claim].launch and key[0] in self._shards
        ]
        if self.workers.strays or (self._unheard and time.monotonic() < self._roll_call_ends):
            limited = self.claims.users_limits()
            count, due = len(due), [(key, claim) for key, claim in due if limited.isdisjoint(claim.needs)]
            self.is_holding_back = len(due) < count
        else:
            self.is_holding_back = False
        if not due:
            return set()
        floor = placement.Floor(self.nodes.usable, ((one.needs, one.seat) for one in self.workers.all.values()))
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
                    for worker_id, other in self.workers.all.items()
                    if other.seat.node == node and other.needs.keys() & lacking and _gives_way(other.claim, claim)
                )
                break
        return in_the_way

    def _idle_and_wanted_by_ray(self) -> set[str]:
        """Warm workers must not hold up what tasks have started on Ray themselves."""
        wanted = self.wanted_by_ray
        workers = self.workers.all.items() if wanted else ()
        return {worker_id for worker_id, one in workers if not one.claim.wanted and wanted & one.needs.keys()}

    def _launch(self, shard: int, lane: Lane, node: str) -> None:
        worker_id = self._generation + secrets.token_hex(6)
        posting = remote.Posting(worker_id, lane, shard, self._shards[shard].address, self.address, self.nodes.marks)
        self.workers.launch(posting, node)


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
                if (lacking := dispatcher.claims.lacking()) or beacons.are_lit:
                    await asyncio.to_thread(beacons.show, lacking, dispatcher.nodes.judged)
            if offspring.needs_sweep:
                await asyncio.to_thread(offspring.sweep, dispatcher.workers.living, is_own_ray=site.is_fixed)
            wanted = await asyncio.to_thread(unmet_demand) if offspring.has_parents else set()
            if wanted != dispatcher.wanted_by_ray or dispatcher.is_holding_back:
                dispatcher.wanted_by_ray = wanted
                dispatcher.changed.set()

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(look_around())
        while await dispatcher.changed.wait():
            dispatcher.changed.clear()
            dispatcher.share_out()

"""Each worker from its start to its end, be it this dispatcher's own or inherited from an earlier one."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import ray
from ray import exceptions

from rayflow.protocol.requests import Request
from rayflow.rules import placement, slots
from rayflow.rules.lanes import Lane
from rayflow_actors import wire
from rayflow_actors.cluster import Site
from rayflow_actors.dispatcher.claims import Claims
from rayflow_actors.dispatcher.deaths import explain
from rayflow_actors.dispatcher.offspring import offspring
from rayflow_actors.dispatcher.shelf import shelf
from rayflow_actors.messages import Bequeathed, CannotStart, Gone, Kill, Left
from rayflow_actors.worker import remote

log = logging.getLogger(__name__)

_REMEMBERED_DEATHS = 10_000  # For shards that were away when they happened.
_NO_SHARD = -1


@dataclass(slots=True)
class Worker:
    call: Any  # For one that is inherited, the connection to its owner.
    lane: Lane
    shard: int
    claim: slots.Claim
    needs: slots.Amounts  # Of its node.
    seat: placement.Seat  # Where it was sent, until it says where it is.
    has_begun: bool = False

    @property
    def is_inherited(self) -> bool:
        return isinstance(self.call, wire.Peer)


class Workers:
    """Each counts against its claim until it has gone. `tell` reaches a shard, and `changed` asks for a new round."""

    def __init__(
        self, site: Site, claims: Claims, tell: Callable[[int, Request[None]], None], changed: asyncio.Event
    ) -> None:
        self.all: dict[str, Worker] = {}
        self.strays = 0  # Those of a dead dispatcher that are still being ended.
        self.successor: wire.Peer | None = None
        self._site, self._claims, self._tell, self._changed = site, claims, tell, changed
        self._deaths: OrderedDict[str, Gone] = OrderedDict()
        self._tasks: set[asyncio.Task[None]] = set()

    def launch(self, posting: remote.Posting, node: str) -> None:
        worker_id, lane, shard = posting.worker_id, posting.lane, posting.shard
        try:
            call = remote.function_for(lane, None if self._site.is_fixed else node).remote(self._site, posting)
        except Exception as error:  # Ray checks the resources and the runtime_env here.
            self._tell(shard, CannotStart(lane=lane, cause=f"Ray refuses the task's resources: {error}"))
            return
        self._seat(worker_id, call, lane, shard, placement.Seat(node))
        self._spawn(self._see_out(worker_id, lane))

    def kill(self, request: Kill) -> None:
        worker = self.all[request.worker_id]
        if worker.is_inherited:
            worker.call.tell(request)
        else:
            ray.cancel(worker.call, force=True)

    def recall(self, usable: Collection[str]) -> None:
        """Those sent to a node that has gone. Ray would keep them waiting for any other, with their slots."""
        for worker in self.all.values():
            if not (worker.has_begun or worker.is_inherited or worker.seat.node in usable):
                ray.cancel(worker.call)

    def account_for(self, shard: int, workers: dict[str, Lane]) -> None:
        """Those that a shard believes it has."""
        for worker_id, lane in workers.items():
            if worker_id in self._deaths:
                self._tell(shard, self._deaths[worker_id])
            elif worker := self.all.get(worker_id):
                worker.has_begun = True
                if worker.shard == _NO_SHARD:  # The shard counts it among those that it wants.
                    worker.claim.held -= 1
                    worker.shard, worker.claim = shard, self._claims.of(shard, lane)
                    worker.claim.held += 1
            else:
                self.strays += 1
                self._spawn(self._end_stray(shard, worker_id))

    async def _end_stray(self, shard: int, worker_id: str) -> None:
        try:
            await self._report_death(shard, worker_id, error=None, node=None)
        finally:
            self.strays -= 1
            self._changed.set()

    def living(self) -> set[str] | None:
        """All workers that there are, unless only a successor knows that."""
        return None if self.successor else set(self.all)

    # From one crew to the next

    def bequeath(self, successor: wire.Peer) -> None:
        self.successor = successor
        for worker_id in [worker_id for worker_id, one in self.all.items() if one.is_inherited]:
            self._release(worker_id)
        successor.tell(Bequeathed(workers={name: (one.lane, one.seat) for name, one in self.all.items()}))
        for death in self._deaths.values():
            successor.tell(Left(worker_id=death.worker_id, death=death))

    def inherit(self, news: Bequeathed, owner: wire.Peer) -> None:
        for worker_id, (lane, seat) in news.workers.items():
            self._seat(worker_id, owner, lane, _NO_SHARD, seat)

    def left(self, worker_id: str, death: Gone | None) -> None:
        if death:
            self._tell_death(self.all[worker_id].shard if worker_id in self.all else _NO_SHARD, death)
        self._release(worker_id)

    def lose_those_of(self, owner: wire.Peer) -> None:
        for worker_id in [worker_id for worker_id, worker in self.all.items() if worker.call is owner]:
            self._spawn(self._lose(worker_id))

    async def _lose(self, worker_id: str) -> None:
        remains = await remote.salvage(self._site, worker_id, None)
        if worker := self.all.get(worker_id):  # Its shard may only just have named it.
            self._tell_death(worker.shard, explain(worker_id, None, remains))
        self._release(worker_id)

    # One worker

    def _seat(self, worker_id: str, call: Any, lane: Lane, shard: int, seat: placement.Seat) -> None:
        claim = self._claims.of(shard, lane)
        claim.held += 1
        self.all[worker_id] = Worker(call, lane, shard, claim, slots.node_needs(lane), seat)

    def _release(self, worker_id: str) -> None:
        if worker := self.all.pop(worker_id, None):
            if worker.is_inherited:
                offspring.sweep_soon()
            worker.claim.held -= 1
            worker.claim.waiting_since = time.monotonic()
            self._changed.set()

    async def _see_out(self, worker_id: str, lane: Lane) -> None:
        worker, retiring = self.all[worker_id], None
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
            if self.successor:
                self.successor.tell(Left(worker_id=worker_id, death=self._deaths.get(worker_id)))

    async def _report_death(self, shard: int, worker_id: str, error: Exception | None, node: str | None) -> None:
        self._tell_death(shard, explain(worker_id, error, await remote.salvage(self._site, worker_id, node)))

    def _tell_death(self, shard: int, gone: Gone) -> None:
        self._deaths[gone.worker_id] = gone
        if len(self._deaths) > _REMEMBERED_DEATHS:
            self._deaths.popitem(last=False)
        self._tell(shard, gone)

    def _spawn(self, coroutine: Any) -> None:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


async def _shelve(parcel: remote.Parcel, call: Any) -> None:
    value: Any = await asyncio.to_thread(next, call, None)  # `anext` would fetch it to this node.
    shelf.put(parcel.path, [value], parcel.size, parcel.dag_id)
    # Taking the receipt lets the worker go on. Without one, the value is the error that ended the worker.
    await (await anext(call, value))

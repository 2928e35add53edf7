"""The triggerer runs deferred tasks' triggers and assets' watchers.

They are users' code, so it has no database and may be replaced at any time: shards then tell it again what to run.
"""

import asyncio
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rayflow.errors import RayflowError, Unavailable
from rayflow.protocol.requests import Request
from rayflow.protocol.work import Fired
from rayflow.runtime.triggers import TriggerHost
from rayflow_actors import cluster, wire
from rayflow_actors.messages import TriggerFired, Unwatch, Watch
from rayflow_actors.worker.link import AttemptLink, lines_to
from rayflow_storage.checkouts import Checkouts
from rayflow_storage.files import Files

# Triggers outlive their shard's connection by this many seconds, so that its restart does not restart them.
_GRACE = 60


@dataclass(slots=True)
class _Running:
    order: Watch
    # DAGs on several shards may share a watcher. It runs once, and the first shard that asked hears of its events.
    shards: dict[int, None] = field(default_factory=dict)
    reporting: asyncio.Lock | None = None


class Triggerer:
    def __init__(self, site: cluster.Site) -> None:
        site.prepare_process()
        self._site = site
        self._host = TriggerHost(Checkouts(Files(site.storage_url), site.node_folder / "code"))
        self._loop = asyncio.get_running_loop()
        self._running: dict[str, _Running] = {}
        self._peers: dict[int, wire.Peer] = {}
        self._numbers = itertools.count(time.time_ns() // 1000)
        self._reports: set[asyncio.Task[None]] = set()

    def handle(self, request: Request[Any], call: wire.Call) -> None:
        match request:
            case Watch():
                self._peers[request.shard] = call.peer
                self._watch(request)
            case Unwatch():
                self._unwatch(request.key, request.shard, request.is_killed)

    def hung_up(self, peer: wire.Peer) -> None:
        for shard in [shard for shard, known in self._peers.items() if known is peer]:
            del self._peers[shard]
            self._loop.call_later(_GRACE, self._forget_if_away, shard)

    def _forget_if_away(self, shard: int) -> None:
        if shard not in self._peers:
            for key in list(self._running):
                self._unwatch(key, shard)

    def _watch(self, order: Watch) -> None:
        if order.key not in self._running:
            self._running[order.key] = _Running(order)
            lines = lines_to(self._site.crew, order.shard)

            def emit(fired: Fired) -> None:
                self._loop.call_soon_threadsafe(self._fired, order.key, fired)

            link = AttemptLink(lines, order.key)
            self._host.start(order.key, order.trigger, order.code, link, order.attempt, emit, order.attempt is None)
        self._running[order.key].shards[order.shard] = None

    def _unwatch(self, key: str, shard: int, is_killed: bool = False) -> None:
        if running := self._running.get(key):
            running.shards.pop(shard, None)
            if not running.shards:
                del self._running[key]
                self._host.cancel(key, killed=is_killed)

    def _fired(self, key: str, fired: Fired) -> None:
        if running := self._running.get(key):
            report = TriggerFired(key=key, fired=fired, number=next(self._numbers))
            task = self._loop.create_task(self._report(running, report))
            self._reports.add(task)
            task.add_done_callback(self._reports.discard)

    async def _report(self, running: _Running, report: TriggerFired) -> None:
        running.reporting = running.reporting or asyncio.Lock()
        async with running.reporting:
            while running.shards:
                try:
                    if peer := self._peers.get(next(iter(running.shards))):
                        await peer.ask(report)
                        break
                except Unavailable:
                    pass
                except RayflowError:
                    break
                await asyncio.sleep(0.1)
        if running.order.attempt is not None:
            self._unwatch(report.key, running.order.shard)


async def serve(ready: Callable[[str], None], site: cluster.Site) -> None:
    server, address = await wire.listen(cluster.own_host(), site.secret, Triggerer(site))
    ready(address)
    await server.serve_forever()

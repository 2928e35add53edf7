"""A shard as a process: its lease, its connections, and the loop that commits."""

import asyncio
import gc
import logging
import time
import traceback
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from sqlalchemy.exc import DBAPIError, StatementError

from rayflow.errors import BadInput, NotFound, RayflowError, Stale, Unavailable
from rayflow.protocol.requests import Request, TriggerRun
from rayflow.rules.partitions import shard_of
from rayflow.settings import Settings
from rayflow_actors import cluster, wire
from rayflow_actors.commands import GetStatus, ShardStatus
from rayflow_actors.messages import AssetsArrived, TriggerRunFor
from rayflow_actors.shard.blame import Blame
from rayflow_actors.shard.desk import Desk
from rayflow_actors.shard.scheduler import Scheduler
from rayflow_actors.shard.sight import check_other_dag
from rayflow_storage import leases
from rayflow_storage.committing import Committer
from rayflow_storage.database import Database

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.25
_GATHER_SECONDS = 0.01
_OVERDUE_SECONDS = 60
_LONGEST_SLEEP = 5  # Timers go by the time of day, which can jump.


class Term:
    """One stretch of a shard's work: from taking the lease until the database lets it down."""

    def __init__(
        self, site: cluster.Site, database: Database, lease: leases.Lease, make_desk: Callable[..., Desk]
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self.over: asyncio.Future[None] = self._loop.create_future()
        self._site, self._database, self._lease = site, database, lease
        self._connection = database.engine.connect()
        self._committer = Committer(database, self._connection, lease)
        self._desk = make_desk(self._connection, lease, send=self._send)
        self._scheduler = Scheduler(self._desk)
        self._peers: set[wire.Peer] = set()
        self._tethers: dict[str, wire.Tether] = {}
        self._forwarding: set[asyncio.Task[None]] = set()
        self._turn_is_due = False
        self._gathering: asyncio.TimerHandle | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_time = 0.0
        self._commits, self._commit_seconds = 0, 0.0

    def begin(self) -> None:
        self._scheduler.load()
        self._tether(cluster.DISPATCHER, partial(self._scheduler.greet_dispatcher, self._lease.address))
        for other in range(self._lease.shards):
            if other != self._lease.shard:
                # A nudge to or from either of us may have been lost while we were apart.
                name = cluster.shard_name(other)
                self._tether(name, partial(self._desk.tell, name, AssetsArrived()))
        self._want_turn()

    def close(self) -> None:
        self.over.cancel()
        for tether in self._tethers.values():
            tether.cut()
        for peer in list(self._peers):
            peer.close()
        self._connection.invalidate()

    def handle(self, request: Request[Any], call: wire.Call) -> None:
        if self.over.done():
            return call.peer.close()
        self._peers.add(call.peer)
        if self._scheduler.can_wait_for_turn(request):
            self._gathering = self._gathering or self._loop.call_later(_GATHER_SECONDS, self._want_turn)
        else:
            self._want_turn()
        try:
            if isinstance(request, GetStatus):
                call.answer(self._status())
            elif isinstance(request, TriggerRun) and call.token:
                self._trigger_for_task(request, call)
            elif type(request) in self._scheduler.by_hand:
                self._handle_alone(request, call)
            else:
                self._scheduler.handle(request, call)
        except RayflowError:
            raise
        except Exception as error:
            if _is_about_a_value(error):
                raise BadInput(f"The request holds a value that the database cannot take: {error}") from error
            self._fail(error)
        finally:
            if self._desk.dags_at_hand:  # Those rows are kept until the turn, and the parser may change them.
                self._want_turn()

    def _handle_alone(self, request: Request[Any], call: wire.Call) -> None:
        self._guarded(self._take_turn)
        if self.over.done():
            raise Unavailable("The scheduler cannot reach its database.")
        self._scheduler.handle(request, call)
        self._guarded(self._take_turn)

    def hung_up(self, peer: wire.Peer) -> None:
        self._peers.discard(peer)
        if not self.over.done():
            self._scheduler.workers.hung_up(peer)

    def _status(self) -> ShardStatus:
        scheduler = self._scheduler
        if not leases.stands(self._connection, self._lease):
            self._fail(Stale(f"Another process has taken over shard {self._lease.shard}."))
        return ShardStatus(
            shard=self._lease.shard,
            shards=self._lease.shards,
            on_demand=self._desk.on_demand is not None,
            has_dispatcher=self._tethers[cluster.DISPATCHER].peer is not None,
            runs=sum(len(dag.runs) for dag in scheduler.runs.dags.values()),
            busy_workers=len(scheduler.workers.busy),
            queued=scheduler.queues.admission.total(),
            is_draining=scheduler.workers.is_draining,
            stalled=scheduler.workers.demands.stalled() or self._overdue(),
            lanes=scheduler.workers.uses(),
            capacity=scheduler.workers.capacity,
            commits=self._commits,
            commit_seconds=self._commit_seconds,
            starts=scheduler.attempts.starts,
            lag_seconds=scheduler.attempts.lag_seconds,
        )

    def _overdue(self) -> str | None:
        late = time.time() - (self._desk.timers.next_due() or time.time())
        return f"It is {late:.0f} seconds behind its timers." if late > _OVERDUE_SECONDS else None

    def _trigger_for_task(self, request: TriggerRun, call: wire.Call) -> None:
        caller = self._scheduler.caller(call.token)
        check_other_dag(self._desk, caller, request.dag_id, changes_a_run=request.reset)
        if self._desk.on_demand and not self._desk.known_dags([request.dag_id]):
            raise NotFound(f"There is no DAG {request.dag_id!r}. `rayflow run` imports only the file that it is given.")
        passed = TriggerRunFor(dag_id=request.dag_id, request=request, attempt_id=str(call.token))
        if self._desk.owns(request.dag_id):
            return self._scheduler.handle(passed, call)
        owner = self._tethers[cluster.shard_name(shard_of(request.dag_id, self._lease.shards))].peer
        if owner is None:
            raise Unavailable("The shard of that DAG is away.")

        async def forward() -> None:
            try:
                call.answer(await owner.ask(passed))
            except RayflowError as refusal:
                call.refuse(refusal)

        task = self._loop.create_task(forward())
        self._forwarding.add(task)
        task.add_done_callback(self._forwarding.discard)

    # Other actors

    def _send(self, name: str, request: Request[None]) -> None:
        if name not in self._tethers:
            self._tether(name, self._scheduler.waits.greet_triggerer)  # Only that one is left until it is needed.
        self._tethers[name].tell(request)

    def _tether(self, name: str, greet: Callable[[], None]) -> None:
        find: Callable[[], Any] = partial(self._site.actor, name)
        if name == cluster.TRIGGERER:
            find = partial(cluster.ensure, cluster.Triggerer, self._site.crew.name(name), self._site)

        def on_connect() -> None:
            self._guarded(greet)
            self._want_turn()

        locate = partial(asyncio.to_thread, cluster.address_of, find)
        self._tethers[name] = wire.Tether(locate, self._site.secret, self, on_connect)

    # Turns

    def _want_turn(self) -> None:
        # All requests that have arrived are handled before it, and so share its commit.
        if not self._turn_is_due:
            self._turn_is_due = True
            self._loop.call_soon(self._guarded, self._take_turn)

    def _take_turn(self) -> None:
        self._turn_is_due = False
        if self._gathering:
            self._gathering.cancel()
            self._gathering = None
        self._scheduler.take_turn()
        if self._desk.batch:
            began = time.perf_counter()
            self._committer.commit(self._desk.batch)
            self._commits += 1
            self._commit_seconds += time.perf_counter() - began
        self._desk.end_turn()
        if self._scheduler.has_more_to_do:
            self._want_turn()
        elif (due := self._desk.timers.next_due()) and (self._alarm is None or due < self._alarm_time):
            if self._alarm:
                self._alarm.cancel()
            self._alarm_time = due
            self._alarm = self._loop.call_later(min(due - time.time(), _LONGEST_SLEEP), self._ring)

    def _ring(self) -> None:
        self._alarm = None
        self._want_turn()

    def _guarded(self, action: Callable[[], None]) -> None:
        try:
            if not self.over.done():
                action()
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        if not self.over.done():
            self.over.set_exception(error)


def _is_about_a_value(error: Exception) -> bool:
    """Whether a driver refused a parameter of a query, such as text with a NUL. Queries come before any change."""
    cause = getattr(error, "orig", error)
    is_from_a_query = isinstance(error, StatementError) or any(
        "sqlalchemy" in frame.filename for frame in traceback.extract_tb(error.__traceback__)
    )
    return (
        (is_from_a_query and isinstance(cause, OverflowError))
        or "NUL (0x00)" in str(cause)
        or type(cause).__name__ == "DataError"
    )


class _Door:
    """Sends requests to the term that is on, and turns them away between terms."""

    term: Term | None = None

    def handle(self, request: Request[Any], call: wire.Call) -> None:
        if self.term is None:
            raise Unavailable("The scheduler cannot reach its database.")
        self.term.handle(request, call)

    def hung_up(self, peer: wire.Peer) -> None:
        if self.term:
            self.term.hung_up(peer)


async def serve(
    ready: Callable[[str], None],
    site: cluster.Site,
    settings: Settings,
    shard: int,
    on_demand: datetime | None,
) -> None:
    # A big run is hundreds of thousands of long-lived objects, which frequent collections would only walk again.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    database = Database(settings.database_url.get_secret_value())
    door = _Door()
    _, address = await wire.listen(cluster.own_host(), site.secret, door)
    blame = Blame()
    make_desk = partial(Desk, settings=settings, on_demand=on_demand, set_aside=blame.set_aside)
    complaint, shards = "", site.crew.shards
    while True:
        term = None
        try:
            with database.reachable():
                with database.write() as connection:
                    # A new epoch each time: a commit that was in doubt cannot land after the load.
                    lease = leases.take(connection, shard=shard, shards=shards, address=address, secret=site.secret)
                    blame.act(connection)
                term = Term(site, database, lease, make_desk)
                term.begin()
                door.term, complaint = term, ""
                ready(address)
                await term.over
        except Stale:
            raise
        except (Unavailable, DBAPIError) as error:
            if str(error) != complaint:
                log.warning("Shard %d waits for its database: %s", shard, complaint := str(error))
        except Exception as error:
            if not blame.hear(error):
                raise
        finally:
            door.term = None
            if term:
                term.close()
        database.close()
        await asyncio.sleep(_RETRY_SECONDS)

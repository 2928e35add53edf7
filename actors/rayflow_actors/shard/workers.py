"""The workers that serve this shard: what each has in hand, and which gets what next."""

from __future__ import annotations

import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from rayflow.protocol.work import Failed, JobResult
from rayflow.rules.instances import Instance
from rayflow.rules.lanes import JOBS, Lane, holdings
from rayflow.rules.pacing import is_crowded
from rayflow.states import TaskInstanceState as State
from rayflow_actors import cluster
from rayflow_actors.commands import LaneUse
from rayflow_actors.messages import (
    Allowance,
    CannotStart,
    CheckIn,
    Gone,
    Kill,
    LogChunk,
    Next,
    Seated,
    Vacate,
    Welcome,
)
from rayflow_actors.shard.attempts import Attempt, Attempts, Errand
from rayflow_actors.shard.demands import Demands
from rayflow_actors.shard.desk import Desk, now, storable
from rayflow_actors.shard.jobs import Jobs
from rayflow_actors.shard.live import Caller, LiveRun
from rayflow_actors.shard.queues import Queues
from rayflow_actors.wire import Call, Peer
from rayflow_storage.jobs import JobRow

LINGER = timedelta(seconds=1)  # How long a worker with nothing to do keeps its slot, unless someone else wants it.
CHECK_IN = timedelta(seconds=1)
# Seconds. If DAGs took turns task by task, each of a thousand small runs would have its file executed for every task.
_TURN = 1.0
_FORCE_AGAIN_AFTER = timedelta(seconds=5)


@dataclass(eq=False, slots=True)
class Worker:
    id: str
    lane: Lane
    host: str | None = None
    duty: Attempt | Errand | None = None
    busy_since: float = 0
    last_run: LiveRun | None = None
    turn_ends: float = 0  # Until then it stays with that run, ahead of other DAGs.
    waiting: Call | None = None  # Its `Next`, while there is no answer.
    checking_in: Call | None = None
    must_stop: bool = False


class Workers:
    def __init__(self, desk: Desk, queues: Queues, jobs: Jobs, attempts: Attempts) -> None:
        self.capacity: dict[str, float] = {}
        self.is_draining = False
        self._desk, self._queues, self._jobs, self._attempts = desk, queues, jobs, attempts
        self._workers: dict[str, Worker] = {}
        self._by_token: dict[str, Worker] = {}
        self._by_instance: dict[Instance, Worker] = {}
        self._present: Counter[Lane] = Counter()
        self._idle: defaultdict[Lane, dict[Worker, None]] = defaultdict(dict)
        self._changed: set[Lane] = set()
        self.demands = Demands(desk, queues.admission.rank, self._wanted, self._present)
        self._in_the_way: frozenset[str] = frozenset()
        self._generation = ""
        self._last_reports: deque[str] = deque(maxlen=1000)  # Of workers that left, perhaps for another shard's work.
        self._dead: deque[str] = deque(maxlen=1000)  # A worker's last request can arrive after the news of its death.

    @property
    def busy(self) -> dict[str, Lane]:
        return {worker.id: worker.lane for worker in self._by_token.values()}

    def run_keys(self) -> set[int]:
        return {worker.duty.work.log.run_key for worker in self._by_token.values() if worker.duty}

    def uses(self) -> list[LaneUse]:
        running, admission = Counter(worker.lane for worker in self._by_token.values()), self._queues.admission
        return [
            LaneUse(
                queue=lane.queue,
                num_cpus=lane.num_cpus,
                num_gpus=lane.num_gpus,
                pools=dict(lane.pools),
                running=running[lane],
                queued=admission.length(lane),
            )
            for lane in running.keys() | self.demands.told.keys()
        ]

    def expects_reports(self, lane: Lane) -> bool:
        began = (worker.busy_since for worker in reversed(self._by_token.values()))
        return is_crowded(self._queues.admission.length(lane), began, time.monotonic(), self.capacity.get("CPU", 1))

    def has(self, instance: Instance) -> bool:
        return instance in self._by_instance

    def caller(self, token: str) -> Caller | None:
        worker = self._by_token.get(token)
        return self._attempts.caller(worker.duty) if worker and worker.duty else None

    # What is loaded, and what the rules have changed

    def restore_errand(self, row: JobRow) -> None:
        assert row.worker_id
        self._assign(self._worker(row.worker_id, JOBS), self._attempts.errand(row, row.worker_id))

    def follow(self, live: LiveRun, instance: Instance) -> None:
        worker = self._by_instance.get(instance)
        if worker is None and instance.state in (State.RUNNING, State.RESTARTING) and instance.worker_id:
            # It was stored so, and its worker has yet to come back.
            worker = self._worker(instance.worker_id, self._queues.lane(live, instance))
            self._assign(worker, self._attempts.resume(live, instance))
        if worker and instance.state is not State.RUNNING:
            self._stop(worker)

    # Requests

    def next(self, request: Next, call: Call) -> None:
        if request.worker_id not in self._workers and request.worker_id in self._dead:
            return self._desk.answer(call, None)
        worker = self._worker(request.worker_id, request.lane)
        if worker.host is None:
            worker.host = request.seat.host
            self._desk.tell(cluster.DISPATCHER, Seated(worker_id=worker.id, seat=request.seat))
        report, duty, callback = request.report, worker.duty, None
        if report and duty and duty.work.token == report.token:
            self._attempts.check(report.result)
            self._attempts.save_logs(report.logs)
            self._relieve(worker)
            callback = self._attempts.end(duty, report.result)
        elif duty:
            self._repeat(worker, duty, call)
            return
        elif report:
            self._attempts.save_logs(report.logs)

        is_orphan = not worker.id.startswith(self._generation)
        if callback and not is_orphan:
            self._hand_over(worker, self._attempts.errand(callback, worker.id), call)
        elif request.leaving or is_orphan:
            if callback:
                self._jobs.queue(callback)
            if report:
                self._last_reports.append(report.token)
            self._dismiss(worker, call)
            self.demands.announce(worker.lane)  # Or the dispatcher would start a process in its place for nothing.
        else:
            worker.waiting = call
            self._idle[worker.lane][worker] = None
            self._changed.add(worker.lane)

    def _repeat(self, worker: Worker, duty: Attempt | Errand, call: Call) -> None:
        """The worker never got the answer that held its work, so that work has not begun."""
        if worker.must_stop:
            self._relieve(worker)
            self._attempts.end(duty, Failed(error="It was stopped before it began."))
            self._dismiss(worker, call)
        else:
            self._desk.answer(call, duty.work)

    def check_in(self, request: CheckIn, call: Call) -> None:
        worker = self._workers.get(request.worker_id)
        if worker is None and call.token not in self._last_reports:
            # Its attempt was stopped before this shard started, or it has just reported.
            self._desk.answer(call, True)
            self._desk.timers.set_once((request.worker_id, "force"), self._after_grace(), self._force)
        elif worker and worker.duty and worker.duty.work.token == call.token:
            self._attempts.save_logs(request.logs)
            worker.checking_in = call
            # One that has much to say is not kept waiting.
            is_urgent = worker.must_stop or any(chunk.size > 2**20 for chunk in request.logs)
            self._desk.timers.set((worker, "check in"), now() if is_urgent else now() + CHECK_IN, self._check_out)
        else:
            self._desk.answer(call, False)

    def gone(self, news: Gone) -> None:
        self._attempts.save_logs(news.last_output)
        self._dead.append(news.worker_id)
        self._desk.timers.cancel((news.worker_id, "force"))
        if worker := self._workers.get(news.worker_id):
            if duty := worker.duty:
                is_overdue = isinstance(duty, Errand) and worker.must_stop
                self._relieve(worker)
                if is_overdue:
                    self._attempts.end(duty, JobResult(error="It ran for longer than callback_timeout."))
                else:
                    self._attempts.lose(duty, news)
            self._forget(worker)

    def hung_up(self, peer: Peer) -> None:
        for idle in list(self._idle.values()):
            for worker in [worker for worker in idle if worker.waiting and worker.waiting.peer is peer]:
                self._forget(worker)

    def allow(self, allowance: Allowance) -> None:
        self.demands.allow(allowance)
        self._changed.add(allowance.lane)

    def vacate(self, news: Vacate) -> None:
        self._in_the_way = news.workers
        self._changed.update(self._workers[one].lane for one in news.workers if one in self._workers)

    def cannot_start(self, news: CannotStart) -> None:
        while duty := self._take(news.lane, worker_id=None):
            if isinstance(duty, Attempt):
                self._attempts.save_logs([_whole_log(duty, news.cause)])
            failure = Failed(error=news.cause) if isinstance(duty, Attempt) else JobResult(error=news.cause)
            if callback := self._attempts.end(duty, failure):
                self._jobs.queue(callback)

    def welcome(self, news: Welcome) -> None:
        self._generation = news.generation
        for worker in [worker for idle in self._idle.values() for worker in idle]:
            if not worker.id.startswith(news.generation):
                self._send_home(worker)

    def drain(self, is_draining: bool) -> None:
        """While it drains, no attempt starts. Callbacks do."""
        self.is_draining = is_draining
        self._changed.update(self.demands.told, self._idle, self._queues.admission.lanes())

    def greet_dispatcher(self) -> None:
        self._in_the_way = frozenset()
        self._changed.update(self.demands.told)
        self.demands.start_afresh()

    # Once a turn

    def hand_out(self) -> None:
        """Give work to the workers that wait for it, and tell the dispatcher how many are needed."""
        lanes = self._changed | self._queues.admission.changed
        if self._jobs.waiting:
            lanes.add(JOBS)
        for lane in lanes:
            if idle := self._idle.get(lane):
                self._match(lane, idle)
            self.demands.review(lane)
        self._changed.clear()
        self._queues.admission.changed.clear()

    def _match(self, lane: Lane, idle: dict[Worker, None]) -> None:
        for worker in [worker for worker in idle if worker.id in self._in_the_way] if self._in_the_way else ():
            self._send_home(worker)
        allowance = self.demands.allowances.get(lane)
        while idle and allowance and allowance.workers is not None and self._present[lane] > allowance.workers:
            self._send_home(next(iter(idle)))
        if lane == JOBS:
            while idle and (job := self._jobs.take()):
                worker = next(reversed(idle))
                self._hand_over(worker, self._attempts.errand(job, worker.id), worker.waiting)
        elif self.is_draining:
            for worker in list(idle):
                self._send_home(worker)
        else:
            self._match_tasks(lane, idle)
        until = now() + (timedelta(seconds=self._desk.settings.warm_idle) if lane.warm else LINGER)
        for worker in idle:
            self._desk.timers.set_once(worker, until, self._send_home)

    def _match_tasks(self, lane: Lane, idle: dict[Worker, None]) -> None:
        # A worker has the file of its last run loaded. Failing that, the latest to ask is the warmest.
        familiar: defaultdict[LiveRun | None, list[Worker]] = defaultdict(list)
        moment = time.monotonic()
        for worker in idle:
            familiar[worker.last_run].append(worker)
            if worker.last_run and worker.turn_ends > moment:
                self._queues.admission.put_first(lane, worker.last_run.row.dag_id)
        strangers: list[tuple[LiveRun, Instance]] = []
        held: list[tuple[LiveRun, Instance]] = []
        while len(idle) > len(strangers) and (found := self._queues.take(lane)):
            live, instance = found
            if familiar[live]:
                self._start(familiar[live].pop(), live, instance)
            elif self._admits_stranger(lane, live, instance):
                strangers.append(found)
            else:
                held.append(found)
                if sum(other is live for other, _ in held) > 1:  # Each other DAG has had its turn in between.
                    break
        for live, instance in strangers:
            self._start(next(reversed(idle)), live, instance)
        for live, instance in held:
            self._queues.follow(live, instance, in_worker=False)

    def _admits_stranger(self, lane: Lane, live: LiveRun, instance: Instance) -> bool:
        if live.pace is None or lane.has_own_process:
            return True
        if until := live.pace.ask_to_join(time.time(), self.capacity.get("CPU", 1)):
            self._desk.timers.set((lane, "pace"), datetime.fromtimestamp(until, UTC), self._look_again)
            return False
        live.pace.began(instance, time.time(), must_load=True)
        return True

    def _look_again(self, key: tuple[Lane, str]) -> None:
        self._changed.add(key[0])

    def _start(self, worker: Worker, live: LiveRun, instance: Instance) -> None:
        if live.pace:
            live.pace.began(instance, time.time(), must_load=worker.last_run is not live)
        if worker.last_run is not live:
            worker.turn_ends = time.monotonic() + _TURN
        instance.host, instance.resources = worker.host, holdings(worker.lane)
        self._hand_over(worker, self._attempts.start(live, instance, worker.id), worker.waiting)

    def _take(self, lane: Lane, worker_id: None) -> Attempt | Errand | None:
        if lane == JOBS:
            return self._attempts.errand(job, worker_id) if (job := self._jobs.take()) else None
        while found := self._queues.take(lane):
            if found[1].state is State.SCHEDULED:  # Else an earlier failure has just ended it.
                return self._attempts.start(*found, worker_id)
        return None

    def _wanted(self, lane: Lane) -> int:
        queued = self._jobs.ready() if lane == JOBS else 0 if self.is_draining else self._queues.admission.length(lane)
        return self._present[lane] - len(self._idle.get(lane, ())) + queued

    # One worker

    def _worker(self, worker_id: str, lane: Lane) -> Worker:
        worker = self._workers.get(worker_id)
        if worker is None:
            worker = self._workers[worker_id] = Worker(worker_id, lane)
            self._present[lane] += 1
            self.demands.note_served(lane)
            self._desk.timers.cancel((worker_id, "force"))
        elif worker.lane != lane:  # It was restored from a row, which does not say.
            self._present.update({worker.lane: -1, lane: +1})
            self._changed.add(worker.lane)
            worker.lane = lane
        return worker

    def _assign(self, worker: Worker, duty: Attempt | Errand) -> None:
        worker.duty, worker.busy_since = duty, time.monotonic()
        self._by_token[duty.work.token] = worker
        self._changed.add(worker.lane)
        if isinstance(duty, Attempt):
            self._by_instance[duty.instance], worker.last_run = worker, duty.live
        else:
            limit = timedelta(seconds=self._desk.settings.callback_timeout)
            self._desk.timers.set((worker, "overdue"), now() + limit, lambda key: self._stop(key[0]))

    def _hand_over(self, worker: Worker, duty: Attempt | Errand, call: Call | None) -> None:
        assert call
        self._stop_waiting(worker)
        self._assign(worker, duty)
        self._desk.answer(call, duty.work)

    def _relieve(self, worker: Worker) -> None:
        assert worker.duty
        del self._by_token[worker.duty.work.token]
        if isinstance(worker.duty, Attempt):
            del self._by_instance[worker.duty.instance]
            if pace := worker.duty.live.pace:
                pace.ended(worker.duty.instance, time.time())
        else:
            self._desk.timers.cancel((worker, "overdue"))
        if worker.must_stop:
            self._desk.timers.cancel((worker.id, "force"))
        worker.duty, worker.must_stop = None, False
        self._check_out((worker, "check in"))

    def _stop(self, worker: Worker) -> None:
        if not worker.must_stop:
            worker.must_stop = True
            self._check_out((worker, "check in"))
            self._desk.timers.set((worker.id, "force"), self._after_grace(), self._force)

    def _after_grace(self) -> datetime:
        return now() + timedelta(seconds=self._desk.settings.stop_grace)

    def _force(self, key: tuple[str, str]) -> None:
        self._desk.tell(cluster.DISPATCHER, Kill(worker_id=key[0]))
        if key[0] in self._workers:  # The dispatcher may have been away.
            self._desk.timers.set(key, now() + _FORCE_AGAIN_AFTER, self._force)

    def _check_out(self, key: tuple[Worker, str]) -> None:
        worker = key[0]
        if worker.checking_in:
            self._desk.timers.cancel(key)
            self._desk.answer(worker.checking_in, worker.must_stop)
            worker.checking_in = None

    def _stop_waiting(self, worker: Worker) -> None:
        if worker.waiting:
            worker.waiting = None
            del self._idle[worker.lane][worker]
            self._desk.timers.cancel(worker)

    def _send_home(self, worker: Worker) -> None:
        assert worker.waiting
        self._dismiss(worker, worker.waiting)

    def _dismiss(self, worker: Worker, call: Call) -> None:
        self._forget(worker)
        self._desk.answer(call, None)

    def _forget(self, worker: Worker) -> None:
        self._stop_waiting(worker)
        del self._workers[worker.id]
        self._present[worker.lane] -= 1
        self._changed.add(worker.lane)


def _whole_log(attempt: Attempt, text: str) -> LogChunk:
    text = storable(text).rstrip() + "\n"
    return LogChunk(place=attempt.work.log, position=0, size=len(text.encode()), text=text)

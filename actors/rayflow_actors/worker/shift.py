"""One call of the remote function: it takes work from a shard until there is none, or the slot is wanted back."""

import faulthandler
import gc
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from functools import partial

import psutil
import ray
from msgspec.structs import replace

from rayflow.errors import BadInput
from rayflow.protocol.work import Assignment, Failed, JobResult, Outcome
from rayflow.rules.placement import Seat
from rayflow.runtime.runner import Runner
from rayflow_actors.children import let_forks_be_terminated
from rayflow_actors.cluster import DISPATCHER, Site
from rayflow_actors.messages import CheckIn, Next, Report, Work
from rayflow_actors.worker.lifeline import Lifeline
from rayflow_actors.worker.link import AttemptLink, Route
from rayflow_actors.worker.nested import NestedRay
from rayflow_actors.worker.output import Spool, spool_path
from rayflow_actors.worker.remains import MARK, end_offspring
from rayflow_actors.worker.remote import Posting, Retiring, exit_after_return, node_mark
from rayflow_actors.worker.spill import ObjectSpill, forget_dispatcher, forget_shared
from rayflow_storage.checkouts import Checkouts
from rayflow_storage.files import Files

_CHECK_IN_AFTER = 0.25  # Shorter work ends before anyone could want its log or stop it.


class _Process:
    """What outlives a shift."""

    def __init__(self, site: Site) -> None:
        os.nice(10)  # Tasks yield to the control plane.
        faulthandler.enable(2)  # A crash then leaves its Python stack in the log.
        site.prepare_process()
        self.ray = NestedRay()
        self.files = Files(site.storage_url)
        self.runner = Runner(Checkouts(self.files, site.node_folder / "code", hold=4))
        self.is_working = self.is_doomed = False
        # Ray's own handler raises SystemExit, which would pass for the task's failure and leave the worker going.
        signal.signal(signal.SIGTERM, self._terminate)
        let_forks_be_terminated()
        gc.freeze()  # Each run leaves garbage, and no search for it need go through Ray's modules and ours.

    def _terminate(self, *_: object) -> None:
        if not self.is_working:
            _retire(1)
        self.is_doomed = True
        threading.Thread(target=self.runner.interrupt, daemon=True).start()


_process: _Process | None = None


def work_a_shift(site: Site, posting: Posting) -> Iterator[object]:
    """What it yields goes to the dispatcher."""
    global _process
    seat = Seat(ray.get_runtime_context().get_node_id(), socket.gethostname(), tuple(map(str, ray.get_gpu_ids())))
    if node_mark(seat.node) not in posting.nodes:
        return time.sleep(0.2)  # Its own node has gone, which the dispatcher is about to learn.
    worker_id, lane = posting.worker_id, posting.lane
    if not lane.num_gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Ray would leave it all of the node's.
    os.environ[MARK] = worker_id
    process = _process = _process or _Process(site)
    process.ray.worker_id, process.ray.dispatcher = worker_id, site.crew.name(DISPATCHER)
    lines = Route(site.crew, posting.shard, posting.shard_address)
    lifeline = None if site.is_fixed else Lifeline(posting.dispatcher_address, site.secret, partial(_retire, 1))
    spool = Spool(spool_path(site.node_folder, worker_id), process.files)
    spool.capture()
    attendant = _Attendant(worker_id, lines, spool, process.runner)
    ask = partial(Next, worker_id=worker_id, lane=lane, seat=seat)
    is_spent = has_yielded = False
    try:
        work = lines.next(ask())
        while work:
            spool.begin(work.log)
            attendant.attend(work)
            spill = ObjectSpill(site.crew, process.files, work, process_ends=lane.isolated)
            process.is_working = True
            result = _do(work, process, lines, spill)
            process.is_working = False
            if process.is_doomed:
                _retire(1)  # Unreported: whoever finds it dead knows the cause.
            attendant.dismiss()
            if was_stopped := attendant.has_interrupted is work:
                end_offspring(worker_id)
            if spill.has_values_to_hand_over:
                has_yielded = True
                yield from spill.hand_over()
            if work.log.map_index < 0:
                forget_shared()
            # What a warm task has started on Ray is part of what it keeps warm.
            is_spent |= process.runner.spent or (process.ray.was_used and (was_stopped or not lane.warm))
            report, run_key = Report(work.token, result, spool.end()), work.log.run_key
            work = _hand_in(lines, ask(report=report, leaving=lane.isolated or is_spent))
            if work and work.log.run_key != run_key:
                forget_shared()
    finally:
        process.ray.worker_id = None
        if lifeline:
            lifeline.let_go()
        attendant.close()
        spool.release()
        forget_shared()
        forget_dispatcher()
    if is_spent or lane.has_own_process:
        yield Retiring(os.getpid(), psutil.Process().create_time())
        if not has_yielded:
            _retire(0)
        # Ray counts what a call has yielded as lost unless the call returns. The dispatcher then ends the process.
        end_offspring(worker_id)
        exit_after_return()


def _do(work: Work, process: _Process, lines: Route, spill: ObjectSpill) -> Outcome | JobResult:
    link = AttemptLink(lines, work.token, spill.settle)
    if isinstance(work.order, Assignment):
        return process.runner.run(work.order, link, spill)
    return process.runner.run_job(work.order, link, spill)


def _hand_in(lines: Route, request: Next) -> Work | None:
    try:
        return lines.next(request)
    except (BadInput, UnicodeError, TypeError, OverflowError) as error:  # It cannot be encoded, or stored.
        assert request.report
        problem = f"The outcome cannot be recorded: {error}".encode(errors="replace").decode()
        result = JobResult(error=problem) if isinstance(request.report.result, JobResult) else Failed(error=problem)
        return lines.next(replace(request, report=replace(request.report, result=result)))


def _retire(code: int) -> None:
    end_offspring(os.environ[MARK])
    os._exit(code)


class _Attendant:
    """A thread beside work that takes a while: it sends the output so far, and hears when the work must stop."""

    def __init__(self, worker_id: str, lines: Route, spool: Spool, runner: Runner) -> None:
        self._worker_id, self._lines, self._spool, self._runner = worker_id, lines, spool, runner
        self._lock = threading.Lock()  # Held to touch the spool or the runner, so that neither has moved on.
        self._work: Work | None = None
        self.has_interrupted: Work | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._run, name="rayflow-attendant", daemon=True).start()

    def attend(self, work: Work) -> None:
        self._work = work

    def dismiss(self) -> None:
        with self._lock:
            self._work = None

    def close(self) -> None:
        self.dismiss()
        self._closed.set()

    def _run(self) -> None:
        seen = None
        while not self._closed.wait(_CHECK_IN_AFTER):
            if seen and seen is self._work:
                self._stay_with(seen)
            seen = self._work

    def _stay_with(self, work: Work) -> None:
        while True:
            with self._lock:
                if self._work is not work:
                    return
                logs = self._spool.so_far()
            must_stop = self._lines.call(CheckIn(worker_id=self._worker_id, logs=logs), work.token)
            with self._lock:
                if self._work is not work:
                    return
                self._spool.confirm(logs)
                if must_stop and self.has_interrupted is not work:
                    self.has_interrupted = work
                    self._runner.interrupt()
            if must_stop:
                time.sleep(_CHECK_IN_AFTER)

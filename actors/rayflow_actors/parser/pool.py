"""Decides which files are imported when, and keeps the fork server running."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue

import msgspec
import psutil

from rayflow.documents import is_document
from rayflow.errors import Unavailable
from rayflow.protocol.work import RunPlan
from rayflow.settings import Settings
from rayflow.spec import DagSpec
from rayflow_actors.parser.compiler import child_environment
from rayflow_actors.parser.lookups import Lookups
from rayflow_actors.parser.messages import Job, Outcome, Preview, Problem, Report, Started

_MAX_CHILDREN = 32
_MAX_UNTAKEN = 256  # Imports that may be under way, or done and not yet asked for.
_WORTH_SHARING = 50  # Files that wait.
_PATIENCE = 0.2  # Seconds after which a child that uses no CPU gives up its turn.
_CPU_PATIENCE = 3  # CPU seconds after which any child does.
_ORDER_PATIENCE = 1  # Seconds for which a file's result waits for those of the files before it.
_decode = msgspec.json.Decoder(Started | Report).decode


@dataclass(frozen=True, slots=True)
class ParsedFile:
    file: str  # Relative to the folder.
    specs: tuple[DagSpec, ...]
    errors: tuple[Problem, ...]
    seconds: float
    cpu_seconds: float
    timed_out: bool
    inputs: dict[str, str]  # The digest of each file of the folder that the import read, and of each folder it listed.
    runs: tuple[RunPlan, ...]  # Only for a preview.


@dataclass(slots=True)
class _Import:
    job: Job
    urgent: bool
    since: float
    pid: int | None = None
    report: Report | None = None
    orphaned: bool = False  # It has lost one fork server already.


class Pool:
    """For one thread. `news` is set whenever `results` has something to do.

    While that thread stores results, the one that listens to the fork server keeps the children busy.
    """

    def __init__(
        self,
        folder: str,
        settings: Settings,
        *,
        origin: str | None = None,
        background: bool = False,
        is_trial: bool = False,
        allowed: Callable[[str], list[str] | None] = lambda _: None,
    ) -> None:
        self._allowed = allowed
        self.news = threading.Event()
        self._lock = threading.Lock()
        self._folder = folder
        self._settings = settings
        self._background = background
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._turns = min(cores, _MAX_CHILDREN // 2) + 1  # One more, to fill the gaps between jobs.
        self._numbers = itertools.count()
        self._waiting: OrderedDict[str, Preview | None] = OrderedDict()
        self._imports: dict[str, _Import] = {}  # By file, in the order of their start.
        self._by_number: dict[int, _Import] = {}  # Those that run.
        self._messages: SimpleQueue[Started | Report | None] = SimpleQueue()
        self._start_server()
        self._lookups = Lookups(origin or folder, settings, is_trial=is_trial)

    def __len__(self) -> int:
        with self._lock:
            return len(self._waiting) + len(self._imports)

    def __contains__(self, file: str) -> bool:
        with self._lock:
            return file in self._waiting or file in self._imports

    @property
    def has_backlog(self) -> bool:
        return bool(self._waiting)

    def submit(self, file: str, *, urgent: bool = False, preview: Preview | None = None) -> None:
        """An urgent file does not wait for a turn. An earlier import of the same file gives no result."""
        with self._lock:
            replaced = self._imports.pop(file, None)
            was_running = replaced and self._by_number.pop(replaced.job.number, None)
            if was_running or (urgent and len(self._by_number) < _MAX_CHILDREN):
                self._waiting.pop(file, None)
                self._start(file, preview, urgent)
            else:
                self._waiting[file] = preview
                if urgent or replaced:
                    self._waiting.move_to_end(file, last=False)

    def wait(self, timeout: float = _PATIENCE) -> None:
        with self._lock:
            self._fill()
        self.news.wait(min(timeout, _PATIENCE) if self else timeout)
        self.news.clear()

    def results(self) -> list[ParsedFile]:
        """In the order of submission as far as that costs little, so that who gets a repeated DAG id is not chance."""
        done, held_up, now = [], False, time.monotonic()
        with self._lock:
            self._receive_all()
            for file, work in list(self._imports.items()):
                if work.report is None:
                    held_up |= not work.urgent and (work.pid is None or now - work.since < _ORDER_PATIENCE)
                elif work.urgent or not held_up:
                    del self._imports[file]
                    done.append((file, work.report))
            self._fill()
        return list(itertools.starmap(_parsed, done))

    def close(self) -> None:
        with self._lock:
            self._waiting.clear()
        self._stop_server()
        self._lookups.close()

    def _stop_server(self) -> None:
        assert self._server.stdin
        with suppress(BrokenPipeError):
            self._server.stdin.close()
        self._server.wait()

    def _fill(self, *, documents: bool = True) -> None:
        """To start a document, the database must be asked what it may name."""
        if self._waiting:
            busy = sum(map(_holds_turn, self._by_number.values()))
            room = min(_MAX_CHILDREN - len(self._by_number), _MAX_UNTAKEN - len(self._imports))
            for _ in range(min(self._turns - busy, room, len(self._waiting))):
                if not documents and is_document(next(iter(self._waiting))):
                    break
                self._start(*self._waiting.popitem(last=False), urgent=False)

    def _start(self, file: str, preview: Preview | None, urgent: bool) -> None:
        job = Job(
            number=next(self._numbers),
            folder=self._folder,
            file=file,
            timeout=self._settings.parse_timeout,
            queues=tuple(sorted(self._settings.queues)),
            background=self._background,
            lookups=(self._lookups.address, self._lookups.secret),
            may_share=len(self._waiting) >= _WORTH_SHARING and not (urgent or is_document(file)),
            preview=preview,
            allowed=self._allowed(file) if is_document(file) else None,
        )
        self._imports[file] = self._by_number[job.number] = _Import(job, urgent, time.monotonic())
        self._send(job)

    def _send(self, job: Job) -> None:
        assert self._server.stdin
        with suppress(BrokenPipeError):  # The reader will tell of its death.
            self._server.stdin.write(msgspec.json.encode(job) + b"\n")

    def _receive_all(self) -> None:
        with suppress(Empty):
            while True:
                self._receive(self._messages.get_nowait())

    def _receive(self, message: Started | Report | None) -> None:
        if message is None:
            self._replace_server()
        elif work := self._by_number.get(message.number):
            if isinstance(message, Started):
                work.pid, work.since = message.pid, time.monotonic()
            else:
                self._by_number.pop(message.number).report = message

    def _start_server(self) -> None:
        self._server = subprocess.Popen(
            [sys.executable, "-P", "-m", "rayflow_actors.parser.forkserver"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=child_environment(),
            start_new_session=True,
        )
        threading.Thread(target=self._listen, args=[self._server], daemon=True).start()

    def _listen(self, server: subprocess.Popen[bytes]) -> None:
        assert server.stdout
        with server.stdout, open(server.stdout.fileno(), "rb", closefd=False) as lines, suppress(ValueError):
            for line in lines:
                self._messages.put(_decode(line))
                if self._lock.acquire(blocking=False):  # Whoever has it may be waiting for the server to read.
                    try:
                        self._receive_all()
                        self._fill(documents=False)
                    finally:
                        self._lock.release()
                self.news.set()
        self._messages.put(None)
        self.news.set()

    def _replace_server(self) -> None:
        self._stop_server()
        for work in self._by_number.values():
            if work.pid:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(work.pid, signal.SIGKILL)
        if self._server.returncode >= 0:
            raise Unavailable(f"The process that imports DAG files exited with code {self._server.returncode}.")
        self._start_server()
        for number, work in list(self._by_number.items()):
            if work.orphaned:
                path = os.path.join(self._folder, work.job.file)
                problem = Problem(file=path, message="The process that imports DAG files was killed, twice.")
                self._receive(Report(number=number, outcome=Outcome(problems=(problem,))))
            else:
                work.pid, work.orphaned = None, True
                self._send(work.job)


def _holds_turn(work: _Import) -> bool:
    """A file that hangs must not hold up others, yet slow ones must not be made slower by a crowd."""
    if work.pid is None or time.monotonic() - work.since < _PATIENCE:
        return True
    try:
        process = psutil.Process(work.pid)
        return process.status() != psutil.STATUS_SLEEPING and sum(process.cpu_times()[:2]) < _CPU_PATIENCE
    except psutil.Error:
        return True


def _parsed(file: str, report: Report) -> ParsedFile:
    return ParsedFile(
        file=file,
        specs=tuple(map(DagSpec.model_validate_json, report.outcome.specs)),
        errors=report.outcome.problems,
        seconds=report.seconds,
        cpu_seconds=report.cpu_seconds,
        timed_out=report.timed_out,
        inputs=report.inputs,
        runs=report.outcome.runs,
    )

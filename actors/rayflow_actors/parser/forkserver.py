"""Has a child do each job on its input, and writes reports to its output.

It has imported the SDK and nothing of the user's, holds no secret and starts no thread. When its input ends, it kills
every child that is left.
"""

import gc
import os
import select
import signal
import socket
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pkgutil import resolve_name
from typing import IO

import msgspec
from msgspec.structs import replace

import rayflow
from rayflow import airflow_names, spec
from rayflow.extensions import discovery
from rayflow.sdk.compile import to_spec
from rayflow_actors.parser import importing
from rayflow_actors.parser.messages import Job, Report, Started

_GRACE = 1  # Seconds for a child to say where it hangs.
_IDLE = 2  # Seconds for which a child waits for another job.
# What most files import. Each is asked for a name, so that what stands behind it is imported too.
_COMMON = (
    *("airflow.sdk:DAG", "airflow.sdk:TaskGroup", "airflow.sdk:chain", "airflow.sdk:task", "airflow:DAG"),
    "airflow.providers.standard.operators.python:PythonOperator",
    "airflow.providers.standard.operators.empty:EmptyOperator",
)


@dataclass(slots=True)
class _Child:
    job: Job | None  # None while it waits for another.
    line: socket.socket
    results: IO[bytes]  # Files, which unlike pipes never fill up.
    stacks: IO[bytes]
    started: float
    is_used: bool = False  # It has imported other files.
    has_hung_up: bool = False
    cpu_seconds: float = 0  # Before this job.

    @property
    def deadline(self) -> float:
        return self.started + (self.job.timeout + _GRACE if self.job else _IDLE)


class _Server:
    def __init__(self) -> None:
        self._jobs, self._reports = os.dup(0), open(os.dup(1), "wb")  # noqa: SIM115
        self._void = os.open(os.devnull, os.O_RDWR)
        os.dup2(self._void, 0)
        os.dup2(self._void, 1)
        self._children: dict[int, _Child] = {}
        self._bell, self._ringer = os.pipe()
        os.set_blocking(self._ringer, False)
        signal.set_wakeup_fd(self._ringer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def serve(self) -> None:
        unread = b""
        try:
            while True:
                deadline = min((child.deadline for child in self._children.values()), default=None)
                wait = None if deadline is None else max(deadline - time.monotonic(), 0.01)
                lines = {each.line.fileno(): each for each in self._children.values() if not each.has_hung_up}
                ready, _, _ = select.select([self._jobs, self._bell, *lines], [], [], wait)
                for line in lines.keys() & ready:
                    self._hear(lines[line])
                if self._bell in ready:
                    os.read(self._bell, 4096)
                self._reap()
                if self._jobs in ready:
                    if not (data := os.read(self._jobs, 65536)):
                        return
                    *jobs, unread = (unread + data).split(b"\n")
                    for job in jobs:
                        self._start(msgspec.json.decode(job, type=Job))
        finally:
            for pid in self._children:
                _kill(pid)

    def _start(self, job: Job) -> None:
        for pid, child in self._children.items():
            if child.job and child.job.file == job.file:
                child.job = None
                self._end(pid)
        if not job.may_share or discovery.find():  # What plugins and policies remember cannot be told.
            return self._fork(replace(job, may_share=False))
        for pid, child in self._children.items():
            if child.job is None and not child.has_hung_up:
                child.job, child.started = job, time.monotonic()
                with suppress(OSError):  # It has just died, and `_reap` will find the job another.
                    child.line.sendall(msgspec.json.encode(job) + b"\n")
                return self._send(Started(number=job.number, pid=pid))
        self._fork(job)

    def _fork(self, job: Job) -> None:
        ours, theirs = socket.socketpair()
        results, stacks = (tempfile.TemporaryFile(buffering=0) for _ in range(2))  # noqa: SIM115
        child = _Child(job, ours, results, stacks, time.monotonic())
        if not (pid := os.fork()):
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.dup2(self._void, 2)
            for descriptor in (self._jobs, self._reports.fileno(), self._bell, self._ringer):
                os.close(descriptor)
            for other in (child, *self._children.values()):
                other.line.close()
            importing.run(job, results.fileno(), stacks.fileno(), theirs)
        theirs.close()
        with suppress(OSError):
            os.setpgid(pid, pid)  # From both sides, so that the group exists whichever runs first.
        self._children[pid] = child
        self._send(Started(number=job.number, pid=pid))

    def _hear(self, child: _Child) -> None:
        try:
            cpu_seconds = float(child.line.recv(64))
        except (OSError, ValueError):
            child.has_hung_up = True
        else:
            self._report(child, 0, cpu_seconds)
            child.job, child.started, child.is_used, child.cpu_seconds = None, time.monotonic(), True, cpu_seconds

    def _end(self, pid: int) -> None:
        self._children[pid].has_hung_up = True
        _kill(pid)

    def _reap(self) -> None:
        for pid, child in list(self._children.items()):
            ended, status, usage = os.wait4(pid, os.WNOHANG)
            if ended or time.monotonic() >= child.deadline:
                self._end(pid)
            if ended:
                del self._children[pid]
                with child.line, child.results, child.stacks:
                    self._report(child, os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime)

    def _report(self, child: _Child, exit_code: int, cpu_seconds: float) -> None:
        if child.job is None:
            return
        results, stacks = _drain(child.results), _drain(child.stacks).decode(errors="replace")
        costs = time.monotonic() - child.started, cpu_seconds - child.cpu_seconds
        report = importing.report(child.job, results, stacks, exit_code, *costs)
        if child.is_used and report.outcome.problems and not report.timed_out:
            self._fork(replace(child.job, may_share=False))  # No file is blamed for what another may have done.
        else:
            self._send(report)

    def _send(self, message: Started | Report) -> None:
        self._reports.write(msgspec.json.encode(message) + b"\n")
        self._reports.flush()


def _kill(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def _drain(file: IO[bytes]) -> bytes:
    file.seek(0)
    content = file.read()
    if content:
        file.seek(0)  # The child writes at the same position.
        file.truncate()
    return content


def _warm_up() -> None:
    """Do once what nearly every child would do: the lazy imports, and building pydantic's validators."""
    airflow_names.install()
    discovery.find()
    for name in _COMMON:
        resolve_name(name)
    for model in spec.Spec.__subclasses__():
        model.model_rebuild()
    with rayflow.DAG("warm_up", schedule="@daily", start_date=datetime(2020, 1, 1)) as dag:
        rayflow.task(_warm_up)() >> rayflow.BashOperator(task_id="bash", bash_command="true")
    to_spec(dag).model_dump_json()
    gc.freeze()  # Or each child's first collection would copy every page.


if __name__ == "__main__":
    server = _Server()
    _warm_up()
    with suppress(BrokenPipeError):
        server.serve()
    os._exit(0)

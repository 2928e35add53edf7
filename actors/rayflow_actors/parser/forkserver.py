"""Forks a child for each job on its input, and writes reports to its output.

It has imported the SDK and nothing of the user's, holds no secret and starts no thread. When its input ends, it kills
every child that is left.
"""

import gc
import os
import select
import signal
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import IO

import msgspec

import rayflow
from rayflow import airflow_names
from rayflow.extensions import discovery
from rayflow.sdk.compile import to_spec
from rayflow_actors.parser import importing
from rayflow_actors.parser.messages import Job, Report, Started

_GRACE = 1  # Seconds for a child to say where it hangs.


@dataclass(slots=True)
class _Child:
    job: Job
    results: IO[bytes]  # Files, which unlike pipes never fill up.
    stacks: IO[bytes]
    started: float

    @property
    def deadline(self) -> float:
        return self.started + self.job.timeout + _GRACE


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
                ready, _, _ = select.select([self._jobs, self._bell], [], [], wait)
                if self._bell in ready:
                    os.read(self._bell, 4096)
                self._reap()
                if self._jobs in ready:
                    if not (data := os.read(self._jobs, 65536)):
                        return
                    *lines, unread = (unread + data).split(b"\n")
                    for line in lines:
                        self._fork(msgspec.json.decode(line, type=Job))
        finally:
            for pid in self._children:
                _kill(pid)

    def _fork(self, job: Job) -> None:
        for pid, child in self._children.items():
            if child.job.file == job.file:
                _kill(pid)
        child = _Child(job, tempfile.TemporaryFile(), tempfile.TemporaryFile(), time.monotonic())  # noqa: SIM115
        if not (pid := os.fork()):
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.dup2(self._void, 2)
            for descriptor in (self._jobs, self._reports.fileno(), self._bell, self._ringer):
                os.close(descriptor)
            importing.run(job, child.results.fileno(), child.stacks.fileno())
        with suppress(OSError):
            os.setpgid(pid, pid)  # From both sides, so that the group exists whichever runs first.
        self._children[pid] = child
        self._send(Started(number=job.number, pid=pid))

    def _reap(self) -> None:
        for pid, child in list(self._children.items()):
            ended, status, usage = os.wait4(pid, os.WNOHANG)
            now = time.monotonic()
            if ended or now >= child.deadline:
                _kill(pid)
            if ended:
                del self._children[pid]
                results, stacks = _drain(child.results), _drain(child.stacks).decode(errors="replace")
                code, cpu = os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime
                self._send(importing.report(child.job, results, stacks, code, now - child.started, cpu))

    def _send(self, message: Started | Report) -> None:
        self._reports.write(msgspec.json.encode(message) + b"\n")
        self._reports.flush()


def _kill(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def _drain(file: IO[bytes]) -> bytes:
    with file:
        file.seek(0)
        return file.read()


def _warm_up() -> None:
    """Do once what nearly every child would do: the lazy imports, and building pydantic's validators."""
    airflow_names.install()
    discovery.entry_points()
    with rayflow.DAG("warm_up", schedule="@daily", start_date=datetime(2020, 1, 1, tzinfo=UTC)) as dag:
        rayflow.task(_warm_up)() >> rayflow.BashOperator(task_id="bash", bash_command="true")
    to_spec(dag).model_dump_json()
    gc.freeze()  # Or each child's first collection would copy every page.


if __name__ == "__main__":
    server = _Server()
    _warm_up()
    with suppress(BrokenPipeError):
        server.serve()
    os._exit(0)

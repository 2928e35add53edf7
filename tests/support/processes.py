"""Programs that we start, and never any other process."""

import os
import random
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from rayflow_actors.children import let_forks_be_terminated
from tests.support.wait import until


def unwind_on_sigterm() -> None:
    """Treat SIGTERM as Ctrl-C. Otherwise the programs that we started would outlive us."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    let_forks_be_terminated()


def free_port() -> int:
    # Above Ray's workers' ports and below the kernel's own, so that nothing takes it while its server restarts.
    for port in random.SystemRandom().sample(range(20_000, 32_768), 100):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("No free port on 127.0.0.1")


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def has_role(process: psutil.Process, role: str) -> bool:
    """A role is a Ray actor ("Shard"), a program ("raylet") or part of the name after `python -m` ("parser")."""
    try:
        words, name = process.cmdline(), process.name()
    except psutil.NoSuchProcess:
        return False
    module = "".join(words[words.index("-m") + 1 :][:1]) if "-m" in words else ""
    actor = words[0].partition(".")[0] if words else ""
    return role in (name, module, *module.split(".")) or actor == f"ray::{role}"


class Program:
    """A running command and its descendants. Its output is appended to `log`."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None, **options: Any
    ) -> None:
        self.log = log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command,
                env={**os.environ, **(env or {})},
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, **options},
            )
        self._seen = {psutil.Process(self.process.pid)}
        self._looking = threading.Lock()

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def processes(self, role: str | None = None) -> list[psutil.Process]:
        """Those alive, including any seen by an earlier call that has lost its parent since."""
        with self._looking:
            self._look()
            found = [process for process in self._seen if role is None or has_role(process, role)]
        return sorted(found, key=lambda process: process.pid)

    def _look(self) -> None:
        self._seen = {process for process in self._seen if is_alive(process)}
        pids = {process.pid for process in self._seen}
        for process in list(self._seen):
            with suppress(psutil.NoSuchProcess):
                if process.ppid() not in pids:
                    self._seen.update(filter(is_alive, process.children(recursive=True)))

    def wait_until(self, condition: Callable[[], object], what: str, timeout: float = 120, every: float = 0.05) -> None:
        """If the program ends or time runs out first, kill what is left of it and show its output."""
        try:
            until(lambda: self.process.poll() is not None or condition(), timeout, what, every=every)
            if self.process.returncode is not None:
                raise RuntimeError(f"Exit code {self.process.returncode} while waiting for {what}")
        except BaseException as error:
            self.kill()
            error.add_note(self.output[-6000:])
            raise

    def stop(self, how: signal.Signals = signal.SIGTERM, timeout: float = 60) -> int:
        """Signal the first process alone and return its exit code. It is an error to leave any other behind."""
        self.processes()
        self.process.send_signal(how)
        try:
            code = self.process.wait(timeout)
            until(lambda: not self.processes(), 15, "all of its processes to end")
            return code
        except (TimeoutError, subprocess.TimeoutExpired) as error:
            error.add_note(f"Still running: {self.processes()}\n{self.output[-6000:]}")
            raise
        finally:
            self.kill()

    def kill(self) -> None:
        """As a loss of power would: all are frozen first, so that none sees another die."""
        frozen: set[psutil.Process] = set()
        while running := set(self.processes()) - frozen:
            _signal_all(running, signal.SIGSTOP)
            frozen |= running
        _signal_all(frozen, signal.SIGKILL)
        self.process.wait()
        until(lambda: not self.processes(), what="killed processes to end")


def _signal_all(processes: Iterable[psutil.Process], how: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(how)  # psutil refuses if the id now belongs to another process.

"""What a workload may ask of any system."""

import ipaddress
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, ClassVar

import psutil

from benchmarks.marks import Mark, Marks
from benchmarks.sizes import FULL, Sizes
from tests.support.postgres import Postgres
from tests.support.processes import Program
from tests.support.wait import until

PROGRAMS = Path(__file__).parents[1] / "programs"
TIMEOUT = 600


class System(ABC):
    """Each `start` makes a new installation, with an empty home and database. `stop` removes it."""

    title: ClassVar[str]
    flows: ClassVar[frozenset[str]]  # The shapes of work that it can run: see `programs/`.
    full_sizes: ClassVar[Sizes] = FULL

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.versions: dict[str, str] = {}
        self.is_running = False
        self._programs: list[Program] = []
        self._cleanup = ExitStack()

    @abstractmethod
    def install(self) -> None:
        """Fetch whatever is missing, and fill in `versions`."""

    @abstractmethod
    def launch(self, flows: Collection[str]) -> None:
        """Start its processes, and return once these flows can be triggered."""

    @abstractmethod
    def trigger(self, flow: str, size: int) -> str:
        """Start a run and return its id."""

    @abstractmethod
    def has_succeeded(self, flow: str, run_id: str) -> bool:
        """Raise if the run has failed."""

    def run_from_nothing(self) -> None:
        """Do all that a new user must, to see the flow "single" through."""
        self.launch(["single"])
        self.run("single", 1, ["only"])

    def prepare(self) -> None:
        """Make the empty home, and start nothing of the system itself."""
        self.folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rayflow-bench-")))
        self.marks = Marks(self.folder / "marks")
        self.env = {"BENCH_MARKS": str(self.marks.path)}

    def start(self) -> None:
        self.prepare()
        self.launch(sorted(self.flows))
        self.is_running = True
        self._require_loopback()

    def stop(self) -> None:
        self.is_running = False
        self._programs = []
        self._cleanup.close()

    def run(self, flow: str, size: int, names: Collection[str]) -> tuple[float, dict[str, Mark]]:
        """Return when the run was asked for, and the marks of its tasks, which are checked against `names`."""
        asked_at = time.time()
        run_id = self.trigger(flow, size)
        self.watch(flow, run_id, len(names))
        until(lambda: self.has_succeeded(flow, run_id), TIMEOUT, f"{flow} to end")
        return asked_at, self.marks.take(names)

    def watch(self, flow: str, run_id: str, count: int) -> None:
        """Wait for that many marks. Asking the system would disturb it, so that is done only when none has come."""
        seen, quiet_since = 0, time.monotonic()

        def complete() -> bool:
            nonlocal seen, quiet_since
            if (now := self.marks.count()) > seen:
                seen, quiet_since = now, time.monotonic()
            elif time.monotonic() - quiet_since > 3:
                quiet_since = time.monotonic()
                self.has_succeeded(flow, run_id)
            return seen >= count

        until(complete, TIMEOUT, f"the {count} tasks of {flow}", every=0.1)

    def settle(self) -> None:
        """Let processes that are starting finish, since they would take a core from what is measured next."""
        for _ in range(10):
            before = set(self.processes())
            time.sleep(self.sizes.settle_seconds)
            if before.issuperset(self.processes()):
                return

    def processes(self, role: str | None = None) -> list[psutil.Process]:
        """Its own, which PostgreSQL's are not."""
        return [process for program in self._programs for process in program.processes(role)]

    def spawn(self, name: str, command: Sequence[str | Path], **options: Any) -> Program:
        program = Program(command, self.folder / f"{name}.log", self.env, cwd=self.folder, **options)
        self._programs.append(program)
        self._cleanup.callback(program.kill)
        return program

    def new_postgres_database(self) -> str:
        postgres = self._cleanup.enter_context(Postgres())
        self.versions["PostgreSQL"] = postgres.version()
        return postgres.new_database()

    def _require_loopback(self) -> None:
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                for socket in process.net_connections("tcp"):
                    address = ipaddress.ip_address(socket.laddr.ip.removeprefix("::ffff:"))
                    if socket.status == psutil.CONN_LISTEN and not address.is_loopback:
                        raise RuntimeError(f"{process.name()} listens on {address}")

"""What a workload may ask of any system."""

import ipaddress
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, ClassVar

import psutil

from benchmarks.cluster import Cluster
from benchmarks.collector import collecting
from benchmarks.marks import Mark, Marks
from benchmarks.sizes import FULL, Sizes
from tests.support.postgres import Postgres
from tests.support.processes import Program
from tests.support.wait import until

PROGRAMS = Path(__file__).parents[1] / "programs"
TIMEOUT = 600
_STALL = 90  # Seconds without a mark.


class System(ABC):
    """Each `start` makes a new installation, with an empty home and database. `stop` removes it."""

    title: ClassVar[str]
    flows: ClassVar[frozenset[str]]  # The shapes of work that it can run: see `programs/`.
    full_sizes: ClassVar[Sizes] = FULL
    notes: ClassVar[Mapping[str, str]] = {}  # By flow: how its work differs from the others'.

    def __init__(self, sizes: Sizes, cluster: Cluster | None = None) -> None:
        self.sizes = sizes
        self.cluster = cluster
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
        self.folder, self.env = self.new_folder(), dict[str, str]()
        self.marks = Marks(self.folder / "marks")
        collector = self.cluster and self._cleanup.enter_context(collecting(self.marks.path, self.cluster.own_host()))
        # A module, because it travels with the DAG files to other nodes and the environment does not.
        self.modules = self.folder / "modules"
        self.modules.mkdir(exist_ok=True)
        settings = {"MARKS": str(self.marks.path), "COLLECTOR": collector}
        sizes = {"CHAIN": self.sizes.chain, "FAN_OUT": self.sizes.fan_out}
        lines = [f"{name} = {value!r}\n" for name, value in {**settings, **sizes}.items()]
        (self.modules / "bench_settings.py").write_text("".join(lines))

    def new_folder(self) -> Path:
        return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rayflow-bench-")))

    def start(self) -> None:
        self.prepare()
        self.launch(sorted(self.flows))
        self.is_running = True
        if not self.cluster:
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
        seen = 0
        moved_at = quiet_since = time.monotonic()

        def complete() -> bool:
            nonlocal seen, moved_at, quiet_since
            if (now := self.marks.count()) > seen:
                seen = now
                moved_at = quiet_since = time.monotonic()
            elif time.monotonic() - moved_at > _STALL:
                raise TimeoutError(f"Only {seen} of the {count} tasks of {flow} ran")
            elif time.monotonic() - quiet_since > 3:
                quiet_since = time.monotonic()
                self.has_succeeded(flow, run_id)
            return seen >= count

        until(complete, TIMEOUT, f"the {count} tasks of {flow}", every=0.1 if count > 1 else 0.03)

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
        if self.cluster:
            self.versions["PostgreSQL"] = self.cluster.postgres_version()
            return self._cleanup.enter_context(self.cluster.new_database())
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

"""A head, two nodes in network namespaces of their own, PostgreSQL, S3, a scheduler and an API server."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
import psutil
import psycopg2
from cryptography.fernet import Fernet

from benchmarks.chaos.relays import DatabaseRelay, StorageRelay
from tests.support.cli import RAYFLOW, REPOSITORY
from tests.support.postgres import Postgres
from tests.support.processes import Program, free_port
from tests.support.rest import Rest
from tests.support.s3 import S3

HEAD, NODES = "192.0.2.1", {"a": "192.0.2.2", "b": "192.0.2.3"}  # A range that is set aside for documentation.
SEATS = 3  # Tasks on each node.
NUMBERS = 0, 1, 4, 5  # Of the DAGs of which there are several.
HOG_GIB = 6
NODE_GIVEN_UP_AFTER = 5  # Seconds, at the least.

_GCS_PORT = 6379
_SETTINGS = "shards = 2\ndags_are_paused_at_creation = false\n[pools]\nnarrow = 2\n[queues.default]\nnum_cpus = 0.33\n"
_DAGS = REPOSITORY / "benchmarks" / "programs" / "chaos"


class Rig:
    """It must be made in network and mount namespaces that may be thrown away."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self.ledger = folder, folder / "ledger"
        self.programs: dict[str, Program] = {}
        self._scratch = Path("/run/t")  # Ray's sockets need a short path.
        _wire_up()
        for part in (self.ledger, folder / "home", self._scratch):
            part.mkdir(parents=True)
        (folder / "home" / "rayflow.toml").write_text(_SETTINGS)
        self.postgres = stack.enter_context(Postgres())
        self.database_url = self.postgres.new_database()
        self.s3 = S3(folder / "s3.log")
        stack.callback(self.s3.close)
        stack.callback(self._kill_all)
        self.database = DatabaseRelay("127.0.0.1", self.postgres.port)
        self.storage = StorageRelay(HEAD, int(self.s3.endpoint.rpartition(":")[2]))
        self.storage_url = self.s3.new_bucket()
        self._everywhere = self.s3.env | {
            "AWS_ENDPOINT_URL": f"http://{HEAD}:{self.storage.port}",
            "CHAOS_LEDGER": str(self.ledger),
            "CHAOS_START": str(int(time.time())),
            "CHAOS_SEATS": str(SEATS * len(NODES)),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            # Ray's own minute for giving up a node would leave time for few faults.
            "RAY_health_check_period_ms": "1000",
            "RAY_health_check_timeout_ms": "2000",
            "RAY_health_check_failure_threshold": "3",
            "TMPDIR": str(self._scratch),
        }
        self.env = self._everywhere | {
            "RAYFLOW_HOME": str(folder / "home"),
            "RAYFLOW_RAY_ADDRESS": f"{HEAD}:{_GCS_PORT}",
            "RAYFLOW_DATABASE_URL": self.database_url.replace(f":{self.postgres.port}/", f":{self.database.port}/"),
            "RAYFLOW_STORAGE_URL": self.storage_url,
            "RAYFLOW_FERNET_KEY": Fernet.generate_key().decode(),
            "RAYFLOW_ADMIN_PASSWORD": secrets.token_hex(8),
        }
        self.rest = Rest(free_port())
        self.start("head", "api", *NODES, "scheduler")
        self.programs["api"].wait_until(self.rest.is_healthy, "Rayflow to be healthy")
        self.rest.log_in(self.env["RAYFLOW_ADMIN_PASSWORD"])
        self.rest.wait_for_dag("full_house")

    @property
    def whole_env(self) -> dict[str, str]:
        return os.environ | self.env

    def start(self, *names: str) -> None:
        for name in names:
            log = self.folder / f"{name}.log"
            if name == "api":
                self.programs[name] = Program([RAYFLOW, "api-server", "--port", str(self.rest.port)], log, self.env)
            elif name == "scheduler":
                self.programs[name] = Program([RAYFLOW, "scheduler", _DAGS], log, self.env)
            else:
                self._start_node(name, log)

    def _start_node(self, name: str, log: Path) -> None:
        offers: dict[str, object] = {"node_ip_address": NODES.get(name, HEAD), "object_store_memory": 100 * 2**20}
        inside: list[str] = []
        if name == "head":
            offers |= {"num_cpus": 0, "gcs_server_port": _GCS_PORT}
            memory = {"RAY_memory_monitor_refresh_ms": "0"}  # Its memory is the other nodes' only here.
        else:
            offers |= {"num_cpus": 1, "head_address": f"{HEAD}:{_GCS_PORT}"}
            has = psutil.virtual_memory()
            memory = {
                "RAY_memory_usage_threshold": f"{min(0.9, 1 - (has.available - (HOG_GIB - 1) * 2**30) / has.total):.3f}"
            }
            own = self._scratch / f"rayflow-node-{os.getuid()}"  # A new disk for each node.
            script = f'mkdir -p {own} && mount -t tmpfs none {own} && exec "$@"'
            inside = ["nsenter", f"--net=/run/netns/{name}", "unshare", "--mount", "sh", "-c", script, "sh"]
        said = log.read_text().count("Ready at") if log.exists() else 0
        command = [*inside, sys.executable, "-m", "tests.support.nodes", str(self._scratch), json.dumps(offers)]
        program = self.programs[name] = Program(command, log, self._everywhere | memory, cwd=REPOSITORY)
        program.wait_until(lambda: program.output.count("Ready at") > said, f"node {name}", every=0.2)

    def crash_database(self) -> None:
        """PostgreSQL's immediate shutdown, which needs the same recovery as a loss of power."""
        with suppress(psycopg2.Error), closing(psycopg2.connect(self.database_url)) as connection:
            (cursor := connection.cursor()).execute("SELECT pg_backend_pid()")
            server = psutil.Process(cursor.fetchall()[0][0]).parent()
            assert server
            server.send_signal(signal.SIGQUIT)
        self.postgres.stop()

    def record_state(self) -> None:
        """For finding out why nothing runs. With py-spy on PATH, it has each process's stacks."""
        folder = self.folder / f"stall-{time.time():.0f}"
        shutil.copytree(self._scratch / "session_latest" / "logs", folder)
        with open(folder / "state", "w") as file:
            with suppress(httpx.TransportError):
                print(self.rest.api.get("/api/v2/monitor/shards").text, file=file, flush=True)
            for process in self.processes():
                with suppress(psutil.NoSuchProcess):
                    print(process.pid, process.status(), process.cmdline()[:3], file=file, flush=True)
                    if shutil.which("py-spy") and process.name().startswith("ray::"):
                        subprocess.run(["py-spy", "dump", "--pid", str(process.pid)], stdout=file, stderr=file)

    def link(self, node: str, *, up: bool) -> None:
        _run(f"ip link set to-{node} {'master switch' if up else 'nomaster'}")  # Packets vanish, with no error.

    def processes(self, role: str | None = None) -> list[psutil.Process]:
        return [process for program in list(self.programs.values()) for process in program.processes(role)]

    def _kill_all(self) -> None:
        for program in self.programs.values():
            program.kill()


def _wire_up() -> None:
    _run("mount -t tmpfs none /run", "ip link set lo up", "ip link add switch address 02:00:00:00:00:01 type bridge")
    _run(f"ip address add {HEAD}/24 dev switch", "ip link set switch up")
    for name, address in NODES.items():
        _run(f"ip netns add {name}", f"ip link add to-{name} type veth peer name wire netns {name}")
        _run(f"ip link set to-{name} master switch up")
        there = f"nsenter --net=/run/netns/{name} ip"
        _run(f"{there} link set lo up", f"{there} address add {address}/24 dev wire", f"{there} link set wire up")


def _run(*commands: str) -> None:
    for command in commands:
        subprocess.run(command.split(), check=True)

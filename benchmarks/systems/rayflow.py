"""Rayflow with its defaults, through `rayflow standalone` and the REST API."""

from collections.abc import Collection
from importlib.metadata import version

from benchmarks.systems.base import PROGRAMS
from benchmarks.systems.by_rest import RestSystem
from tests.support.cli import RAYFLOW
from tests.support.server import Server


class RayflowOnSqlite(RestSystem):
    title = "Rayflow, SQLite"
    flows = frozenset(path.stem for path in PROGRAMS.glob("dags/*.py")) - {"pass_file", "provider"}

    def install(self) -> None:
        self.versions |= {"Rayflow": version("rayflow"), "Ray": version("ray")}

    def launch(self, flows: Collection[str]) -> None:
        self.add_dags(flows)
        self.rest = server = self._cleanup.enter_context(Server(self.home, self.dags, self.env))
        self._programs.append(server.program)
        for flow in flows:
            server.unpause(flow)

    def run_from_nothing(self) -> None:
        self.env["RAYFLOW_HOME"] = str(self.home)
        command = self.spawn("run", [RAYFLOW, "run", *self.add_dags(["single"])])
        if command.process.wait(120):
            raise RuntimeError(command.output[-4000:])
        self.marks.take(["only"])


class RayflowOnPostgres(RayflowOnSqlite):
    title = "Rayflow, PostgreSQL"

    def prepare(self) -> None:
        super().prepare()
        self.env["RAYFLOW_DATABASE_URL"] = self.new_postgres_database()
        if cluster := self.cluster:
            storage = self._cleanup.enter_context(cluster.new_storage())
            self.env |= {"RAYFLOW_RAY_ADDRESS": cluster.ray_address, "RAYFLOW_STORAGE_URL": storage}

"""A Prefect server on PostgreSQL, and flows whose tasks run in a pool of processes."""

from collections.abc import Collection
from dataclasses import replace

from benchmarks import peers
from benchmarks.sizes import SLOW
from benchmarks.systems.by_driver import DriverSystem
from tests.support.processes import accepts, free_port

TUNING = {
    "PREFECT_LOGGING_LEVEL": "WARNING",
    "PREFECT_TASKS_DEFAULT_NO_CACHE": "true",
    "PREFECT_SERVER_UI_ENABLED": "false",
}
PRIVATE = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}


class Prefect(DriverSystem):
    title = "Prefect"
    flows = frozenset({"single", "chain", "fan_out", "mapped", "many_runs", "pass_array"})
    full_sizes = replace(SLOW, trigger_repeats=3, array_repeats=1)
    notes = {"single": "by a deployment", "pass_array": "not stored"}

    def install(self) -> None:
        self._python = peers.python_with("prefect", "prefect==3.10.0", "numpy")
        self.versions["Prefect"] = peers.version(self._python, "prefect")

    def launch(self, flows: Collection[str]) -> None:
        port, database = free_port(), self.new_postgres_database().removeprefix("postgresql")
        self.env |= TUNING | PRIVATE
        self.env |= {
            "HOME": str(self.folder),
            "PREFECT_HOME": str(self.folder / "home"),
            "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"postgresql+asyncpg{database}",
        }
        prefect = self._python.with_name("prefect")
        server = self.spawn("server", [prefect, "server", "start", "--host=127.0.0.1", f"--port={port}"])
        server.wait_until(lambda: accepts(port), "Prefect to listen", every=0.2)
        self.launch_driver(self._python, "prefect_driver.py")

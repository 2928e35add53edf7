"""Apache Airflow with LocalExecutor on PostgreSQL, tuned for latency."""

import json
import os
import secrets
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from benchmarks import peers
from benchmarks.sizes import SLOW
from benchmarks.systems.by_rest import RestSystem
from tests.support.processes import accepts, free_port
from tests.support.rest import Rest

TUNING = {
    "core.executor": "LocalExecutor",
    "core.parallelism": "16",
    "core.max_active_tasks_per_dag": "128",
    "scheduler.scheduler_idle_sleep_time": "0.05",
    "scheduler.max_tis_per_query": "0",
    "workers.min_heartbeat_interval": "1",
    "dag_processor.min_file_process_interval": "3600",
}


class Airflow(RestSystem):
    title = "Airflow"
    flows = frozenset({"single", "chain", "fan_out", "mapped", "many_runs", "pass_file"})
    full_sizes = replace(SLOW, fan_out=100, mapped=100, runs=8, trigger_repeats=8)

    def install(self, python: Path | None = None) -> None:
        packages = ("apache-airflow==3.4.1", "psycopg2-binary", "asyncpg", "numpy")
        self.python = python.absolute() if python else peers.python_with("airflow", *packages)
        self.versions["Airflow"] = peers.version(self.python, "apache-airflow")

    def prepare(self) -> None:
        super().prepare()
        self.rest = Rest(free_port())
        self._cleanup.callback(self.rest.api.close)
        self._password = secrets.token_hex(12)
        (self.folder / "passwords.json").write_text(json.dumps({"admin": self._password}))
        database = self.new_postgres_database().removeprefix("postgresql")
        settings = TUNING | {
            "core.dags_folder": str(self.dags),
            "core.load_examples": "False",
            "core.execution_api_server_url": f"{self.rest.url}/execution/",
            "core.simple_auth_manager_passwords_file": str(self.folder / "passwords.json"),
            "api.base_url": self.rest.url,
            "api_auth.jwt_secret": secrets.token_hex(32),
            "database.sql_alchemy_conn": f"postgresql+psycopg2{database}",
            "database.sql_alchemy_conn_async": f"postgresql+asyncpg{database}",
        }
        self.env |= {f"AIRFLOW__{key.replace('.', '__').upper()}": value for key, value in settings.items()}
        self.env |= {"AIRFLOW_HOME": str(self.home), "PATH": f"{self.python.parent}:{os.environ['PATH']}"}

    def launch(self, flows: Collection[str]) -> None:
        self.add_dags(flows)
        airflow = str(self.python.with_name("airflow"))
        migration = self.spawn("migrate", [airflow, "db", "migrate"])
        if migration.process.wait():
            raise RuntimeError(migration.output[-4000:])
        # What `airflow standalone` starts, less the two log servers, which listen on every interface.
        api = self.spawn("api", [airflow, "api-server", "--host=127.0.0.1", f"--port={self.rest.port}"])
        self.spawn("scheduler", [airflow, "scheduler", "--skip-serve-logs"])
        self.spawn("triggerer", [airflow, "triggerer", "--skip-serve-logs"])
        self.spawn("dag-processor", [airflow, "dag-processor"])
        api.wait_until(lambda: accepts(self.rest.port) and self._is_healthy(), "Airflow to be healthy", every=0.2)
        self.rest.log_in(self._password)
        for flow in flows:
            self.rest.unpause(flow)

    def _is_healthy(self) -> bool:
        parts = self.rest.api.get("/api/v2/monitor/health").json()
        return all(parts[name]["status"] == "healthy" for name in ("scheduler", "triggerer", "dag_processor"))

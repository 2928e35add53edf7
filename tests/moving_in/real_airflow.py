"""A move from a real Airflow 3. It is not collected unless it is named:

REAL_AIRFLOW=/path/to/venv/bin/airflow scripts/test tests/moving_in/real_airflow.py
"""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support.cli import invoke
from tests.support.processes import Program, free_port
from tests.support.rest import Rest, checked
from tests.support.server import Server
from tests.support.wait import until

START = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(10)
DAGS = """
import datetime
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, task

start = {start!r}
with DAG("daily", schedule="@daily", catchup=True, start_date=start, end_date=start + datetime.timedelta({days}),
         default_args=dict(depends_on_past=True)):
    @task
    def part(n):
        return n
    part.expand(n=[1, 2]) >> EmptyOperator(task_id="load")

with DAG("resting"):
    EmptyOperator(task_id="only")
"""


def airflow_env(folder, rest):
    (folder / "dags").mkdir(parents=True)
    (folder / "dags/flows.py").write_text(DAGS.format(start=START, days=1))
    (folder / "passwords.json").write_text(json.dumps({"admin": "airflow-password"}))
    settings = {
        "core__load_examples": "False",
        "core__parallelism": "2",
        "core__execution_api_server_url": f"{rest.url}/execution/",
        "core__simple_auth_manager_passwords_file": str(folder / "passwords.json"),
        "api__base_url": rest.url,
        "api__maximum_page_limit": "2",  # So that every list has pages.
        "api_auth__jwt_secret": secrets.token_hex(32),
        "scheduler__scheduler_health_check_threshold": "10",
    }
    path = f"{Path(os.environ['REAL_AIRFLOW']).parent}:{os.environ['PATH']}"
    env = {f"AIRFLOW__{name.upper()}": value for name, value in settings.items()}
    return env | {"AIRFLOW_HOME": str(folder), "PATH": path}


@pytest.mark.timeout(600)
def test_rayflow_goes_on_where_airflow_stopped(tmp_path):
    theirs = Rest(free_port())
    env = airflow_env(tmp_path / "airflow", theirs)

    def run_airflow(*words):
        subprocess.run(["airflow", *words], env=os.environ | env, check=True, cwd=tmp_path)

    with ExitStack() as stack:

        def start(*words):
            program = Program(["airflow", *words], tmp_path / f"{words[0]}.log", env, cwd=tmp_path)
            stack.callback(program.kill)
            return program

        run_airflow("db", "migrate")
        run_airflow("dags", "reserialize")
        start("api-server", "--host=127.0.0.1", f"--port={theirs.port}").wait_until(theirs.is_healthy, "API", every=0.5)
        scheduler = start("scheduler", "--skip-serve-logs")
        theirs.log_in("airflow-password")
        theirs.unpause("daily")
        for key, value in {"region": "eu", "api_key": "s3cret", "python": "3.10", "rules": '{"a": "é"}'}.items():
            checked(theirs.api.post("/api/v2/variables", json={"key": key, "value": value}))
        for name, more in {"open": {}, "locked": {"password": "pw-of-db"}}.items():
            body = {"connection_id": name, "conn_type": "http", "host": "db.test"}
            checked(theirs.api.post("/api/v2/connections", json=body | more))
        checked(theirs.api.post("/api/v2/pools", json={"name": "warehouse", "slots": 3}))
        theirs.start_run("resting")
        until(lambda: [run["state"] for run in theirs.runs("daily")] == ["success"] * 2, 200, every=1)
        old = [run["dag_run_id"] for run in theirs.runs("daily")]

        ours = stack.enter_context(Server(tmp_path / "home", tmp_path / "dags"))
        ours.add_dag("flows", DAGS.format(start=START, days=3))
        ours.wait_for_dag("daily"), ours.wait_for_dag("resting")

        def move(*words, code=0):
            command = ["import-airflow", theirs.url, "--user", "admin", *words]
            result = invoke(*command, env=ours.env | {"AIRFLOW_PASSWORD": "airflow-password"}, code=code)
            print(result.output)
            return result.stdout

        move("--dry-run", "--since", "2999-01-01")
        report = json.loads(move("--cut-over", "--json", code=1))
        assert "scheduler is alive" in report["obstacles"][0]
        assert (report["variables"]["added"], report["variables"]["missing"]) == (
            ["region", "rules"],
            ["api_key", "python"],
        )
        assert (report["connections"]["added"], report["connections"]["missing"]) == (["open"], ["locked"])
        assert report["pools"]["added"] == ["warehouse"]
        assert [(dag["added"], len(dag["unfinished"])) for dag in report["dags"]] == [(2, 0), (0, 1)]

        scheduler.kill()
        failed = {"new_state": "failed"}
        checked(theirs.api.patch(f"/api/v2/dags/daily/dagRuns/{old[1]}/taskInstances/load", json=failed))
        for kind in ("variables", "connections"):
            run_airflow(kind, "export", f"{kind}.json")
            invoke(kind, "import", tmp_path / f"{kind}.json", env=ours.env)
        health = "/api/v2/monitor/health"
        until(lambda: theirs.api.get(health).json()["scheduler"]["status"] == "unhealthy", every=1)
        move("--cut-over", "--fail-unfinished")

        def brief(side, run_id):
            fields = ("task_id", "map_index", "state", "try_number", "start_date")
            return [[one[name] for name in fields] for one in side.instances("daily", run_id)]

        assert [brief(ours, each) for each in old] == [brief(theirs, each) for each in old]
        assert ours.wait_for_dag("resting")["is_paused"]
        until(lambda: len(ours.runs("daily")) == 4)
        new = sorted({run["dag_run_id"] for run in ours.runs("daily")} - set(old))
        until(lambda: [one[2] for one in brief(ours, new[0])] == [None, "success", "success"])
        mended = {"new_state": "success"}
        checked(ours.api.patch(f"/api/v2/dags/daily/dagRuns/{old[1]}/taskInstances/load", json=mended))
        assert [ours.wait("daily", each)["state"] for each in new] == ["success"] * 2

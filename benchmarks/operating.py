"""How fast the REST API lists a large installation, and how fast a backfill runs: `python -m benchmarks.operating`."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import click

from benchmarks.seeding import BUSY_DAG, seed
from rayflow_storage import schema
from rayflow_storage.database import Database
from tests.support.environment import isolate
from tests.support.postgres import Postgres
from tests.support.processes import unwind_on_sigterm
from tests.support.rest import checked
from tests.support.server import Server
from tests.support.wait import until
from tests.support.web import serve_web

_LISTS = f"""
    dags dags?order_by=-dag_display_name dags?dag_id_pattern=g_1999 dags?tags=tag_7 dags?last_dag_run_state=failed
    dagTags dagStats dags/~/dagVersions
    dags/~/dagRuns dags/~/dagRuns?order_by=-run_after dags/~/dagRuns?order_by=-end_date dags/~/dagRuns?state=failed
    dags/{BUSY_DAG}/dagRuns?order_by=-logical_date dags/{BUSY_DAG}/dagRuns/run_0/taskInstances
    dags/{BUSY_DAG}/dagRuns/~/taskInstances dags/~/dagRuns/~/taskInstances
    dags/~/dagRuns/~/taskInstances?state=running dags/~/dagRuns/~/taskInstances?state=failed
    dags/~/dagRuns/~/taskInstances?order_by=-start_date
    assets assets/events?order_by=-timestamp eventLogs?order_by=-when
""".split()

_DAGS = """
import time
from datetime import datetime
from airflow.sdk import DAG, task

with DAG("three", schedule="@hourly", start_date=datetime(2200, 1, 1), is_paused_upon_creation=False):
    task(lambda: 1, task_id="a")() >> task(lambda: 1, task_id="b")() >> task(lambda: 1, task_id="c")()

with DAG("clock"):
    task(lambda: time.time(), task_id="now")()
"""


@click.command()
@click.option("--database", type=click.Choice(["sqlite", "postgresql"]), default="sqlite")
@click.option("--part", "parts", type=click.Choice(["lists", "running"]), multiple=True, help="Default: both.")
@click.option("--dags", default=200_000)
@click.option("--instances", default=1_000_000)
def main(database: str, parts: tuple[str, ...], dags: int, instances: int) -> None:
    """Print Markdown tables. Databases go under TMPDIR, which must be on a real disk. Keep the machine quiet."""
    unwind_on_sigterm()
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        isolate(root)
        postgres = stack.enter_context(Postgres()) if database == "postgresql" else None
        for part in parts or ("lists", "running"):
            url = postgres.new_database() if postgres else f"sqlite:///{root / part}.db"
            for line in _lists(root, url, dags, instances) if part == "lists" else _running(root, url):
                click.echo(line)


def _lists(root: Path, url: str, dags: int, instances: int) -> Iterator[str]:
    with closing(Database(url)) as database:
        schema.prepare(database)
        seed(database, dags, instances)
    with serve_web(root / "web", url) as web:
        checked(web.api.post("/api/v2/users", json={"username": "outsider"}))
        token = checked(web.api.post("/api/v2/users/outsider/tokens", json={"name": "bench"}))["access_token"]

        def median(path: str, headers: dict[str, str]) -> str:
            answers = [web.api.get(f"/api/v2/{path}", headers=headers).raise_for_status() for _ in range(3)]
            return f"{statistics.median(each.elapsed.total_seconds() for each in answers) * 1000:.0f}"

        yield "| List | Admin, ms | Outside a private team, ms |\n|---|---|---|"
        for path in _LISTS:
            yield f"| {path} | {median(path, {})} | {median(path, {'Authorization': f'Bearer {token}'})} |"


def _running(root: Path, url: str) -> Iterator[str]:
    with Server(root / "home", root / "dags", {"RAYFLOW_DATABASE_URL": url}) as server:
        server.add_dag("all", _DAGS)
        server.wait("clock", server.trigger("clock"))
        delays = []
        for _ in range(30):
            start, run_id = time.time(), server.start_run("clock")
            time.sleep(0.05)  # To ask now would compete with what is being timed.
            server.wait("clock", run_id)
            delays.append(server.xcom("clock", run_id, "now") - start)
        yield f"\nFrom a trigger to its first task: {statistics.median(delays) * 1000:.1f} ms"

        span = {"dag_id": "three", "from_date": "2024-01-01T00:00:00Z", "to_date": "2024-02-11T15:00:00Z"}
        start = time.monotonic()
        path = f"/api/v2/backfills/{checked(server.api.post('/api/v2/backfills', json=span))['id']}"
        until(lambda: checked(server.api.get(path))["completed_at"], 600, every=0.2)
        seconds, states = time.monotonic() - start, checked(server.api.get(path))["runs"]
        if states["success"] != 1000:
            raise RuntimeError(f"The backfill's runs ended as {states}")
        yield f"A backfill of 1,000 runs of three tasks: {seconds:.1f} s"


if __name__ == "__main__":
    main()

"""How fast the REST API lists a large installation, and how fast a backfill runs: `python -m benchmarks.operating`."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click

from benchmarks.parts import database_option, milliseconds, print_parts, seeded_web
from benchmarks.seeding import BUSY_DAG
from tests.support.rest import checked
from tests.support.server import Server
from tests.support.wait import until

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
@database_option
@click.option("--part", "parts", type=click.Choice(["lists", "running"]), multiple=True, help="Default: both.")
@click.option("--dags", default=200_000)
@click.option("--instances", default=1_000_000)
def main(database: str, parts: tuple[str, ...], dags: int, instances: int) -> None:
    """Print Markdown tables. Databases go under TMPDIR, which must be on a real disk. Keep the machine quiet."""
    print_parts(database, {"lists": partial(_lists, dags=dags, instances=instances), "running": _running}, parts)


def _lists(root: Path, url: str, dags: int, instances: int) -> Iterator[str]:
    with seeded_web(root, url, dags, instances) as (web, outsider):
        yield "| List | Admin, ms | Outside a private team, ms |\n|---|---|---|"
        for path in _LISTS:
            admin, outside = (milliseconds(web, f"/api/v2/{path}", 3, headers) for headers in (None, outsider))
            yield f"| {path} | {statistics.median(admin):.0f} | {statistics.median(outside):.0f} |"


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

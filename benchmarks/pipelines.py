"""How fast pipelines are created over HTTP, on PostgreSQL: `python -m benchmarks.pipelines`."""

import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click

from tests.support.environment import isolate
from tests.support.postgres import Postgres
from tests.support.processes import unwind_on_sigterm
from tests.support.rest import checked
from tests.support.server import Server

_OPERATORS = "airflow.providers.standard.operators"
_AT_ONCE = 500


@click.command()
@click.option("--count", default=100_000, help="How many are created in bulk.")
@click.option("--singly", default=500, help="How many more are then created one by one.")
@click.option("--clients", default=3, help="Requests at a time.")
def main(count: int, singly: int, clients: int) -> None:
    """Each pipeline differs, has three tasks and is on a schedule. TMPDIR must be on a real disk."""
    unwind_on_sigterm()
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        isolate(root := Path(folder))
        with Server(root / "home", root / "dags", {"RAYFLOW_DATABASE_URL": postgres.new_database()}) as server:

            def put_all(numbers: range) -> None:
                checked(server.api.put("/api/v2/pipelines", json={f"p{each}": _pipeline(each) for each in numbers}))

            def put(number: int) -> None:
                checked(server.api.put(f"/api/v2/pipelines/p{number}", json=_pipeline(number)))

            batches = [range(count)[start : start + _AT_ONCE] for start in range(0, count, _AT_ONCE)]
            _time(f"In bulk, {_AT_ONCE} to a request", count, put_all, batches, clients)
            _time("One by one", singly, put, range(count, count + singly), clients)
            stored = checked(server.api.get("/api/v2/dags", params={"limit": 1}))["total_entries"]
            start, dag_id = time.monotonic(), f"p{count - 1}"
            run = server.wait(dag_id, run_id := server.start_run(dag_id))
            outcome = stored, run["state"], server.xcom(dag_id, run_id, "extract")
            if outcome != (count + singly, "success", f"{dag_id} {count - 1}"):
                raise RuntimeError(f"The number stored, the run's state and its value are {outcome}.")
            click.echo(f"One of them, from its trigger to its success: {time.monotonic() - start:.2f} s")


def _time(what: str, count: int, send: Callable[[Any], None], requests: Sequence[Any], clients: int) -> None:
    start = time.monotonic()
    with ThreadPoolExecutor(clients) as senders:
        list(senders.map(send, requests))
    seconds = time.monotonic() - start
    click.echo(f"{what}: {count:,} in {seconds:.1f} s, or {count / seconds:,.0f} a second")


def _pipeline(number: int) -> dict[str, Any]:
    bash = f"{_OPERATORS}.bash.BashOperator"
    return {
        "schedule": f"{number % 60} {number % 24} * * *",
        "start_date": "2200-01-01",  # So that no scheduled run competes.
        "is_paused_upon_creation": False,
        "tags": [f"tag_{number % 100}"],
        "default_args": {"owner": f"owner_{number % 1000}", "retries": 1},
        "tasks": {
            "extract": {"operator": bash, "bash_command": f"echo {{{{ dag.dag_id }}}} {number}"},
            "load": {"operator": bash, "bash_command": "echo loaded", "dependencies": ["extract"]},
            "done": {"operator": f"{_OPERATORS}.empty.EmptyOperator", "dependencies": ["load"]},
        },
    }


if __name__ == "__main__":
    main()

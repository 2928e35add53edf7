"""From `rayflow site promote` to the first task at the new site: `python -m benchmarks.promotion`."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import click

from tests.support.cli import rayflow
from tests.support.environment import isolate
from tests.support.postgres import Postgres
from tests.support.processes import unwind_on_sigterm
from tests.support.server import Server
from tests.support.sites import Standby, two_places
from tests.support.wait import until

_CRITICAL = """
import os, time
from datetime import datetime, timedelta
from pathlib import Path
from airflow.sdk import DAG, task

def mark():
    with open(Path(os.environ["PLACE"], "marks"), "a") as file:
        print(time.time(), file=file)

with DAG("pulse", schedule=timedelta(seconds=1), start_date=datetime(2024, 1, 1), tags=["critical"]):
    task(mark)()
"""

_OTHERS = """
from datetime import datetime
from airflow.sdk import DAG, task

for number in range({first}, {end}):
    with DAG(f"other_{{number}}", schedule="@daily", start_date=datetime(2200, 1, 1), is_paused_upon_creation=False):
        task(lambda: 1, task_id="one")()
"""
_PER_FILE = 500


@click.command()
@click.option("--case", "cases", type=click.Choice(["lost", "planned"]), multiple=True, help="Default: both.")
@click.option("--dags", default=1000, help="Beside the critical one, which runs every second.")
def main(cases: tuple[str, ...], dags: int) -> None:
    """Print a Markdown table. Both sites run on this machine, which must be quiet."""
    unwind_on_sigterm()
    click.echo("| The other site | The command returns, s | First task, s |\n|---|---|---|")
    for case in cases or ("lost", "planned"):
        returned, first_task = _measure(case == "lost", dags)
        click.echo(f"| {'Is lost' if case == 'lost' else 'Hands over'} | {returned:.1f} | {first_task:.1f} |")


def _measure(is_lost: bool, dags: int) -> tuple[float, float]:
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        isolate(root)
        east, west = stack.enter_context(two_places(root, stack.enter_context(Postgres())))
        old = stack.enter_context(Server(east.home, root / "dags", east.env))
        stack.enter_context(Standby(west.home, root / "dags", west.env))
        for first in range(0, dags, _PER_FILE):
            old.add_dag(f"others_{first}", _OTHERS.format(first=first, end=min(dags, first + _PER_FILE)))
        old.add_dag("pulse", _CRITICAL)
        until(lambda: old.api.get("/api/v2/dags?limit=1").json()["total_entries"] > dags, 1800, every=0.5)
        old.unpause("pulse")
        until((east.home / "marks").exists)
        if is_lost:
            old.kill()
            east.postgres.stop()

        start, marks = time.time(), west.home / "marks"
        rayflow("site", "promote" if is_lost else "switch-over", env=west.env).check_returncode()
        returned = time.time() - start
        lines = until(lambda: marks.exists() and marks.read_text(), 300)
        return returned, float(str(lines).split()[0]) - start


if __name__ == "__main__":
    main()

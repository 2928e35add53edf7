"""Whether anything grows faster than its job: `python -m benchmarks.breadth`."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import click

import rayflow
from benchmarks.breadth.growth import Column, markdown
from benchmarks.breadth.shapes import SHAPES
from benchmarks.breadth.steps import Steps
from benchmarks.parts import print_parts
from tests.support.rest import checked
from tests.support.server import Server


@click.command()
@click.option("--database", type=click.Choice(["sqlite", "postgresql"]), default="postgresql")
@click.option("--shape", "shapes", type=click.Choice(list(SHAPES)), multiple=True, help="Default: all.")
@click.option("--quick", is_flag=True, help="Tiny sizes, to see that it works.")
def main(database: str, shapes: tuple[str, ...], quick: bool) -> None:
    """Print a Markdown table. TMPDIR must be on a real disk. Keep the machine quiet."""
    print_parts(database, {"breadth": partial(_measure, names=shapes or list(SHAPES), quick=quick)}, ())


def _measure(root: Path, url: str, names: Sequence[str], quick: bool) -> Iterator[str]:
    with Server(root / "home", root / "dags", {"RAYFLOW_DATABASE_URL": url}) as server:
        own = {"connection_id": "own", "conn_type": "http", "host": "127.0.0.1", "port": server.port}
        checked(server.api.post("/api/v2/connections", json=own))
        checked(server.api.post("/api/v2/variables", json={"key": "region", "value": "north"}))
        client = rayflow.connect(server.url, username="admin", password=server.env["RAYFLOW_ADMIN_PASSWORD"])
        columns = []
        with client:
            for name in names:
                shape = SHAPES[name]
                sizes = (shape.sizes[0], shape.sizes[0] + 1) if quick else shape.sizes
                *_, usual, large = (_time(Steps(server, client, shape, name, size)) for size in sizes)
                jobs = shape.job(sizes[-2]), shape.job(sizes[-1])
                columns.append(
                    Column(shape.title, shape.unit, jobs, {step: (usual[step], large[step]) for step in usual})
                )
                click.echo(f"{shape.title}: {sum(large.values()):.1f} s at the larger size", err=True)
    yield markdown(columns)


def _time(steps: Steps) -> dict[str, float]:
    seconds = {}
    for label, take in steps:
        start = time.perf_counter()
        take()
        seconds[label] = time.perf_counter() - start
    return seconds


if __name__ == "__main__":
    main()

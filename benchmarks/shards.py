"""What each task costs each part with 1, 2, 4 and 8 shards, and what that predicts: `python -m benchmarks.shards`."""

import itertools
import json
import math
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import click

from benchmarks import usage
from benchmarks.postgres import KeptPostgres
from benchmarks.report import RESULTS, describe, describe_hardware
from benchmarks.sizes import FULL
from benchmarks.systems.base import TIMEOUT
from benchmarks.systems.rayflow import RayflowOnPostgres
from benchmarks.tables import number, table
from rayflow.rules.partitions import shard_of
from tests.support.environment import isolate
from tests.support.processes import unwind_on_sigterm
from tests.support.rest import checked
from tests.support.wait import until

_STEPS = 10
_DAGS = """\
from datetime import datetime, timedelta

import bodies
from airflow.sdk import DAG, chain, task

START = datetime(2020, 1, 1)


@task
def step(ti=None, logical_date=None):
    bodies.mark(f"{{ti.dag_id}}/{{logical_date.toordinal() - START.toordinal()}}/{{ti.task_id}}")


for dag_id in {dag_ids!r}:
    end = START + timedelta(days={runs} - 1)
    with DAG(dag_id, schedule="@daily", start_date=START, end_date=end, catchup=True, tags=["{tag}"]):
        chain(*[step.override(task_id=f"step_{{n}}")() for n in range({steps})])
"""


@dataclass(frozen=True, slots=True)
class Load:
    """DAGs that are behind their schedule. One call unpauses them, so making the load costs next to nothing."""

    tag: str
    dag_ids: list[str]
    runs: int  # Of each.

    @classmethod
    def even(cls, tag: str, shards: int, tasks: int) -> "Load":
        """With as many DAGs in each of these shards, and so in each of any number that divides it."""
        names = (f"{tag}_{n}" for n in itertools.count())
        dag_ids = [next(name for name in names if shard_of(name, shards) == shard) for shard in range(shards)]
        return cls(tag, dag_ids, math.ceil(tasks / _STEPS / shards))

    def names(self) -> list[str]:
        return [f"{dag}/{run}/step_{n}" for dag in self.dag_ids for run in range(self.runs) for n in range(_STEPS)]


@dataclass(frozen=True, slots=True)
class Result:
    shards: int
    rate: float
    cpu: dict[str, float]  # Seconds for each task, by part.
    commit_seconds: float  # For each task.
    tasks_in_a_commit: float

    @property
    def shard_limits(self) -> tuple[float, float]:
        """Tasks a second that would fill one shard: counting its waits for commits, and by its CPU alone."""
        return 1 / (self.cpu["Shards"] + self.commit_seconds), 1 / self.cpu["Shards"]


class Sharded(RayflowOnPostgres):
    flows = frozenset()

    def __init__(self, shards: int, postgres: KeptPostgres, loads: Sequence[Load]) -> None:
        super().__init__(FULL)
        self._shards, self._postgres, self._loads = shards, postgres, loads

    def new_postgres_database(self) -> str:
        self.versions["PostgreSQL"] = self._postgres.version()
        return self._postgres.new_database()

    def launch(self, flows: Collection[str]) -> None:
        self.env["RAYFLOW_SHARDS"] = str(self._shards)
        for load in self._loads:
            (self.dags / f"{load.tag}.py").write_text(_DAGS.format(**asdict(load), steps=_STEPS))
        super().launch(flows)

    def measure(self, load: Load) -> Result:
        names = load.names()
        self.rest.wait_for_dag(load.dag_ids[0])
        before, commits, start = usage.cpu_by_part(self._parts()), self._commits(), time.time()
        checked(self.rest.api.patch("/api/v2/dags", params={"tags": load.tag, "limit": 1}, json={"is_paused": False}))
        until(lambda: self.marks.count() >= len(names), TIMEOUT, f"{len(names):,} tasks", every=0.1)
        cpu = {part: seconds / len(names) for part, seconds in usage.cpu_since(before, self._parts()).items()}
        count, seconds = (now - then for now, then in zip(self._commits(), commits, strict=True))
        until(lambda: self.have_all_succeeded("~"), TIMEOUT, "the runs to end")
        end = max(mark.end for mark in self.marks.take(names).values())
        return Result(self._shards, len(names) / (end - start), cpu, seconds / len(names), len(names) / count)

    def _parts(self) -> usage.Parts:
        return usage.by_part(self.processes(), self._postgres.processes())

    def _commits(self) -> tuple[float, float]:
        shards = checked(self.rest.api.get("/api/v2/monitor/shards"))["shards"]
        return sum(shard["commits"] for shard in shards), sum(shard["commit_seconds"] for shard in shards)


@click.command()
@click.option("--shards", "counts", type=click.Choice([1, 2, 4, 8, 16, 32, 64]), multiple=True, default=(1, 2, 4, 8))
@click.option("--tasks", type=click.IntRange(min=100), default=12_000, show_default=True, help="For each count.")
@click.option("--cluster-shards", type=click.IntRange(1, 256), default=64, show_default=True, help="To predict for.")
@click.option("--database-cores", type=click.IntRange(min=1), default=32, show_default=True, help="To predict for.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default=RESULTS, help="For the results.")
def main(counts: tuple[int, ...], tasks: int, cluster_shards: int, database_cores: int, out: Path) -> None:
    """Run the same chains of ten tasks with each number of shards. Print Markdown, and save shards.md and .json."""
    unwind_on_sigterm()
    out.mkdir(parents=True, exist_ok=True)
    warm_up, load = (Load.even(tag, max(8, *counts), size) for tag, size in (("warm", tasks // 4), ("load", tasks)))
    results = []
    with tempfile.TemporaryDirectory() as folder:
        isolate(Path(folder, "home"))
        Path(folder).chmod(0o711)  # PostgreSQL may run as another user.
        with KeptPostgres(Path(folder, "postgres")) as postgres:
            for count in sorted(set(counts)):
                system = Sharded(count, postgres, [warm_up, load])
                system.install()
                try:
                    system.start()
                    system.measure(warm_up)
                    system.settle()
                    results.append(system.measure(load))
                finally:
                    system.stop()
                click.echo(f"Shards: {count}. {results[-1].rate:,.0f} tasks/s", err=True)
    set_up = f"{len(load.names()):,} tasks in runs of {_STEPS}. {describe(describe_hardware(), system.versions)}"
    text = "\n\n".join([_measured(results), set_up, predicted(results[-1], cluster_shards, database_cores)])
    click.echo(text)
    (out / "shards.md").write_text(text + "\n")
    everything = {"set_up": set_up, "results": [asdict(result) for result in results]}
    (out / "shards.json").write_text(json.dumps(everything, indent=1))


def _measured(results: Sequence[Result]) -> str:
    def row(label: str, value: Callable[[Result], float]) -> list[str]:
        return [label, *(number(value(result)) for result in results)]

    def cost(part: str) -> list[str]:
        return row(f"{part}: CPU for each task, ms", lambda result: 1000 * result.cpu.get(part, 0))

    rows = [
        row("Total, tasks/s", lambda result: result.rate),
        row("Each shard, tasks/s", lambda result: result.rate / result.shards),
        row("Cores in use", lambda result: result.rate * sum(result.cpu.values())),
        *map(cost, results[0].cpu),
        row("A shard's wait for commits, for each task, ms", lambda result: 1000 * result.commit_seconds),
        row("Tasks for each commit", lambda result: result.tasks_in_a_commit),
        row("One shard's capacity by its CPU and waits, tasks/s (derived)", lambda result: result.shard_limits[0]),
        row("One shard's capacity by its CPU alone, tasks/s (derived)", lambda result: result.shard_limits[1]),
    ]
    return table(["Shards", *(str(result.shards) for result in results)], rows)


def predicted(result: Result, shards: int, database_cores: int) -> str:
    """Each part is full when it has no time left. The first to fill sets the ceiling."""
    cores = {"The dispatcher, on one core": 1, f"PostgreSQL, on {database_cores} cores": database_cores}
    costs = result.cpu["Dispatcher"], result.cpu[usage.DATABASE]
    limits = {f"{shards} shards, with a core each": shards * result.shard_limits[0]}
    limits |= {part: count / cost for (part, count), cost in zip(cores.items(), costs, strict=True) if cost > 0}
    first, ceiling = min(limits.items(), key=lambda pair: pair[1])
    rows = [[part, _roughly(limit)] for part, limit in limits.items()]
    return (
        f"{table(['Prediction, not measured', 'Full at, tasks/s'], rows)}\n\n"
        f"Predicted ceiling: about {_roughly(ceiling)} tasks a second ({first}), with "
        f"{_roughly(ceiling * result.cpu[usage.WORKERS])} cores of workers for empty tasks. It takes the costs with "
        f"{result.shards} shards to stay as they are, and leaves out the network, PostgreSQL's locks and log, and "
        "what many nodes and workers add to the dispatcher."
    )


def _roughly(value: float) -> str:
    return number(float(f"{value:.2g}"))


if __name__ == "__main__":
    main()

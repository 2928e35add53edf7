"""What machine learning needs: large values in memory, models that stay loaded, cached results and submitting."""

import itertools
import statistics
import time
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import rayflow
from benchmarks.measuring import Figure, hand_over, warmed
from benchmarks.systems.base import System
from benchmarks.systems.rayflow import RayflowOnSqlite
from tests.support.server import Server

_STEPS = 4  # As in programs/dags/inference.py.


def scratch(system: System) -> Iterator[Figure]:
    size = system.sizes.scratch_megabytes
    seconds = warmed(system, lambda: hand_over(system, "pass_scratch", size), system.sizes.repeats)
    yield Figure(f"{size:,} MB array to the next task, not durable, s", seconds)


def warm(system: System) -> Iterator[Figure]:
    size = system.sizes.model_megabytes
    names = {kind: [f"{kind}_{step}" for step in range(_STEPS)] for kind in ("warm", "cold", "empty")}
    _, marks = system.run("inference", size, list(itertools.chain(*names.values())))
    lags = {
        kind: [1000 * (marks[after].start - marks[before].end) for before, after in pairwise(chain)]
        for kind, chain in names.items()
    }
    yield Figure("Until a warm task has its model, ms", lags["warm"])
    yield Figure("Until a cold task has its model, ms", lags["cold"], note=f"{size} MB")
    yield Figure("Until a new process begins its task, ms", lags["empty"])
    ratio = statistics.median(lags["cold"]) / statistics.median(lags["warm"])
    yield Figure("Warm against cold, times as fast", [ratio], more_is_better=True)


def cache(system: System) -> Iterator[Figure]:
    system.run("cached", 1, ["producer", "computed", "consumer"])
    hits = warmed(system, lambda: 1000 * hand_over(system, "cached", 1), system.sizes.latency_repeats)
    yield Figure("A cache hit, from the task before to the task after, ms", hits)


def submit(system: System) -> Iterator[Figure]:
    assert isinstance(system, RayflowOnSqlite) and isinstance(system.rest, Server)
    password = system.rest.env["RAYFLOW_ADMIN_PASSWORD"]
    client = rayflow.connect(f"http://127.0.0.1:{system.rest.port}", username="admin", password=password)

    def delay(numbers: Iterator[int]) -> float:
        name, path = f"only_{next(numbers)}", str(system.marks.path)

        def only() -> None:
            started = time.time()
            with open(path, "a") as marks:
                print(name, started, started, file=marks)

        with rayflow.DAG(f"submitted_{name}") as dag:
            rayflow.task(only)()
        asked_at = time.time()
        run = client.submit(dag)
        system.watch(dag.dag_id, run.run_id, 1)
        system.rest.wait(dag.dag_id, run.run_id)
        return 1000 * (system.marks.take([name])[name].start - asked_at)

    delays = warmed(system, partial(delay, itertools.count()), system.sizes.latency_repeats)
    yield Figure("Submit to first task, ms", delays)

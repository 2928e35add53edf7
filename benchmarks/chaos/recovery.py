"""How long scheduling stops after a fault, and whether a long task notices."""

import json
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import psutil

from benchmarks.chaos.checker import read_ledger
from benchmarks.chaos.rig import NUMBERS, Rig
from benchmarks.chaos.storm import backend_of
from rayflow.errors import Unavailable
from rayflow.protocol.requests import TriggerRun
from rayflow.rules.partitions import shard_of
from tests.support.wait import until

_LIMITS = {"shard killed": 2, "shard frozen": 10, "database back": 5}
_REST = 3  # Seconds between two faults.


def recovery(rig: Rig, repeats: int) -> dict[str, Any]:
    """From the fault, or the database's return, until a new task has started on each shard. Every shard is hit."""
    long_run = rig.rest.start_run("long")
    until(lambda: (rig.ledger / "ledger").exists() and any(one["task"] == "endure" for one in read_ledger(rig.ledger)))
    probes = {shard_of(dag_id, 2): dag_id for dag_id in (f"mapped{number}" for number in NUMBERS)}
    assert len(probes) == 2

    def one_shard(act: Callable[[psutil.Process], None]) -> None:
        act(min(rig.processes("Shard"), key=psutil.Process.create_time))

    def restart_database() -> None:
        rig.crash_database()
        time.sleep(2)
        rig.postgres.start()

    faults: dict[str, Callable[[], None]] = {
        "no fault": lambda: None,  # It also starts the workers.
        "shard killed": lambda: one_shard(psutil.Process.kill),
        "shard frozen": lambda: one_shard(psutil.Process.suspend),
        "database back": restart_database,
    }
    seconds = {
        name: [_time_to_resume(rig, fault, list(probes.values())) for _ in range(repeats)]
        for name, fault in faults.items()
    }
    (rig.ledger / "enough").touch()
    state = rig.rest.wait("long", long_run)["state"]
    events = [one["event"] for one in read_ledger(rig.ledger) if one["task"] == "endure"]
    broken = (
        [] if (state, events) == ("success", ["start", "end"]) else [("a long task runs once", f"{state}, {events}")]
    )
    broken += [("scheduling resumes in time", name) for name, limit in _LIMITS.items() if max(seconds[name]) > limit]
    summary = {name: {"median": statistics.median(all_), "worst": max(all_)} for name, all_ in seconds.items()}
    return {"seconds": summary, "violations": broken}


def _time_to_resume(rig: Rig, fault: Callable[[], None], dag_ids: list[str]) -> float:
    time.sleep(_REST)
    with closing(backend_of(rig)) as backend:
        fault()
        began, run_id = time.time(), f"probe-{time.time_ns()}"
        backend.database.close()

        def trigger(dag_id: str) -> bool:
            try:
                request = TriggerRun(dag_id=dag_id, run_id=run_id, conf=json.dumps({"width": 1}).encode())
                return bool(backend.hasty_gateway.send(dag_id, request))
            except Unavailable:
                return False

        for dag_id in dag_ids:
            until(lambda: trigger(dag_id), every=0.02)  # noqa: B023
        print(f"Both shards took a trigger after {time.time() - began:.2f} s", flush=True)
    for dag_id in dag_ids:
        rig.rest.wait(dag_id, run_id, every=0.5)
    return float(
        max(
            one["at"]
            for one in read_ledger(rig.ledger)
            if (one["run"], one["task"], one["event"]) == (run_id, "split", "start")
        )
        - began
    )

"""The same load with no faults, for a long time, and what each process holds meanwhile."""

import subprocess
import sys
import time
from contextlib import suppress
from statistics import median
from typing import Any

import psutil

from benchmarks.chaos.faults import Breaker
from benchmarks.chaos.load import Load
from benchmarks.chaos.rig import Rig
from benchmarks.chaos.storm import judge

_ROLES = "Shard", "Dispatcher", "Coordinator", "Triggerer", "engine", "parser", "raylet", "gcs_server"
_PARTS = 6
_STORE_USE = """
import os, ray
from rayflow_actors.local_ray import connect
connect(os.environ["RAYFLOW_RAY_ADDRESS"], "soak")
for _ in iter(input, ""):
    name = "object_store_memory"
    print(int(ray.cluster_resources()[name] - ray.available_resources()[name]), flush=True)
"""


def soak(rig: Rig, seed: int, minutes: float, rate: float) -> dict[str, Any]:
    """The median of each measure in each sixth of the time."""
    load, samples, ends = Load(rig.rest, seed, rate), [], time.monotonic() + 60 * minutes
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-c", _STORE_USE], env=rig.whole_env, stdin=pipe, stdout=pipe, bufsize=0
    ) as store:
        assert store.stdin and store.stdout
        while time.monotonic() < ends:
            time.sleep(min(20, minutes * 3))
            store.stdin.write(b"?\n")
            sample = {"object store, MiB": int(store.stdout.readline()) / 2**20}
            for role in _ROLES:
                sample |= _use(role, rig.processes(role))
            sample |= _use("API server", rig.programs["api"].processes())
            workers = rig.processes("task") + rig.programs["a"].processes("IDLE") + rig.programs["b"].processes("IDLE")
            samples.append(
                sample | {name: amount / max(1, len(workers)) for name, amount in _use("a worker", workers).items()}
            )
            print(f"{load.tasks} tasks:", {name: round(amount, 1) for name, amount in samples[-1].items()}, flush=True)
        store.kill()
    parts = [samples[part * len(samples) // _PARTS : (part + 1) * len(samples) // _PARTS] for part in range(_PARTS)]
    trend = {name: [round(median(one[name] for one in part), 1) for part in parts if part] for name in samples[0]}
    verdict = judge(rig, Breaker(rig), load, is_harmless=True)
    # The first part is left out, since caches fill in it.
    verdict["violations"] += [("use stays flat", name) for name, at in trend.items() if at[-1] > at[1] * 1.1 + 5]
    return {"minutes": minutes, "trend": trend} | verdict


def _use(name: str, processes: list[psutil.Process]) -> dict[str, float]:
    memory = descriptors = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            held = process.memory_info()
            memory, descriptors = memory + held.rss - held.shared, descriptors + process.num_fds()
    return {f"{name}, MiB": memory / 2**20, f"{name}, descriptors": descriptors}

"""Ray with no orchestrator on it."""

import sys
from collections.abc import Collection
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from benchmarks.sizes import BRIEF
from benchmarks.systems.by_driver import DriverSystem


class BareRay(DriverSystem):
    title = "Bare Ray"
    flows = frozenset({"single", "chain", "fan_out", "mapped", "many_runs", "pass_array"})
    full_sizes = replace(BRIEF, mapped=10_000)

    def install(self) -> None:
        self.versions["Ray"] = version("ray")

    def launch(self, flows: Collection[str]) -> None:
        self.launch_driver(Path(sys.executable), "ray_driver.py", *([self.cluster.ray_address] if self.cluster else []))

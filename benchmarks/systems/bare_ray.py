"""Ray with no orchestrator on it."""

import sys
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path

from benchmarks.systems.by_driver import DriverSystem


class BareRay(DriverSystem):
    title = "Bare Ray"
    flows = frozenset({"single", "chain", "fan_out", "pass_array"})

    def install(self) -> None:
        self.versions["Ray"] = version("ray")

    def launch(self, flows: Collection[str]) -> None:
        self.launch_driver(Path(sys.executable), "ray_driver.py")

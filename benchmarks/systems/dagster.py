"""Dagster as a library, with its multiprocess executor and a SQLite instance."""

from collections.abc import Collection

from benchmarks import peers
from benchmarks.sizes import SLOW
from benchmarks.systems.by_driver import DriverSystem


class Dagster(DriverSystem):
    title = "Dagster"
    flows = frozenset({"single", "chain", "fan_out", "mapped", "many_runs", "pass_array", "pass_scratch"})
    full_sizes = SLOW
    notes = {"pass_array": "not synced"}

    def install(self) -> None:
        self._python = peers.python_with("dagster", "dagster==1.13.35", "numpy")
        self.versions["Dagster"] = peers.version(self._python, "dagster")

    def launch(self, flows: Collection[str]) -> None:
        (self.folder / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
        self.env |= {"DAGSTER_HOME": str(self.folder), "DAGSTER_DISABLE_TELEMETRY": "1", "HOME": str(self.folder)}
        self.launch_driver(self._python, "dagster_driver.py")

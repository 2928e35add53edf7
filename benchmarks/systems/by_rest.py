"""What Rayflow and Airflow share: the same DAG files, and the same REST calls."""

import shutil
from collections.abc import Collection
from pathlib import Path

from benchmarks.systems.base import PROGRAMS, System
from tests.support.rest import Rest


class RestSystem(System):
    rest: Rest

    def prepare(self) -> None:
        super().prepare()
        self.env |= {"BENCH_CHAIN": str(self.sizes.chain), "BENCH_FAN_OUT": str(self.sizes.fan_out)}
        self.home, self.dags = self.folder / "home", self.folder / "dags"
        self.dags.mkdir()
        for module in ("bodies.py", "sleeping.py"):
            shutil.copy(PROGRAMS / module, self.dags)

    def add_dags(self, flows: Collection[str]) -> list[Path]:
        return [Path(shutil.copy(PROGRAMS / "dags" / f"{flow}.py", self.dags)) for flow in flows]

    def trigger(self, flow: str, size: int) -> str:
        return self.rest.start_run(flow, {"size": size})

    def has_succeeded(self, flow: str, run_id: str) -> bool:
        state = self.rest.run(flow, run_id)["state"]
        if state == "failed":
            raise RuntimeError(f"Run {run_id} of {flow} failed")
        return bool(state == "success")

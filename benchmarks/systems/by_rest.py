"""What Rayflow and Airflow share: the same DAG files, and the same REST calls."""

import shutil
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.systems.base import PROGRAMS, System
from tests.support.rest import Rest, checked

_CLIENTS = 8


class RestSystem(System):
    rest: Rest

    def prepare(self) -> None:
        super().prepare()
        self.home, self.dags = self.folder / "home", self.modules
        for module in ("bodies.py", "sleeping.py"):
            shutil.copy(PROGRAMS / module, self.dags)

    def add_dags(self, flows: Collection[str]) -> list[Path]:
        return [Path(shutil.copy(PROGRAMS / "dags" / f"{flow}.py", self.dags)) for flow in flows]

    def trigger(self, flow: str, size: int) -> str:
        if flow != "many_runs":
            return self.rest.start_run(flow, {"size": size})
        with ThreadPoolExecutor(_CLIENTS) as clients:
            return list(clients.map(lambda number: self.rest.start_run(flow, {"size": number}), range(size)))[-1]

    def has_succeeded(self, flow: str, run_id: str) -> bool:
        if flow == "many_runs":
            return self.have_all_succeeded(flow)
        state = self.rest.run(flow, run_id)["state"]
        if state == "failed":
            raise RuntimeError(f"Run {run_id} of {flow} failed")
        return bool(state == "success")

    def have_all_succeeded(self, dag_id: str) -> bool:
        def count(*states: str) -> int:
            page = self.rest.api.get(f"/api/v2/dags/{dag_id}/dagRuns", params={"state": states, "limit": 1})
            return int(checked(page)["total_entries"])

        unfinished = count("queued", "running")
        if failed := count("failed"):
            raise RuntimeError(f"{failed} runs of {dag_id} failed")
        return not unfinished

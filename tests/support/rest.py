"""The routes of Airflow's REST API that most tests need. Real Airflow answers them too."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import httpx

from tests.support.wait import until


class Rest:
    def __init__(self, port: int) -> None:
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        # A connection that the server may be closing for idleness is not worth reusing.
        self.api = httpx.Client(base_url=self.url, timeout=60, trust_env=False, limits=httpx.Limits(keepalive_expiry=2))

    def is_healthy(self) -> bool:
        try:
            return self.api.get("/api/v2/monitor/health").status_code == 200
        except httpx.TransportError:
            return False

    def log_in(self, password: str) -> None:
        self.api.headers.pop("Authorization", None)
        token = checked(self.api.post("/auth/token", json={"username": "admin", "password": password}))
        self.api.headers["Authorization"] = f"Bearer {token['access_token']}"

    def wait_for_dag(self, dag_id: str, timeout: float = 60) -> Any:
        until(lambda: self.api.get(_path(dag_id)).status_code != 404, timeout, f"DAG {dag_id} to be parsed")
        return checked(self.api.get(_path(dag_id)))

    def unpause(self, dag_id: str) -> None:
        if self.wait_for_dag(dag_id)["is_paused"]:
            checked(self.api.patch(_path(dag_id), json={"is_paused": False}))

    def trigger(self, dag_id: str, conf: Mapping[str, Any] | None = None, **fields: Any) -> str:
        """Wait until the DAG is known, unpause it, start a run and return its id."""
        self.unpause(dag_id)
        return self.start_run(dag_id, conf, **fields)

    def start_run(self, dag_id: str, conf: Mapping[str, Any] | None = None, **fields: Any) -> str:
        body = {"logical_date": None, "conf": conf or {}, **fields}
        return str(checked(self.api.post(f"{_path(dag_id)}/dagRuns", json=body))["dag_run_id"])

    def run(self, dag_id: str, run_id: str) -> Any:
        return checked(self.api.get(_path(dag_id, run_id)))

    def runs(self, dag_id: str) -> list[Any]:
        return self._pages(f"{_path(dag_id)}/dagRuns", "dag_runs")

    def wait(self, dag_id: str, run_id: str, timeout: float = 90, every: float = 0.05) -> Any:
        """The run, once it has succeeded or failed."""

        def ended() -> Any:
            run = self.run(dag_id, run_id)
            return run if run["state"] in ("success", "failed") else None

        return until(ended, timeout, f"run {run_id} of {dag_id} to end", every=every)

    def instances(self, dag_id: str, run_id: str) -> list[Any]:
        """Sorted by task id and map index."""
        found = self._pages(f"{_path(dag_id, run_id)}/taskInstances", "task_instances")
        return sorted(found, key=lambda instance: (instance["task_id"], instance["map_index"]))

    def count_instances(self, dag_id: str, run_id: str, state: str) -> int:
        page = self.api.get(f"{_path(dag_id, run_id)}/taskInstances", params={"state": state, "limit": 1})
        return int(checked(page)["total_entries"])

    def xcom(self, dag_id: str, run_id: str, task_id: str, key: str = "return_value", map_index: int = -1) -> Any:
        path = f"{_path(dag_id, run_id, task_id)}/xcomEntries/{quote(key, safe='')}"
        return checked(self.api.get(path, params={"map_index": map_index}))["value"]

    def log(self, dag_id: str, run_id: str, task_id: str, try_number: int = 1, map_index: int = -1) -> str:
        response = self.api.get(
            f"{_path(dag_id, run_id, task_id)}/logs/{try_number}",
            params={"map_index": map_index, "full_content": True},
            headers={"Accept": "application/json"},
        )
        return "\n".join(line if isinstance(line, str) else line["event"] for line in checked(response)["content"])

    def _pages(self, path: str, key: str) -> list[Any]:
        rows: list[Any] = []
        while True:
            page = checked(self.api.get(path, params={"limit": 100, "offset": len(rows)}))
            rows += page[key]
            if not page[key] or len(rows) >= page["total_entries"]:
                return rows


def checked(response: httpx.Response) -> Any:
    """The JSON of a successful answer."""
    if not response.is_success:
        raise RuntimeError(f"{response.request.method} {response.url} gave {response.status_code}: {response.text}")
    return response.json()


def _path(*ids: str) -> str:
    kinds = ("dags", "dagRuns", "taskInstances")
    return "/api/v2" + "".join(f"/{kind}/{quote(name, safe='')}" for kind, name in zip(kinds, ids, strict=False))

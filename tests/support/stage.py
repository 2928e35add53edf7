"""A server with a DAG for each test, and files through which the test and its tasks talk."""

import re
import textwrap
from pathlib import Path

from tests.support.server import Server
from tests.support.wait import until

# Importable by DAG files as `kit`.
KIT = """
import os, time
from pathlib import Path

STAGE = Path(os.environ["TEST_STAGE"])

def note(dag_id, text):
    with open(STAGE / f"{dag_id}.notes", "a") as file:
        file.write(f"{text}\\n")

def is_open(dag_id, gate="go"):
    return (STAGE / f"{dag_id}.{gate}").exists()

def wait_for(dag_id, gate="go"):
    while not is_open(dag_id, gate):
        time.sleep(0.02)
"""

PRELUDE = """
import functools, os, sys, time
from datetime import UTC, datetime, timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, BaseOperator, task, task_group

import kit

ID = {dag_id!r}
note, wait_for, is_open = (functools.partial(f, ID) for f in (kit.note, kit.wait_for, kit.is_open))
"""


def start_server(folder: Path, settings: str = "", **env: str) -> Server:
    for part in ("home", "dags", "stage"):
        (folder / part).mkdir(mode=0o700, exist_ok=True)
    (folder / "home" / "rayflow.toml").write_text(textwrap.dedent(settings))
    (folder / "dags" / "kit.py").write_text(KIT)
    return Server(folder / "home", folder / "dags", {"TEST_STAGE": str(folder / "stage"), **env})


class Play:
    """One DAG file. Its source knows its DAG id as `ID`, and may call `note`, `wait_for` and `is_open`."""

    def __init__(self, server: Server, name: str) -> None:
        self.server = server
        self.dag_id = re.sub(r"\W", "_", name.partition("[")[0].removeprefix("test_"))
        self.run_id = ""
        self._stage = Path(server.env["TEST_STAGE"])

    def write(self, source: str) -> None:
        self.server.add_dag(self.dag_id, PRELUDE.format(dag_id=self.dag_id) + textwrap.dedent(source))

    def start(self, source: str, **fields) -> None:
        self.write(source)
        self.run_id = self.server.trigger(self.dag_id, **fields)

    def finish(self) -> str:
        return self.server.wait(self.dag_id, self.run_id)["state"]

    def run(self, source: str) -> str:
        self.start(source)
        return self.finish()

    def open(self, gate: str = "go") -> None:
        (self._stage / f"{self.dag_id}.{gate}").touch()

    def notes(self, at_least: int = 0) -> list[str]:
        path = self._stage / f"{self.dag_id}.notes"
        path.touch()
        until(lambda: path.read_text().count("\n") >= at_least, what=f"{at_least} notes of {self.dag_id}")
        return path.read_text().splitlines()

    def instance(self, task_id: str, map_index: int = -1, run_id: str | None = None) -> dict:
        path = f"/api/v2/dags/{self.dag_id}/dagRuns/{run_id or self.run_id}/taskInstances/{task_id}"
        return self.server.api.get(path if map_index < 0 else f"{path}/{map_index}").json()

    def states(self, run_id: str | None = None) -> dict[str, str | None]:
        found = self.server.instances(self.dag_id, run_id or self.run_id)
        return {one["task_id"]: one["state"] for one in found}

    def wait_until(self, task_id: str, state: str, run_id: str | None = None) -> None:
        until(lambda: self.states(run_id).get(task_id) == state, what=f"{task_id} to be {state}")

    def wait_for_reason(self, task_id: str, text: str, map_index: int = -1, run_id: str | None = None) -> None:
        def reason() -> str:
            return self.instance(task_id, map_index, run_id).get("waiting_for") or ""

        try:
            until(lambda: text in reason(), 30)
        except TimeoutError:
            raise AssertionError(f"{task_id} waits for {reason()!r}, not {text!r}") from None

    def result(self, task_id: str, map_index: int = -1):
        return self.server.xcom(self.dag_id, self.run_id, task_id, map_index=map_index)

    def log(self, task_id: str, try_number: int = 1) -> str:
        return self.server.log(self.dag_id, self.run_id, task_id, try_number)

"""What is done with a shape at one size."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import PurePath
from typing import Any

from benchmarks.breadth.shapes import Shape
from rayflow.client.session import Client
from tests.support.cli import invoke
from tests.support.rest import checked
from tests.support.server import Server
from tests.support.wait import until

Step = tuple[str, Callable[[], object]]

_RUN = "run_0"
_PATIENCE = 300  # Seconds.


class Steps:
    """Each must be taken before the next. One that is about a single DAG or run takes the first."""

    def __init__(self, server: Server, client: Client, shape: Shape, name: str, size: int) -> None:
        self._server, self._client, self._shape, self._size = server, client, shape, size
        self._name = f"{name}{size:06}"  # So that no name is a part of another.
        self._files = shape.files(self._name, size)
        self._dag_ids = [PurePath(path).name for path in self._files]
        self._dag_id = self._dag_ids[0]

    def __iter__(self) -> Iterator[Step]:
        if self._shape.prepare:
            yield "Set up", partial(self._shape.prepare, self._server, self._name, self._size)
        yield "Parse", self._parse
        yield "Run", self._run
        yield from self._through_python()
        yield from self._through_cli()
        yield from self._through_pages()
        yield from self._through_rest()

    def _parse(self) -> None:
        for path, text in self._files.items():
            self._server.add_dag(path, text)

        def is_parsed() -> bool:
            if errors := self._get("importErrors")["import_errors"]:
                raise RuntimeError(errors[0]["stack_trace"])
            return bool(self._get("dags", dag_id_pattern=self._name, limit=1)["total_entries"] == len(self._files))

        until(is_parsed, _PATIENCE, f"{self._name} to be parsed", every=0.02)

    def _run(self) -> None:
        for dag_id in self._dag_ids:
            for number in range(self._shape.runs(self._size)):
                self._server.start_run(dag_id, dag_run_id=f"run_{number}")
        self._wait()

    def _wait(self) -> None:
        def some(*states: str) -> Any:
            return self._get("dags/~/dagRuns", state=states, limit=1)["dag_runs"]

        until(lambda: not some("queued", "running"), _PATIENCE, f"{self._name} to run", every=0.02)
        if failed := some("failed"):
            raise RuntimeError(f"A run failed: {self._server.instances(failed[0]['dag_id'], failed[0]['dag_run_id'])}")

    def _through_python(self) -> Iterator[Step]:
        client, dag_id = self._client, self._dag_id
        yield "Python: tasks", lambda: client.dags.tasks(dag_id)
        yield "Python: all instances", lambda: list(client.tasks.list(dag_id_pattern=self._name))
        yield "Python: a run's logs", lambda: list(client.get_run(dag_id, _RUN).logs(follow=False))

    def _through_cli(self) -> Iterator[Step]:
        token = self._server.api.headers["Authorization"].removeprefix("Bearer ")
        env = {"RAYFLOW_API_URL": self._server.url, "RAYFLOW_API_TOKEN": token}
        for command, arguments in {
            "dags show": [],
            "dags list-runs": [],
            "tasks states-for-dag-run": [_RUN],
            "tasks logs": ["last", _RUN],
        }.items():
            yield f"CLI: {command}", partial(invoke, *command.split(), self._dag_id, *arguments, env=env)

    def _through_pages(self) -> Iterator[Step]:
        dag = f"/dags/{self._dag_id}"
        run = f"{dag}/runs/{_RUN}"
        flips = "&".join(f"flip={group}" for group in self._shape.groups(self._size))
        for label, path in {
            "DAG list": f"/dags?q={self._name}",
            "DAG": dag,
            "source": f"{dag}/source",
            "run, groups open": f"{run}?{flips}",
            "Gantt": f"{run}/gantt?{flips}",
            "log": f"{run}/tasks/last",
        }.items():
            yield f"Page: {label}", partial(self._open, path)

    def _through_rest(self) -> Iterator[Step]:
        api, dag = self._server.api, f"dags/{self._dag_id}"
        instances = f"{dag}/dagRuns/{_RUN}/taskInstances"

        def clear(task_id: str, dry_run: bool) -> None:
            which = {"task_ids": [task_id], "include_downstream": True, "only_failed": False, "dry_run": dry_run}
            checked(api.post(f"/api/v2/{dag}/clearTaskInstances", json=which))
            if not dry_run:
                self._wait()

        def mark() -> None:
            checked(api.patch(f"/api/v2/{instances}/first", json={"new_state": "skipped"}))

        yield "REST: pools", partial(self._get, "pools")
        yield "REST: a page of instances", partial(self._get, instances, order_by="-end_date")
        yield "REST: log", partial(self._open, f"/api/v2/{instances}/last/logs/1")
        yield "REST: preview clearing all", partial(clear, "first", dry_run=True)
        yield "REST: clear and rerun the last task", partial(clear, "last", dry_run=False)
        yield "REST: mark one", mark
        yield "REST: delete the DAG", self._delete

    def _delete(self) -> None:
        self._server.api.delete(f"/api/v2/dags/{self._dag_id}").raise_for_status()

    def _get(self, path: str, **params: Any) -> Any:
        return checked(self._server.api.get(f"/api/v2/{path}", params=params))

    def _open(self, path: str) -> None:
        self._server.api.get(path).raise_for_status()

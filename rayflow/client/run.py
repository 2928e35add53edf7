"""A run, as a script or notebook holds it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any, Self

from rayflow.client import display
from rayflow.client.http import segment
from rayflow.client.routes import RUN
from rayflow.client.transport import Record
from rayflow.errors import BadInput, NotFound, RayflowError, Unavailable
from rayflow.states import DagRunState

if TYPE_CHECKING:
    from rayflow.client.session import Client

_FIRST_LOOK, _LOOK, _QUIET_LOOK = 0.25, 1, 5  # Seconds that the server may hold a request, unless the run ends.
_PATIENCE = 60  # For a server that is being restarted.


class RunFailed(RayflowError):
    """`failures` has the `task_id`, `map_index` and `error`, which is a traceback, of the first tasks that failed."""

    def __init__(self, message: str, failures: tuple[Mapping[str, Any], ...] = ()) -> None:
        super().__init__(message)
        self.failures = failures


class CannotStart(RayflowError):
    """A task waits for what is not there, such as a GPU. The run is left as it is."""


class Run:
    def __init__(
        self, client: "Client", dag_id: str, run_id: str, classes: Mapping[str, type | None] | None = None
    ) -> None:
        self.dag_id, self.run_id = dag_id, run_id
        self._client = client
        self._classes = classes or {}
        self._path = RUN.format(dag_id=segment(dag_id), run_id=segment(run_id))

    def __repr__(self) -> str:
        return f"<Run {self.run_id} of {self.dag_id}>"

    @property
    def state(self) -> DagRunState:
        """As it is now: "queued", "running", "success" or "failed"."""
        return DagRunState(self._client.runs.get(self.dag_id, self.run_id).state)

    def wait(self, timeout: float | None = None, *, progress: bool = True, check: bool = True) -> Self:
        """Until the run and its callbacks have ended. With `check`, a run that failed raises `RunFailed`.

        The run goes on after `TimeoutError`, `CannotStart` and Ctrl-C.
        """
        with closing(display.choose(self.dag_id) if progress else display.Display()) as shown:
            for now in self._watch(timeout, _LOOK if progress else _QUIET_LOOK):
                shown.show(now)
        if check and now["state"] != DagRunState.SUCCESS:
            raise self._failure(now["failures"], now["error"])
        return self

    def result(self, task_id: str, key: str = "return_value", *, timeout: float | None = None) -> Any:
        """What a task returned, once it has ended. For a mapped task, a list with an item for each instance."""
        from rayflow.client.results import Results

        looks, is_over = self._watch(timeout, _LOOK), False
        while True:
            with self._client.http.open(
                "GET", f"{self._path}/results/{segment(task_id)}", query={"key": key}
            ) as answer:
                results = Results(answer.iter_bytes(), task_id, self._classes)
                head = results.head
                if head["is_ready"]:
                    values = dict(results)
                    break
            if head["is_over"] or is_over:
                now = self._progress(0)
                cause = now["error"] or f"Task {task_id!r} has no result."
                raise self._failure(head["failures"] or now["failures"], cause)
            is_over = next(looks)["is_over"]
        if not values and key != "return_value" and (head["instances"] or not head["is_mapped"]):
            raise NotFound(f"Task {task_id!r} has no XCom {key!r} in this run.")
        # None is not stored.
        return [values.get(index) for index in range(head["instances"])] if head["is_mapped"] else values.get(-1)

    def logs(self, task_id: str | None = None, *, follow: bool = True) -> Iterator[str]:
        """The lines that tasks write, as they come and until the run ends. Those of the whole run name their task."""
        from rayflow.client.tailing import Tail

        tail = Tail(self._client, self.dag_id, self.run_id, task_id)
        if not follow:
            yield from tail.news()
            return
        for _ in self._watch(None, _FIRST_LOOK, first=0):
            yield from tail.news()

    def metrics(self, task_id: str, map_index: int = -1, *, most: int = 1000) -> list[Record]:
        """The `name`, `try_number`, `step` and `value` of what a task has recorded so far, thinned to `most` steps."""
        path = f"{self._path}/taskInstances/{segment(task_id)}/metrics"
        found = self._client.http.request("GET", path, query={"map_index": map_index, "most": most})
        return [Record(each) for each in found["metrics"]]

    def cancel(self) -> None:
        """Fail the run and stop its tasks."""
        self._client.runs.cancel(self.dag_id, self.run_id)

    def retry_failed(self) -> Self:
        """Run the failed tasks again, and those that they kept from running, with the same code."""
        if not self._client.tasks.clear(self.dag_id, self.run_id, only_failed=True).total_entries:
            raise BadInput(f"Run {self.run_id!r} of DAG {self.dag_id!r} has no failed task.")
        return self

    def _watch(self, timeout: float | None, interval: float, first: float = _FIRST_LOOK) -> Iterator[dict[str, Any]]:
        """The run's progress now and then, and last when it is over."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        wait, was_stuck, heard_at = first, False, time.monotonic()
        while True:
            try:
                now = self._progress(max(0, min(wait, deadline - time.monotonic())))
            except Unavailable:
                if time.monotonic() > min(deadline, heard_at + _PATIENCE):
                    raise
                time.sleep(_FIRST_LOOK)
                continue
            yield now
            if now["is_over"]:
                return
            # Asking twice allows for a node that is just joining.
            stuck = next((each for each in now["waiting"] if each["stuck"]), None)
            if stuck and was_stuck:
                raise CannotStart(
                    f"Task {stuck['task_id']!r} of DAG {self.dag_id!r} cannot start: {stuck['reason'].rstrip('.')}. "
                    f"Run {self.run_id} waits until that changes, or until you cancel() it."
                )
            if (heard_at := time.monotonic()) >= deadline:
                raise TimeoutError(f"Run {self.run_id} of DAG {self.dag_id!r} has not ended after {timeout:g} s.")
            wait, was_stuck = _FIRST_LOOK if stuck else min(2 * wait + _FIRST_LOOK, interval), bool(stuck)

    def _progress(self, wait: float) -> dict[str, Any]:
        return dict(self._client.http.request("GET", f"{self._path}/progress", query={"wait": round(wait, 3)}))

    def _failure(self, failures: list[dict[str, Any]], cause: str | None) -> RunFailed:
        subject = f"run {self.run_id} of DAG {self.dag_id!r}"
        if not failures:
            return RunFailed(f"The {subject} failed. {cause or ''}".strip())
        first, *others = (display.instance_name(each["task_id"], each["map_index"]) for each in failures)
        lines = [f"Task {first} failed in {subject}.", f"Also failed: {', '.join(others)}." if others else ""]
        return RunFailed("\n".join(filter(None, [*lines, cause, failures[0]["error"]])).rstrip(), tuple(failures))

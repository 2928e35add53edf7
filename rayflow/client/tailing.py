"""The new lines of a run's logs."""

from collections.abc import Iterator

from rayflow.client.api import Api
from rayflow.client.display import instance_name
from rayflow.client.transport import Record
from rayflow.errors import NotFound


class Tail:
    def __init__(self, api: Api, dag_id: str, run_id: str, task_id: str | None) -> None:
        self._api, self._dag_id, self._run_id, self._task_id = api, dag_id, run_id, task_id
        # For each try: where to go on from, or None once all is read, and the start of a line that has not ended.
        self._places: dict[tuple[str, int, int], tuple[str | None, str]] = {}

    def news(self) -> Iterator[str]:
        found = list(self._api.tasks.list(self._dag_id, self._run_id, task_id=self._task_id))
        if self._task_id and not found:
            raise NotFound(f"Run {self._run_id!r} of DAG {self._dag_id!r} has no task {self._task_id!r}.")
        for instance in sorted((each for each in found if each.try_number), key=lambda each: each.start_date or ""):
            is_alone = self._task_id and instance.map_index < 0
            prefix = "" if is_alone else f"{instance_name(instance.task_id, instance.map_index)}: "
            for try_number in range(1, instance.try_number + 1):
                yield from (prefix + line for line in self._lines(instance, try_number))

    def _lines(self, instance: Record, try_number: int) -> list[str]:
        key = (instance.task_id, instance.map_index, try_number)
        token, begun = self._places.get(key, ("0.0", ""))
        if token is None:
            return []
        where = {"dag_id": self._dag_id, "run_id": self._run_id, "task_id": key[0], "map_index": key[1]}
        texts = [begun]
        for part in self._api.transport.stream("outputs.stream_log", **where, try_number=try_number, token=token):
            texts.append(part.get("text", ""))
            token = part.get("token", token)
        *lines, begun = "".join(texts).split("\n")
        # A try that is deferred or rescheduled is not running, but will write more.
        if try_number == instance.try_number and instance.state not in ("success", "failed", "skipped"):
            token = token or self._places.get(key, ("0.0", ""))[0]
        self._places[key] = token, begun
        return [*lines, begun] if begun and token is None else lines

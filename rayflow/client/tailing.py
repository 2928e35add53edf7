"""The new lines of a run's logs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from rayflow.client.api import Api
from rayflow.client.display import instance_name
from rayflow.client.transport import Record
from rayflow.errors import NotFound
from rayflow.states import FINISHED


@dataclass
class _Place:
    token: str = "0.0"
    seen: int = 0  # Characters past the token. The server gives a new one only while a try runs.
    begun: str = ""  # The start of a line that has not ended.
    rests_as: object = None  # What the instance was like at the last read, if it was not running.


class Tail:
    def __init__(self, api: Api, dag_id: str, run_id: str, task_id: str | None) -> None:
        self._api, self._dag_id, self._run_id, self._task_id = api, dag_id, run_id, task_id
        self._places: defaultdict[tuple[str, int, int], _Place] = defaultdict(_Place)

    def news(self) -> Iterator[str]:
        found = list(self._api.tasks.list(self._dag_id, self._run_id, task_id=self._task_id))
        if self._task_id and not found:
            raise NotFound(f"Run {self._run_id!r} of DAG {self._dag_id!r} has no task {self._task_id!r}.")
        for instance in sorted(found, key=lambda each: each.start_date or ""):
            is_alone = self._task_id and instance.map_index < 0
            prefix = "" if is_alone else f"{instance_name(instance.task_id, instance.map_index)}: "
            for try_number in range(1, instance.try_number + 1):
                yield from (prefix + line for line in self._lines(instance, try_number))

    def _lines(self, instance: Record, try_number: int) -> list[str]:
        place = self._places[instance.task_id, instance.map_index, try_number]
        is_over = try_number < instance.try_number or instance.state in FINISHED
        now = "over" if is_over else (instance.state, instance.start_date, instance.end_date)
        if now == place.rests_as:
            return []
        where = {"task_id": instance.task_id, "map_index": instance.map_index, "try_number": try_number}
        *pieces, last = self._api.transport.stream(
            "outputs.stream_log", dag_id=self._dag_id, run_id=self._run_id, **where, token=place.token
        )
        text = "".join(piece["text"] for piece in pieces)
        *lines, place.begun = (place.begun + text[place.seen :]).split("\n")
        token = last["continuation_token"]
        place.token, place.seen = (token, 0) if token else (place.token, len(text))
        place.rests_as = now if is_over or instance.state != "running" else None
        if is_over and place.begun:
            lines, place.begun = [*lines, place.begun], ""
        return lines

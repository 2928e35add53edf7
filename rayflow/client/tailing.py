"""The new lines of a run's logs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from urllib.parse import quote

from rayflow.client.api import Api
from rayflow.client.display import instance_name
from rayflow.client.subjects.instances import log_place
from rayflow.client.transport import Record
from rayflow.errors import NotFound
from rayflow.states import FINISHED

_QUERY_LENGTH = 6000  # Proxies commonly refuse a URL of more than 8 kB.


@dataclass
class _Place:
    token: str = "0.0"
    seen: int = 0  # Characters past the token. The server gives a new one only while a try runs.
    begun: str = ""  # The start of a line that has not ended.
    rests_as: object = None  # What the instance was like at the last read, if it was not running.


@dataclass
class _Read:
    """A try that may have written more."""

    place: _Place
    address: str
    prefix: str
    is_over: bool
    rests_as: object

    def lines(self, text: str, token: str | None) -> list[str]:
        place = self.place
        *lines, place.begun = (place.begun + text[place.seen :]).split("\n")
        place.token, place.seen = (token, 0) if token else (place.token, len(text))
        place.rests_as = self.rests_as
        if self.is_over and place.begun:
            lines, place.begun = [*lines, place.begun], ""
        return [self.prefix + line for line in lines]


class Tail:
    def __init__(self, api: Api, dag_id: str, run_id: str, task_id: str | None) -> None:
        self._api, self._dag_id, self._run_id, self._task_id = api, dag_id, run_id, task_id
        self._places: defaultdict[tuple[str, int, int], _Place] = defaultdict(_Place)

    def news(self) -> Iterator[str]:
        found = list(self._api.tasks.list(self._dag_id, self._run_id, task_id=self._task_id))
        if self._task_id and not found:
            raise NotFound(f"Run {self._run_id!r} of DAG {self._dag_id!r} has no task {self._task_id!r}.")
        found.sort(key=lambda each: each.start_date or "")
        for reads in _requests(read for instance in found for read in self._reads(instance)):
            where = {"dag_id": self._dag_id, "run_id": self._run_id, "place": [read.address for read in reads]}
            unread, texts = iter(reads), []
            for piece in self._api.transport.stream("outputs.stream_logs", **where):
                if "text" in piece:
                    texts.append(piece["text"])
                else:
                    yield from next(unread).lines("".join(texts), piece["continuation_token"])
                    texts = []

    def _reads(self, instance: Record) -> Iterator[_Read]:
        task_id, map_index = instance.task_id, instance.map_index
        prefix = "" if self._task_id and map_index < 0 else f"{instance_name(task_id, map_index)}: "
        for try_number in range(1, instance.try_number + 1):
            place = self._places[task_id, map_index, try_number]
            is_over = try_number < instance.try_number or instance.state in FINISHED
            now = "over" if is_over else (instance.state, instance.start_date, instance.end_date)
            if now != place.rests_as:
                rests_as = now if is_over or instance.state != "running" else None
                yield _Read(place, log_place(task_id, map_index, try_number, place.token), prefix, is_over, rests_as)


def _requests(reads: Iterable[_Read]) -> Iterator[list[_Read]]:
    together: list[_Read] = []
    length = 0
    for read in reads:
        own = len(f"&place={quote(read.address, safe='')}")
        if together and length + own > _QUERY_LENGTH:
            yield together
            together, length = [], 0
        together.append(read)
        length += own
    if together:
        yield together

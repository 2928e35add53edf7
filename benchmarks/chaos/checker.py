"""Compares the database with the ledger, and with what the API acknowledged."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select

from benchmarks.chaos.rig import NUMBERS
from rayflow_storage import xcoms
from rayflow_storage.tables import runs as tables
from rayflow_ui.backend import Backend

Whose = tuple[str, str, str, int]  # DAG, run, task and map index.
Violation = tuple[str, str]  # The promise, and where it was broken.

_UPSTREAM = {
    "tock": "tick",
    "square": "split",
    "total": "square",
    "use": "make",
    "load": "extract",
    "after": "wait",
    **{f"link{number + 1}": f"link{number}" for number in range(4)},
}
_MAY_FAIL, _UNRECORDED = ("fragile", "hog"), ("hog", "full_house")
_PERIOD = timedelta(seconds=8)
_STRAYS_LIVE = 20  # Seconds after a partition's end, by when a node that was given up has learnt so.


def read_ledger(folder: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (folder / "ledger").read_text().splitlines()]


def _whose(entry: dict[str, Any]) -> Whose:
    return entry["dag"], entry["run"], entry["task"], entry["index"]


class Checker:
    def __init__(self, backend: Backend, connection: Connection, ledger: list[dict[str, Any]]) -> None:
        self._backend, self._connection = backend, connection
        self._runs = {row.key: row for row in connection.execute(select(tables.run))}
        self.instances = {self._of(row): row for row in connection.execute(select(tables.instance))}
        self._events: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        for entry in ledger:
            self._events[entry["event"]].append(entry)
        self._ends = {(_whose(entry), entry["attempt"]): entry["at"] for entry in self._events["end"]}

    def _of(self, row: Any) -> Whose:
        run = self._runs[row.run_key]
        return run.dag_id, run.run_id, row.task_id, row.map_index

    def triggers(
        self, acknowledged: Collection[tuple[str, str]], backfilled: Collection[datetime]
    ) -> Iterator[Violation]:
        for lost in set(acknowledged) - {(run.dag_id, run.run_id) for run in self._runs.values()}:
            yield "no acknowledged trigger lost", str(lost)
        dates = Counter(run.logical_date for run in self._runs.values() if run.dag_id == "history")
        for date in backfilled:
            if dates[date] != 1:
                yield "no acknowledged trigger lost", f"the backfill has {dates[date]} runs for {date}"

    def schedules(self, start: datetime, until: datetime) -> Iterator[Violation]:
        for number in NUMBERS:
            times = sorted(run.run_after for run in self._runs.values() if run.dag_id == f"clock{number}")
            if not times or times[0] > start + _PERIOD or times[-1] < until - _PERIOD:
                yield "no scheduled time missed or doubled", f"clock{number} does not cover {start} to {until}"
            for earlier, later in pairwise(times):
                if later - earlier != _PERIOD:
                    yield "no scheduled time missed or doubled", f"clock{number} has {later} after {earlier}"

    def attempts(self) -> Iterator[Violation]:
        for event in ("start", "resumed"):
            for (whose, number), count in Counter((_whose(one), one["try"]) for one in self._events[event]).items():
                if count > 1:
                    yield "no attempt started twice", f"{whose}, try {number}: {count} times"
                if whose not in self.instances or self.instances[whose].try_number < number:
                    yield "no attempt started before it was committed", f"{whose}, try {number}"
                if whose[0] == "fragile" and number > 1:
                    yield "no attempt started twice", f"{whose} has no retries"
        for whose, row in self.instances.items():
            if row.state == "success" and whose[0] not in _UNRECORDED and (whose, row.attempt_id) not in self._ends:
                yield "no success that did not happen", str(whose)

    def survival(self) -> Iterator[Violation]:
        """For a storm of only such faults as tasks must not notice."""
        for whose, row in self.instances.items():
            if (row.state, row.try_number) != ("success", 1):
                yield "a running task survives", f"{whose}: try {row.try_number} is {row.state}"

    def order(self) -> Iterator[Violation]:
        ended: defaultdict[tuple[str, str, str], float] = defaultdict(float)
        for whose, row in self.instances.items():
            end = self._ends.get((whose, row.attempt_id)) if row.state == "success" else None
            ended[whose[:3]] = max(ended[whose[:3]], end or float("inf"))
        for entry in self._events["start"]:
            upstream = _UPSTREAM.get(entry["task"])
            if upstream and entry["at"] < ended.get((entry["dag"], entry["run"], upstream), float("inf")):
                yield "no task before its upstreams", str(_whose(entry))

    def pools(self, partitions: Sequence[tuple[float, float]]) -> Iterator[Violation]:
        """Across a partition, a retry may overlap the attempt that it replaces."""
        for entry in self._events["overfull"]:
            if not any(began <= entry["at"] <= ended + _STRAYS_LIVE for began, ended in partitions):
                yield "no pool over its limit", f"{_whose(entry)} at {entry['at']}"

    def assets(self) -> Iterator[Violation]:
        heard: Counter[tuple[str, str]] = Counter()
        for entry in self._events["heard"]:
            row = self.instances.get(_whose(entry))
            if row and row.attempt_id == entry["attempt"]:
                heard.update(map(tuple, entry["sources"]))
        told = {whose[:2] for whose, row in self.instances.items() if whose[2] == "tock" and row.state == "success"}
        for source in told | heard.keys():
            if heard[source] != (source in told):
                yield "each asset event consumed once", f"{source}: {heard[source]} times"

    def values(self) -> Iterator[Violation]:
        for entry in self._events["wrong input"]:
            yield "every success's value readable", f"{_whose(entry)} was given another"
        stored = {self._of(row): xcoms.value_of(row) for row in self._connection.execute(select(tables.xcom))}
        for whose, row in self.instances.items():
            _, run_id, task_id, index = whose
            wanted = {"square": index * index, "make": run_id * (100_000 // len(run_id)), "tick": "tick"}.get(task_id)
            if row.state == "success" and wanted is not None:
                try:
                    if self._backend.plain(stored[whose], masked=False) != wanted:
                        yield "every success's value readable", f"{whose} has another"
                except (KeyError, OSError) as error:
                    yield "every success's value readable", f"{whose}: {error!r}"

    def endings(self) -> Iterator[Violation]:
        for run in self._runs.values():
            if run.state not in ("success", "failed"):
                yield "every run ended", f"{run.dag_id} {run.run_id} is {run.state}"
            elif run.state == "failed" and run.dag_id not in _MAY_FAIL:
                promise = "no slot leaked" if run.dag_id == "full_house" else "every run with retries succeeded"
                yield promise, f"{run.dag_id} {run.run_id}"
        for whose, row in self.instances.items():
            if row.state not in ("success", "failed", "upstream_failed"):
                yield "every run ended", f"{whose} is {row.state}"

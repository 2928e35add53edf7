"""Starts runs through the API, and remembers which it acknowledged."""

import random
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import httpx

from benchmarks.chaos.rig import NUMBERS
from tests.support.rest import Rest

_UNFINISHED = 2  # Runs of each DAG.
_BACKFILL_DAYS = 5


class Load:
    def __init__(self, rest: Rest, seed: int, tasks_a_second: float) -> None:
        self.acknowledged: list[tuple[str, str]] = []
        self.backfilled: list[datetime] = []
        self.tasks = 0
        self._rest, self._random, self._rate = rest, random.Random(seed), tasks_a_second
        self._days = (datetime(2001, 1, 1, tzinfo=UTC) + timedelta(days=day) for day in range(7000))
        self._ends = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._ends.set()
        self._thread.join()

    def _run(self) -> None:
        began = time.monotonic()
        while not self._ends.wait(0.25):
            number, width = self._random.choice(NUMBERS), self._random.randint(1, max(2, round(self._rate * 8)))
            kinds = {f"mapped{number}": width + 2, f"pooled{number}": 3, "large": 2, "fragile": 5, "deferred": 2}
            kinds |= {"slow": 1} if self._random.random() < 0.5 else {}
            dag_id, tasks = self._random.choice([*kinds.items(), ("history", 2 * _BACKFILL_DAYS)])
            with suppress(httpx.TransportError):
                if self.tasks < self._rate * (time.monotonic() - began) and self._has_room(dag_id):
                    self.tasks += tasks * (self._backfill() if dag_id == "history" else self._trigger(dag_id, width))

    def _has_room(self, dag_id: str) -> bool:
        answer = self._rest.api.get(f"/api/v2/dags/{dag_id}/dagRuns?state=queued&state=running&limit=1")
        return answer.is_success and answer.json()["total_entries"] < (1 if dag_id == "slow" else _UNFINISHED)

    def _backfill(self) -> bool:
        days = [next(self._days) for _ in range(_BACKFILL_DAYS)]
        span = {"dag_id": "history", "from_date": days[0].isoformat(), "to_date": days[-1].isoformat()}
        if is_taken := self._rest.api.post("/api/v2/backfills", json=span).is_success:
            self.backfilled += days
        return is_taken

    def _trigger(self, dag_id: str, width: int) -> bool:
        run_id = f"load-{time.time_ns()}"
        run = {"dag_run_id": run_id, "logical_date": None, "conf": {"width": width}}
        if is_taken := self._rest.api.post(f"/api/v2/dags/{dag_id}/dagRuns", json=run).is_success:
            self.acknowledged.append((dag_id, run_id))
        return is_taken

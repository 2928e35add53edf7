"""How far each task of a run has come, however many instances it has."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from sqlalchemy import BigInteger, ColumnElement, Connection, Select, bindparam, func, select, union_all

from rayflow_storage.listings.paging import Record
from rayflow_storage.tables.runs import earlier_try, instance

NO_STATE = "none"

# What someone would want to know of first.
STATES = (
    *("failed", "running", "up_for_retry", "restarting", "deferred", "up_for_reschedule", "scheduled"),
    *("upstream_failed", NO_STATE, "success", "skipped"),
)
_OVER = {"failed", "upstream_failed", "success", "skipped"}


@dataclass(slots=True)
class Tally:
    """Some instances together. Times are seconds since 1970, and `ended` is that of the last one to end so far."""

    counts: dict[str, int] = field(default_factory=dict)
    is_mapped: bool = False
    scheduled: float | None = None
    started: float | None = None
    ended: float | None = None

    @classmethod
    def of(cls, parts: Iterable["Tally"]) -> Self:
        whole = cls()
        for part in parts:
            whole.add(part)
        return whole

    def add(self, other: "Tally") -> None:
        for state, count in other.counts.items():
            self.counts[state] = self.counts.get(state, 0) + count
        self.is_mapped |= other.is_mapped
        self.scheduled = min(filter(None, (self.scheduled, other.scheduled)), default=None)
        self.started = min(filter(None, (self.started, other.started)), default=None)
        self.ended = max(filter(None, (self.ended, other.ended)), default=None)

    @property
    def state(self) -> str:
        return min(self.counts, key=STATES.index, default=NO_STATE)

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def done(self) -> int:
        return sum(count for state, count in self.counts.items() if state in _OVER)

    @property
    def seconds(self) -> float | None:
        return self.ended - self.started if self.ended and self.started and self.counts.keys() <= _OVER else None


Tallies = dict[str, Tally]  # By task id.


def _totals(state: ColumnElement[Any], *more: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    # Times stay numbers: a grid has thousands, and no use for datetimes.
    return select(
        instance.c.task_id,
        state,
        func.count(),
        func.max(instance.c.map_index),
        func.min(instance.c.scheduled_at, type_=BigInteger),
        func.min(instance.c.started_at, type_=BigInteger),
        func.max(instance.c.ended_at, type_=BigInteger),
    ).where(instance.c.run_key == bindparam("run_key"), *more)


# Most instances have succeeded. Taken apart, those come in the order of the key and need no sorting.
_SUCCEEDED = _totals(func.min(instance.c.state), instance.c.state == "success").group_by(instance.c.task_id)
_OTHERS = _totals(instance.c.state, instance.c.state.is_distinct_from("success")).group_by(
    *instance.c["task_id", "state"]
)
# Without MATERIALIZED, PostgreSQL starts a process for each half, which takes far longer than reading 1,000 tasks.
_TALLIES = union_all(_SUCCEEDED, select(_OTHERS.cte("others").prefix_with("MATERIALIZED", dialect="postgresql")))


def tallies(connection: Connection, run_key: int) -> Tallies:
    found: Tallies = {}
    for task_id, state, count, index, queued, start, end in connection.execute(_TALLIES, {"run_key": run_key}).all():
        part = Tally({state or NO_STATE: count}, index >= 0, queued and queued / 1e6, start and start / 1e6)
        part.ended = end and end / 1e6
        if found.setdefault(task_id, part) is not part:
            found[task_id].add(part)
    return found


def earlier_tries(connection: Connection, run_key: int, task_ids: Sequence[str]) -> Sequence[Record]:
    """Those of tasks that are not mapped."""
    query = select(earlier_try).where(
        earlier_try.c.run_key == run_key, earlier_try.c.task_id.in_(task_ids), earlier_try.c.map_index == -1
    )
    return connection.execute(query.order_by(earlier_try.c.try_number).limit(2000)).all()


def failures(connection: Connection, run_key: int, limit: int) -> Sequence[Record]:
    query = select(*instance.c["task_id", "map_index", "error"])
    query = query.where(instance.c.run_key == run_key, instance.c.state == "failed")
    return connection.execute(query.order_by(*instance.primary_key).limit(limit)).all()

"""History that comes from another scheduler, as a shard is told of it."""

import hashlib
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from rayflow.protocol.requests import Request
from rayflow.protocol.work import Message, RunPlan
from rayflow.states import DagRunState, DagRunType, TaskInstanceState

Fate = Literal["added", "updated", "unchanged", "kept"]  # The last: Rayflow has run or changed it, and that stands.

_ORIGIN = "imported"


class PastInstance(Message, frozen=True, kw_only=True):
    task_id: str
    map_index: int
    state: TaskInstanceState | None  # A final one, or none if it never ran.
    try_number: int
    max_tries: int
    scheduled_at: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    host: str | None = None
    error: str | None = None
    map_label: str | None = None
    note: str | None = None


class PastRun(Message, frozen=True, kw_only=True):
    run_id: str
    run_type: DagRunType
    state: DagRunState
    run_after: datetime
    logical_date: datetime | None
    data_interval_start: datetime | None
    data_interval_end: datetime | None
    queued_at: datetime
    started_at: datetime | None
    ended_at: datetime
    conf: str
    triggered_by: str | None
    note: str | None
    error: str | None = None
    instances: tuple[PastInstance, ...] = ()


class ImportRuns(Request[list[Fate]], frozen=True, kw_only=True):
    """Store runs that have ended elsewhere, under the DAG's current version. No callback runs and no asset is updated.

    One that an earlier import brought is replaced, unless it has been changed here since.
    """

    dag_id: str
    runs: tuple[PastRun, ...] = ()
    last: RunPlan | None = None  # The schedule goes on after this, unless it is further already.


def mark(run: PastRun, instances: Iterable[tuple[str, int, str | None, int]]) -> str:
    """What an imported run bears: how it ended over there, and how it was stored here."""
    return f"{_ORIGIN} {_digest(run.state.value, run.ended_at.timestamp())} {outcome(run.state, instances)}"


def outcome(state: DagRunState, instances: Iterable[tuple[str, int, str | None, int]]) -> str:
    """A digest of a run's state, and of each instance's task, map index, state and try."""
    return _digest(state.value, sorted((task, index, str(its), tries) for task, index, its, tries in instances))


def is_mark(text: str | None) -> bool:
    return text is not None and text.startswith(f"{_ORIGIN} ")


def has_ended_alike(run: PastRun, its_mark: str) -> bool:
    return its_mark.split()[1] == mark(run, ()).split()[1]


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()

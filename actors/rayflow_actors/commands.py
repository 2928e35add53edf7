"""What the API, the command line and the parser ask of shards, beside `TriggerRun`. Answers follow the commit."""

from datetime import datetime
from typing import Any

from rayflow.protocol.requests import AssetEventInfo, Request
from rayflow.protocol.work import AssetEventDraft, Message, RunInfo


class RunNow(Request[RunInfo], frozen=True, kw_only=True):
    """Run a given version at once, paused or not. If the logical date has a run already, this one gets a suffix."""

    dag_id: str
    version_id: int
    snapshot: str
    logical_date: datetime
    conf: bytes = b"{}"


class SetPaused(Request[None], frozen=True, kw_only=True):
    dag_id: str
    paused: bool


class CancelRun(Request[None], frozen=True, kw_only=True):
    """Fail an unfinished run and stop its tasks."""

    dag_id: str
    run_id: str
    reason: str


class AnswerApproval(Request[dict[str, Any]], frozen=True, kw_only=True):
    """`NotFound`: nothing was asked. `Conflict`: it is too late. `BadInput`: not an allowed answer, or user."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int = -1
    chosen_options: tuple[str, ...]
    params_input: dict[str, Any] = {}
    user: str


class PostAssetEvent(Request[AssetEventInfo], frozen=True, kw_only=True):
    """Any shard takes it."""

    event: AssetEventDraft


class Waiting(Message, frozen=True, kw_only=True):
    task_id: str
    map_index: int
    reason: str
    stuck: bool = False  # It will not start unless someone changes the cluster or a pool.


class Why(Request[list[Waiting]], frozen=True, kw_only=True):
    """Why instances of a run are not running. Without `map_index`, one instance speaks for each task."""

    dag_id: str
    run_id: str
    task_id: str | None = None
    map_index: int | None = None


class DagsChanged(Request[None], frozen=True, kw_only=True):
    """These DAGs' rows have changed; with no ids, any may have. A shard looks only at its own."""

    dag_ids: tuple[str, ...] | None = None


class PoolsChanged(Request[None], frozen=True, kw_only=True):
    pass


class ShardStatus(Message, frozen=True, kw_only=True):
    shard: int
    shards: int
    on_demand: bool  # Started by `rayflow run`: it schedules nothing, and runs only what it is asked to.
    has_dispatcher: bool
    runs: int
    busy_workers: int
    queued: int


class GetStatus(Request[ShardStatus], frozen=True, kw_only=True):
    pass


class CloseIfIdle(Request[bool], frozen=True, kw_only=True):
    """With no run, callback or attempt left, refuse all further work (as `Unavailable`) and answer True."""

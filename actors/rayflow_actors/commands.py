"""What the API, the command line and the parser ask of shards, beside `TriggerRun`. Answers follow the commit."""

from datetime import datetime
from typing import Any, Literal

from rayflow.protocol.requests import AssetEventInfo, Request
from rayflow.protocol.work import AssetEventDraft, Message, RunInfo, RunPlan, Value
from rayflow.rules.backfills import Reprocess
from rayflow.states import DagRunState, TaskInstanceState


class RunNow(Request[RunInfo], frozen=True, kw_only=True):
    """Run a given version at once, whatever the DAG's pause and earlier runs say. A taken run id gets a suffix."""

    dag_id: str
    version_id: int
    snapshot: str
    logical_date: datetime
    conf: bytes = b"{}"
    triggered_by: str = "cli"


class SetPaused(Request[None], frozen=True, kw_only=True):
    dag_id: str
    paused: bool


class SetManyPaused(Request[None], frozen=True, kw_only=True):
    """A shard looks only at its own DAGs, and passes over those that do not exist."""

    dag_ids: tuple[str, ...]
    paused: bool


class CancelRun(Request[None], frozen=True, kw_only=True):
    """Fail an unfinished run and stop its tasks. Its teardowns still run."""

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


class OrdersChanged(Request[None], frozen=True, kw_only=True):
    """A drain has begun or ended."""


class LaneUse(Message, frozen=True, kw_only=True):
    """Tasks that each hold the same while they run."""

    queue: str
    num_cpus: float
    num_gpus: float
    pools: dict[str, int]
    running: int
    queued: int


class ShardStatus(Message, frozen=True, kw_only=True):
    shard: int
    shards: int
    on_demand: bool  # Started by `rayflow run`: it schedules nothing, and runs only what it is asked to.
    has_dispatcher: bool
    runs: int
    busy_workers: int
    queued: int
    is_draining: bool = False
    stalled: str | None = None  # Why work that is due and has room does not start.
    lanes: list[LaneUse] = []
    capacity: dict[str, float] = {}  # The whole cluster's, under Ray's names, such as "CPU" and "GPU".
    # Totals since the shard took its lease. Lag is from when an instance was scheduled until it started.
    commits: int = 0
    commit_seconds: float = 0
    starts: int = 0
    lag_seconds: float = 0


class GetStatus(Request[ShardStatus], frozen=True, kw_only=True):
    pass


class CloseIfIdle(Request[bool], frozen=True, kw_only=True):
    """With no run, callback or attempt left, refuse all further work (as `Unavailable`) and answer True."""


# By hand. Each command is one commit, so a caller with many runs sends them a few hundred at a time.


class Selection(Message, frozen=True, kw_only=True):
    """Some of a run's task instances. A task that a run's version lacks selects nothing in that run."""

    tasks: tuple[tuple[str, int | None], ...] | None = None  # Task ids, each with a map index or None for all.
    upstream: bool = False
    downstream: bool = False
    states: tuple[TaskInstanceState, ...] | None = None  # Applied last.


class Touched(Message, frozen=True, kw_only=True):
    run_id: str
    task_id: str
    map_index: int


class Clear(Request[list[Touched]], frozen=True, kw_only=True):
    """Run instances again. Those that are running are stopped first, and a run that had ended is queued."""

    dag_id: str
    run_ids: tuple[str, ...]
    selection: Selection = Selection()
    on_latest_version: bool = False
    dry_run: bool = False


class Mark(Request[list[Touched]], frozen=True, kw_only=True):
    """Set instances to success, failed or skipped. What their earlier state had kept from running is decided anew."""

    dag_id: str
    run_ids: tuple[str, ...]
    selection: Selection
    state: TaskInstanceState
    dry_run: bool = False


class MarkRun(Request[None], frozen=True, kw_only=True):
    """Success marks every instance. Failed stops the unfinished ones. Queued has an ended run looked at again."""

    dag_id: str
    run_id: str
    state: DagRunState
    reason: str = ""


class SetNote(Request[None], frozen=True, kw_only=True):
    """On a run."""

    dag_id: str
    run_id: str
    note: str | None


class SetNotes(Request[None], frozen=True, kw_only=True):
    """On those of these instances, each a task id and a map index, that the run has."""

    dag_id: str
    run_id: str
    instances: tuple[tuple[str, int], ...]
    note: str | None


class SetXCom(Request[None], frozen=True, kw_only=True):
    """With no value, delete it."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int = -1
    key: str
    value: Value | None


class DeleteRuns(Request[list[int]], frozen=True, kw_only=True):
    """Remove all rows of these runs, and answer with the keys of those removed, whose files the caller then deletes.

    A run is left out if it is unfinished, owes a callback or has a task still exiting, or is another shard's.
    """

    run_keys: tuple[int, ...]


class DeleteDag(Request[None], frozen=True, kw_only=True):
    """Remove a DAG and its versions. `Conflict`: it still has runs."""

    dag_id: str


class PlanSpan(Request[list[RunPlan]], frozen=True, kw_only=True):
    """Have a worker ask a DAG's own timetable for its runs between two dates, both included, up to `limit`."""

    dag_id: str
    start: datetime
    end: datetime
    limit: int


class CreateBackfill(Request[int], frozen=True, kw_only=True):
    """Answers with its id. `Conflict`: the DAG has one under way. `BadInput`: the conf or a task is refused."""

    dag_id: str
    from_date: datetime
    to_date: datetime
    plans: tuple[RunPlan, ...]  # In the order in which to run them. All due, and at most `backfills.MAX_RUNS`.
    conf: bytes = b"{}"
    reprocess: Reprocess = "none"
    max_active_runs: int = 10
    tasks: tuple[str, ...] | None = None  # A new run has only these. In an old one, the others stay as they are.
    downstream: bool = False  # With all that follows `tasks`.
    on_latest_version: bool = True  # For runs that are done again.
    triggered_by: str | None = None


class SteerBackfill(Request[None], frozen=True, kw_only=True):
    """`Conflict`: it is over. Cancelling fails its unfinished runs."""

    dag_id: str
    backfill_id: int
    action: Literal["pause", "resume", "cancel"]

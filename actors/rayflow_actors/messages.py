"""What the parts of the engine say to each other."""

from msgspec import Struct

from rayflow.protocol.requests import Request, TriggerRun
from rayflow.protocol.work import Assignment, Code, Fired, Job, JobResult, Message, Outcome, RunInfo, Trigger
from rayflow.rules.lanes import Lane
from rayflow.rules.placement import Seat

# Worker to shard


class LogPlace(Struct, frozen=True, array_like=True):
    """Where a piece of work's output belongs."""

    run_key: int
    task_id: str
    map_index: int
    try_number: int
    stream: int


class LogChunk(Message, frozen=True, kw_only=True):
    place: LogPlace
    position: int
    size: int
    text: str | None = None
    path: str | None = None


class Work(Struct, frozen=True, array_like=True):
    token: str
    log: LogPlace
    order: Assignment | Job
    dag_id: str


class Report(Struct, frozen=True, array_like=True):
    token: str
    result: Outcome | JobResult
    logs: list[LogChunk]


class Next(Request[Work | None], frozen=True, kw_only=True):
    """Report the last piece of work and wait for another; None says to give the slot back. Safe to repeat."""

    worker_id: str
    lane: Lane
    seat: Seat
    report: Report | None = None
    leaving: bool = False  # It takes nothing more, except the callbacks of the attempt that it reports.


class CheckIn(Request[bool], frozen=True, kw_only=True):
    """Hand in output of work that takes a while. The answer comes within a second: whether to stop that work."""

    worker_id: str
    logs: list[LogChunk] = []


# Shard to dispatcher


class Hello(Request[None], frozen=True, kw_only=True):
    """The first on a connection."""

    shard: int
    address: str


class Employed(Request[None], frozen=True, kw_only=True):
    """The reply to `Welcome`. The dispatcher says `Gone` of each of these workers that is, or that is not its own."""

    shard: int
    shards: int
    workers: dict[str, Lane]
    runs: list[int]  # The keys of those that have not ended.


class Seated(Request[None], frozen=True, kw_only=True):
    worker_id: str
    seat: Seat


class Demand(Request[None], frozen=True, kw_only=True):
    lane: Lane
    wanted: int
    rank: int


class PoolSlots(Request[None], frozen=True, kw_only=True):
    slots: dict[str, int]
    teams: dict[str, str]  # By pool.


class Kill(Request[None], frozen=True, kw_only=True):
    worker_id: str


class RunEnded(Request[None], frozen=True, kw_only=True):
    """Its large values need not stay in memory."""

    run_key: int


# Dispatcher to shard


class Welcome(Request[None], frozen=True, kw_only=True):
    """Only workers whose ids start so may be given work: the end of any other would go unreported."""

    generation: str


class Capacity(Request[None], frozen=True, kw_only=True):
    resources: dict[str, float]
    nodes: list[dict[str, int]]  # What each has, as `slots.amounts`.


class Allowance(Request[None], frozen=True, kw_only=True):
    lane: Lane
    workers: int | None = None  # Any beyond these must give their slots back.
    reason: str | None = None  # Why the lane has fewer than it wants.
    stuck: bool = False


class Vacate(Request[None], frozen=True, kw_only=True):
    """These workers, and no others, are in the way of a larger one, and must go when they have nothing in hand."""

    workers: frozenset[str]


class Gone(Request[None], frozen=True, kw_only=True):
    """A worker's process has ended without returning."""

    worker_id: str
    cause: str
    is_infrastructure: bool = False
    is_out_of_memory: bool = False
    last_output: list[LogChunk] = []


class CannotStart(Request[None], frozen=True, kw_only=True):
    """No worker of this lane can be set up, so its tasks must fail."""

    lane: Lane
    cause: str


# A dispatcher and its successor, which also passes on `Kill`, `RunEnded` and `Employed`


class Retire(Request[None], frozen=True, kw_only=True):
    """The answer follows a `Bequeathed`."""


class Bequeathed(Request[None], frozen=True, kw_only=True):
    workers: dict[str, tuple[Lane, Seat]]


class Left(Request[None], frozen=True, kw_only=True):
    worker_id: str
    death: Gone | None  # None if it returned.


# Shard and triggerer


class Watch(Request[None], frozen=True, kw_only=True):
    """Run a trigger, unless it runs already. Without an attempt it is an asset's watcher."""

    shard: int
    key: str
    trigger: Trigger
    code: Code
    attempt: Assignment | None = None


class Unwatch(Request[None], frozen=True, kw_only=True):
    shard: int
    key: str
    is_killed: bool = False  # Its task was stopped, so the trigger's `on_kill` is due.


class TriggerFired(Request[None], frozen=True, kw_only=True):
    """The triggerer repeats it until it is answered, with the same `number`."""

    key: str
    fired: Fired
    number: int


# Shard to shard


class AssetsArrived(Request[None], frozen=True, kw_only=True):
    """There are new deliveries for these DAGs; with no ids, there may be for any."""

    dag_ids: tuple[str, ...] | None = None


class TriggerRunFor(Request[RunInfo], frozen=True, kw_only=True):
    """A task's `TriggerRun`, passed on to the shard that owns the DAG."""

    dag_id: str
    request: TriggerRun
    attempt_id: str

"""What is failing, late and running now, and how full the cluster is."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection

from rayflow_actors.commands import ShardStatus
from rayflow_storage.listings import pools, runs
from rayflow_storage.listings.paging import Listing, Page, Record
from rayflow_storage.views import history, progress, questions
from rayflow_storage.views.progress import Tally
from rayflow_ui.operations import health
from rayflow_ui.operations.base import Paging
from rayflow_ui.operations.caller import Caller, Role, reads
from rayflow_ui.operations.pools import with_use
from rayflow_ui.operations.views.dags import in_spans, tally_some

COUNTED = 1000

_SHOWN = 6
_LATE_AFTER = timedelta(minutes=1)
_SHARD_PATIENCE = 0.5  # Seconds.


@dataclass(frozen=True)
class Activity:
    failing: list[tuple[Record, Record | None]]  # Runs, each with its first failed instance.
    failing_count: int  # Like `late_count`, at most `COUNTED`.
    late: list[Record]
    late_count: int
    running: list[tuple[Record, Tally | None]]
    unfinished: dict[str, int]
    upcoming: Sequence[Record]
    hours: list[tuple[datetime, Counter[str]]]
    horizon: datetime | None  # Runs that ended before this were not looked at.

    @property
    def busiest_hour(self) -> int:
        return max(counts.total() for _, counts in self.hours)


@dataclass(frozen=True)
class Use:
    name: str
    used: float
    limit: float | None
    waiting: float


@dataclass(frozen=True)
class Cluster:
    problems: list[str]
    shards: list[ShardStatus | None]
    resources: list[Use]
    queues: list[Use]
    pools: list[Use]


@reads(Role.VIEWER)
def get_activity(caller: Caller) -> Activity:
    now, seen = datetime.now(UTC), caller.sight
    hours = [now.replace(minute=0, second=0, microsecond=0) + timedelta(hours=n) for n in range(-23, 1)]
    with caller.read() as connection:
        horizon = history.horizon(connection)
        failing = history.failing(connection, seen, horizon, COUNTED)
        late = history.late(connection, seen, now - _LATE_AFTER, COUNTED)
        running = history.running(connection, seen, _SHOWN)
        tallied = {run.key: Tally.of(tallies.values()) for run, tallies in tally_some(connection, running)}
        ended = in_spans(history.ends_by_quarter(connection, seen, max(hours[0], horizon or hours[0])), hours)
        return Activity(
            failing=[(run, _first_failure(connection, run.key)) for run in failing[:_SHOWN]],
            failing_count=len(failing),
            late=late[:_SHOWN],
            late_count=len(late),
            running=[(run, tallied.get(run.key)) for run in running],
            unfinished=runs.count_unfinished(connection, seen),
            upcoming=history.upcoming(connection, seen, now - _LATE_AFTER, _SHOWN),
            hours=[(hour, ended[number]) for number, hour in enumerate(hours)],
            horizon=horizon,
        )


@reads(Role.VIEWER)
def get_cluster(caller: Caller) -> Cluster:
    """Totals of all teams, which name no DAG. Only an admin may be shown a shard's `stalled`, which may."""
    shards = caller.backend.gateway.statuses(_SHARD_PATIENCE)
    lanes = [lane for shard in shards if shard for lane in shard.lanes]
    capacity = next((shard.capacity for shard in shards if shard), {})
    resources = []
    for name, field in (("CPU", "num_cpus"), ("GPU", "num_gpus")):
        used = sum(lane.running * getattr(lane, field) for lane in lanes)
        waiting = sum(lane.queued * getattr(lane, field) for lane in lanes)
        if capacity.get(name) or waiting:
            resources.append(Use(name, used, capacity.get(name, 0), waiting))
    limits = {name: queue.max_running for name, queue in caller.backend.settings.queues.items()}
    queues = []
    for name in limits | {lane.queue: None for lane in lanes if lane.running or lane.queued}:
        own = [lane for lane in lanes if lane.queue == name]
        queues.append(Use(name, sum(each.running for each in own), limits.get(name), sum(each.queued for each in own)))
    with caller.read() as connection:
        known = with_use(pools.page_of(connection, Page(COUNTED), caller.sight, None)[0], shards)
    busiest = sorted(known, key=lambda pool: -pool.running_slots - pool.scheduled_slots)[:_SHOWN]
    use = [Use(p.name, p.running_slots, None if p.slots < 0 else p.slots, p.scheduled_slots) for p in busiest]
    return Cluster(list(health.problems(shards)), shards, resources, queues, use)


@reads(Role.VIEWER)
def get_questions(caller: Caller, wanted: Paging, *, answered: bool = False) -> Listing:
    """Approvals: those that a task is waiting for, or those that were answered."""
    with caller.read() as connection:
        return questions.page_of(connection, wanted.page, caller.sight, answered=answered)


def _first_failure(connection: Connection, run_key: int) -> Record | None:
    return next(iter(progress.failures(connection, run_key, 1)), None)

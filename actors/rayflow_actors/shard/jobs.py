"""Work that is not a task: callbacks, which are stored until they have run, and questions to users' timetables."""

import logging
from collections import Counter, deque
from collections.abc import Callable
from itertools import islice

from rayflow.protocol.work import DagCallback, Job, JobResult, PlanRun
from rayflow.rules.lanes import JOBS, JOBS_PER_DAG, OWN_LIMITS
from rayflow_actors.shard.desk import Desk, now
from rayflow_storage import jobs
from rayflow_storage.jobs import JobRow

log = logging.getLogger(__name__)

MAX_CRASHES = 3


class Jobs:
    def __init__(self, desk: Desk) -> None:
        self.waiting: dict[str, deque[JobRow]] = {}  # By DAG, in the order of their turns.
        self._taken: dict[JobRow, None] = {}
        self._desk = desk
        self._askers: dict[JobRow, Callable[[JobResult], None]] = {}

    def new(self, job: Job, run_key: int | None) -> JobRow:
        """A job that the caller hands to a worker itself."""
        return JobRow(self._desk.new_key(), run_key, job)

    def add(self, job: Job, run_key: int | None) -> None:
        self.queue(self.new(job, run_key))

    def ask(self, question: PlanRun, hear: Callable[[JobResult], None]) -> None:
        row = self.new(question, None)
        self._askers[row] = hear
        self.queue(row)

    def queue(self, row: JobRow) -> None:
        row.worker_id = None
        self.save(row)
        if isinstance(row.job, DagCallback) and row.job.due and row.job.due > now():
            self._desk.timers.set(row, row.job.due, self._line_up)
        else:
            self._line_up(row)

    def _line_up(self, row: JobRow) -> None:
        self.waiting.setdefault(row.dag_id, deque()).append(row)

    def ready(self) -> int:
        """How many could start now, counting no further than the lane's limit. No DAG may fill the lane."""
        taken = Counter(row.dag_id for row in self._taken)
        first = islice(self.waiting.items(), 2 * OWN_LIMITS[JOBS.queue])
        return sum(min(len(rows), JOBS_PER_DAG - taken[dag_id]) for dag_id, rows in first)

    def take(self) -> JobRow | None:
        taken = Counter(row.dag_id for row in self._taken)
        dag_id = next((dag_id for dag_id in self.waiting if taken[dag_id] < JOBS_PER_DAG), None)
        if dag_id is None:
            return None
        rows = self.waiting.pop(dag_id)
        row = rows.popleft()
        self._taken[row] = None
        if rows:
            self.waiting[dag_id] = rows
        return row

    def save(self, row: JobRow) -> None:
        if not isinstance(row.job, PlanRun):  # A DAG's own row shows when it needs one.
            jobs.save(self._desk.batch, row)

    def done(self, row: JobRow, result: JobResult) -> None:
        self._taken.pop(row, None)
        if hear := self._askers.pop(row, None):
            hear(result)
            return
        if result.error:
            log.warning("A callback of DAG %s failed: %s", row.dag_id, result.error)
        jobs.delete(self._desk.batch, row)

    def crashed(self, row: JobRow, cause: str) -> None:
        self._taken.pop(row, None)
        row.crashes += 1
        if row.crashes < MAX_CRASHES:
            self.queue(row)
        else:
            self.done(row, JobResult(error=cause))

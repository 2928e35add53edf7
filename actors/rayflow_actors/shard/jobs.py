"""Work that is not a task: callbacks, which are stored until they have run, and questions to users' timetables."""

import logging
from collections import deque
from collections.abc import Callable

from rayflow.protocol.work import DagCallback, Job, JobResult, PlanRun
from rayflow_actors.shard.desk import Desk, now
from rayflow_storage import jobs
from rayflow_storage.jobs import JobRow

log = logging.getLogger(__name__)

MAX_CRASHES = 3


class Jobs:
    def __init__(self, desk: Desk) -> None:
        self.ready: deque[JobRow] = deque()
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
            self._desk.timers.set(row, row.job.due, self.ready.append)
        else:
            self.ready.append(row)

    def save(self, row: JobRow) -> None:
        if not isinstance(row.job, PlanRun):  # A DAG's own row shows when it needs one.
            jobs.save(self._desk.batch, row)

    def done(self, row: JobRow, result: JobResult) -> None:
        if hear := self._askers.pop(row, None):
            hear(result)
            return
        if result.error:
            log.warning("A callback of DAG %s failed: %s", row.dag_id, result.error)
        jobs.delete(self._desk.batch, row)

    def crashed(self, row: JobRow, cause: str) -> None:
        row.crashes += 1
        if row.crashes < MAX_CRASHES:
            self.queue(row)
        else:
            self.done(row, JobResult(error=cause))

"""The beginning and the end of one piece of work, whichever worker does it."""

from dataclasses import dataclass

from msgspec.structs import replace

from rayflow.errors import BadInput
from rayflow.protocol.work import (
    Assignment,
    DagCallback,
    Deferred,
    Failed,
    JobResult,
    Missed,
    Outcome,
    Succeeded,
    TaskCallback,
)
from rayflow.rules import placement, slots
from rayflow.rules.instances import Instance
from rayflow.rules.run import assignment, callback_event
from rayflow.states import TaskInstanceState as State
from rayflow_actors import cluster
from rayflow_actors.messages import Gone, LogChunk, LogPlace, RunEnded, Work
from rayflow_actors.shard import assets
from rayflow_actors.shard.desk import Desk, key_in, now, storable, token_for
from rayflow_actors.shard.jobs import Jobs
from rayflow_actors.shard.live import Caller, LiveRun
from rayflow_actors.shard.queues import Queues
from rayflow_actors.shard.runs import Runs
from rayflow_storage import approvals, instances, logs, xcoms
from rayflow_storage.jobs import JobRow


@dataclass(frozen=True, slots=True)
class Attempt:
    work: Work
    live: LiveRun
    instance: Instance


@dataclass(frozen=True, slots=True)
class Errand:
    work: Work
    row: JobRow


class Attempts:
    def __init__(self, desk: Desk, runs: Runs, jobs: Jobs, queues: Queues) -> None:
        self.nodes: list[dict[str, int]] = []
        self._queues = queues
        self.starts, self.lag_seconds = 0, 0.0
        self._desk = desk
        self._runs = runs
        self._jobs = jobs

    def start(self, live: LiveRun, instance: Instance, worker_id: str | None) -> Attempt:
        moment = now()
        self.starts += 1
        self.lag_seconds += (moment - (instance.scheduled_at or moment)).total_seconds()
        live.run.start(instance, token_for(self._desk.new_key()), moment, worker_id)
        self._runs.unsettled[live] = None
        return self.resume(live, instance)

    def resume(self, live: LiveRun, instance: Instance) -> Attempt:
        order = assignment(instance, live.code, live.info, self._queues.is_probe(instance))
        place = LogPlace(live.row.key, order.task_id, order.map_index, order.try_number, key_in(order.attempt_id))
        return Attempt(Work(order.attempt_id, place, order, live.row.dag_id), live, instance)

    def errand(self, row: JobRow, worker_id: str | None) -> Errand:
        if row.worker_id != worker_id:
            row.worker_id = worker_id
            self._jobs.save(row)
        whose: tuple[str, int, int] = logs.RUN_LOG, -1, 0
        if isinstance(row.job, TaskCallback):
            whose = row.job.attempt.task_id, row.job.attempt.map_index, row.job.attempt.try_number
        place = LogPlace(row.run_key or 0, *whose, stream=row.key + row.crashes)
        return Errand(Work(f"{row.key:016x}{worker_id}", place, row.job, row.dag_id), row)

    def caller(self, duty: Attempt | Errand) -> Caller:
        order, run_key = duty.work.order, duty.work.log.run_key
        if isinstance(order, DagCallback):
            return Caller(order.run.dag_id, run_key, order.run)
        attempt = order.attempt if isinstance(order, TaskCallback) else order
        if not isinstance(attempt, Assignment):
            return Caller(attempt.dag_id)
        # Its XComs are its own only until another attempt takes its place.
        live = self._runs.live(attempt.run.dag_id, attempt.run.run_id)
        node = live.run.graph.nodes.get(attempt.task_id) if live else None
        instance = live.run.instances.at(node, attempt.map_path) if live and node else None
        is_latest = live is None or (instance is not None and instance.attempt_id == attempt.attempt_id)
        was_cleared = instance is not None and instance.state in (None, State.RESTARTING)
        writes: dict[str, object] = {"run_key": run_key, "task_id": attempt.task_id, "map_index": attempt.map_index}
        return Caller(attempt.run.dag_id, run_key, attempt.run, writes if is_latest and not was_cleared else None)

    def check(self, result: Outcome | JobResult) -> None:
        """Refuse an outcome that could not be stored, before anything has changed."""
        if isinstance(result, JobResult):
            return
        for key in result.xcoms:
            check_xcom_key(key)
        for draft in result.asset_events if isinstance(result, Succeeded) else ():
            assets.identify(self._desk, draft)

    def end(self, duty: Attempt | Errand, result: Outcome | JobResult) -> JobRow | None:
        """Record a result. Returns the callback that is now owed, which the caller gives to a worker or queues."""
        if isinstance(duty, Errand):
            self._jobs.done(duty.row, result if isinstance(result, JobResult) else JobResult())
            return None
        assert not isinstance(result, JobResult)
        if self._is_current(duty):
            self._record(duty.live, duty.instance, result)
        return self._wind_up(duty)

    def lose(self, duty: Attempt | Errand, news: Gone) -> None:
        if isinstance(duty, Errand):
            self._jobs.crashed(duty.row, news.cause)
            return
        if self._is_current(duty):
            if self._queues.is_probe(duty.instance):
                self._record(duty.live, duty.instance, Missed())  # The task itself had not begun.
            elif news.is_infrastructure:
                duty.live.run.lose(duty.instance, news.cause, now())
            else:
                self._record(duty.live, duty.instance, Failed(error=news.cause, is_out_of_memory=news.is_out_of_memory))
        if callback := self._wind_up(duty):
            self._jobs.queue(callback)

    def save_logs(self, chunks: list[LogChunk]) -> None:
        for chunk in chunks:
            at = chunk.place
            whose = {
                "run_key": at.run_key,
                "task_id": at.task_id,
                "map_index": at.map_index,
                "try_number": at.try_number,
            }
            if at.run_key:
                logs.save(self._desk.batch, whose, at.stream, chunk.position, chunk.size, chunk.text, chunk.path)

    def _is_current(self, attempt: Attempt) -> bool:
        """False once it has been told to stop: what became of its instance is on record already."""
        return attempt.instance.state is State.RUNNING

    def _record(self, live: LiveRun, instance: Instance, outcome: Outcome) -> None:
        desk, moment = self._desk, now()
        if isinstance(outcome, Failed):
            if outcome.lost_scratch:
                if (refusal := self._runs.remake(live, instance, outcome.lost_scratch)) is None:
                    return
                outcome = replace(outcome, error=f"A scratch input is gone. {refusal}", may_retry=False)
            elif outcome.is_out_of_memory and self._queues.is_probe(instance):
                outcome = Missed()
            elif outcome.is_out_of_memory:
                outcome = replace(outcome, error=f"{outcome.error.rstrip()}\n{self._run_out(live, instance)}")
        for key, value in outcome.xcoms.items():
            xcoms.save(desk.batch, instances.key_of(live.row.key, instance), key, value, moment)
        if outcome.rendered or outcome.map_label:
            label, rendered = outcome.map_label, outcome.rendered
            live.notes[instance] = label and storable(label), rendered.decode() if rendered else None
        match outcome:
            case Succeeded():
                for draft in outcome.asset_events:
                    assets.publish(desk, draft, (live, instance))
                if outcome.cached_from:
                    outcome = replace(outcome, cached_from=storable(outcome.cached_from))
            case Failed():
                outcome = replace(outcome, error=storable(outcome.error))
            case Deferred(approval=question) if question:
                approvals.ask(desk.batch, live.row.key, instance, question, moment)
        live.run.report(instance, outcome, moment)

    def _run_out(self, live: LiveRun, instance: Instance) -> str:
        """Let an instance that is out of memory ask for more, if it wants to. Returns what to say of that."""
        lane = self._queues.lane(live, instance)
        factor = instance.node.task.resources.memory_growth or 1
        grown = placement.grown_memory(slots.node_needs(lane), factor, self.nodes)
        said = f"Out of memory: the task had asked for {slots.describe_memory(lane.memory)}."
        if grown <= lane.memory or instance.try_number > instance.max_tries:
            return said
        instance.memo = replace(instance.memo, memory=grown)
        return f"{said} A retry asks for {slots.describe_memory(grown)}."

    def _wind_up(self, attempt: Attempt) -> JobRow | None:
        live, instance = attempt.live, attempt.instance
        if live.row.ended_at:
            self._desk.tell(cluster.DISPATCHER, RunEnded(run_key=live.row.key))  # It may have left values since.
        if instance.state is State.RESTARTING:
            live.run.restart(instance, now())
        live.run.touch(instance)  # Even unchanged, it now lets go of its limits.
        self._runs.unsettled[live] = None
        if event := callback_event(instance):
            assert isinstance(attempt.work.order, Assignment)
            return self._jobs.new(
                TaskCallback(attempt=attempt.work.order, event=event, error=instance.error), live.row.key
            )
        return None


def check_xcom_key(key: str) -> None:
    if not key or len(key) > xcoms.MAX_KEY_LENGTH or "\0" in key:
        raise BadInput(f"An XCom's key has 1 to {xcoms.MAX_KEY_LENGTH} characters and no NUL: {key[:60]!r}")

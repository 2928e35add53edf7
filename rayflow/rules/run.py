"""One run of a DAG as a state machine. Shards and `dag.test()` both drive it.

Call a method for each event, then `take_changes()`, and act on the state that each changed instance is now in:

    scheduled                                  start() it when a worker is there, then report() or lose() it
    up_for_retry, up_for_reschedule, deferred  wake() it at `wake_at`, if that is set
    deferred                                   run `memo.deferred.trigger`, if there is one, and fire() with the result
    no longer running, but its attempt is      stop that attempt; if the instance is restarting, restart() it afterwards

An event costs what its task's edges cost, never the size of the run.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from msgspec.structs import replace

from rayflow.protocol.work import (
    Assignment,
    CallbackEvent,
    Code,
    Deferred,
    Failed,
    Fired,
    Missed,
    Outcome,
    Rescheduled,
    RunInfo,
    Skipped,
    Succeeded,
)
from rayflow.rules.graph import Graph, Node
from rayflow.rules.instances import NO_MEMO, Instance, Instances, MapPath, Memo
from rayflow.rules.mapping import MAX_MAP_LENGTH, NoInstances, expansion
from rayflow.rules.retries import loss_is_free, retry_delay
from rayflow.rules.trigger_rules import Verdict, decide
from rayflow.spec import LONGEST
from rayflow.states import FINISHED, DagRunState, TriggerRule
from rayflow.states import TaskInstanceState as State

_CALLBACK_EVENTS: dict[State | None, CallbackEvent] = {
    State.SUCCESS: "success",
    State.FAILED: "failure",
    State.SKIPPED: "skipped",
    State.UP_FOR_RETRY: "retry",
}


@dataclass(slots=True)
class Changes:
    changed: dict[Instance, None] = field(default_factory=dict)  # An ordered set.
    dropped: list[Instance] = field(default_factory=list)  # Placeholders that have been expanded.
    superseded: list[Instance] = field(default_factory=list)  # Copies of tries that another will follow.
    wiped: list[Instance] = field(default_factory=list)  # Their XComs are void.


def first_instances(graph: Graph, logical_date: datetime | None) -> list[Instance]:
    """What a new run starts with: each task whose own dates allow it."""
    return [
        Instance(node, max_tries=node.task.retry.retries)
        for node in graph.nodes.values()
        if logical_date is None
        or (node.task.start_date or logical_date) <= logical_date <= (node.task.end_date or logical_date)
    ]


def callback_event(instance: Instance) -> CallbackEvent | None:
    """Which of its callbacks an instance is owed, now that an attempt of it has ended."""
    event = _CALLBACK_EVENTS.get(instance.state)
    return event if event in instance.node.task.callbacks else None


def assignment(instance: Instance, code: Code, run: RunInfo, is_probe: bool = False) -> Assignment:
    """The latest attempt of an instance, as a worker is told of it."""
    assert instance.attempt_id is not None and instance.started_at is not None
    return Assignment(
        attempt_id=instance.attempt_id,
        code=code,
        run=run,
        task_id=instance.task_id,
        map_index=instance.map_index,
        map_path=instance.path,
        try_number=instance.try_number,
        max_tries=instance.max_tries,
        started_at=instance.started_at,
        reschedules=instance.memo.reschedules,
        resume=instance.memo.resume,
        fired=instance.memo.fired,
        is_probe=is_probe,
    )


def _span(seconds: float) -> timedelta:
    return timedelta(seconds=max(0, min(LONGEST.total_seconds(), seconds)))


class Run:
    def __init__(
        self,
        graph: Graph,
        instances: Iterable[Instance],
        *,
        changes: Changes | None = None,
        max_map_length: int = MAX_MAP_LENGTH,
    ) -> None:
        """Take up `first_instances`, or stored ones, with any changes made to them. `begin` starts deciding."""
        self.graph = graph
        self.instances = Instances()
        self.held: set[Node] = set()  # Tasks that wait for the previous run.
        self._max_map_length = max_map_length
        self._changes = changes or Changes()
        self._left_out: set[tuple[Node, MapPath]] = set()
        self._undecided: list[tuple[int, MapPath, str]] = []
        for instance in instances:
            self.instances.add(instance)

    def take_changes(self) -> Changes:
        changes, self._changes = self._changes, Changes()
        return changes

    @property
    def verdict(self) -> DagRunState | None:
        """How the run ended, once all its instances have."""
        if self.instances.unfinished:
            return None
        failed = any(node.decides_run and self.instances.of_task(node).bad for node in self.graph.nodes.values())
        return DagRunState.FAILED if failed else DagRunState.SUCCESS

    # Events

    def begin(self, now: datetime, held: Iterable[Node] = ()) -> None:
        """Decide all that can be decided."""
        self.held = set(held)
        for instance in list(self.instances):
            self._leave_out(instance)
            self._reconsider([instance])
        self._settle(now)

    def release(self, node: Node, now: datetime) -> None:
        """The previous run no longer holds this task back."""
        self.held.discard(node)
        self._reconsider(self.instances.under(node))
        self._settle(now)

    def start(self, instance: Instance, attempt_id: str, now: datetime, worker_id: str | None = None) -> None:
        assert instance.state is State.SCHEDULED
        if instance.try_number and instance.memo.resume is None:
            self._changes.wiped.append(instance)
        if not instance.is_mid_try:
            instance.try_number += 1
            instance.started_at, instance.ended_at, instance.error = now, None, None
        elif instance.memo.resume is None and not instance.memo.reschedules:
            instance.started_at = now  # Only a probe came before, and the wait since is no part of the try's time.
        instance.attempt_id, instance.worker_id = attempt_id, worker_id
        self._move(instance, State.RUNNING)

    def report(self, instance: Instance, outcome: Outcome, now: datetime) -> None:
        assert instance.state is State.RUNNING
        memo = instance.memo
        match outcome:
            case Succeeded(lengths=lengths, skip=skip):
                instance.cached_from = outcome.cached_from
                self._finish(instance, State.SUCCESS, now)
                if lengths or skip:
                    instance.memo = Memo(lengths=lengths, skip=skip)
                    self._leave_out(instance)
            case Missed():
                instance.memo = replace(memo, has_missed=True)
                self._schedule(instance, now)
            case Skipped():
                self._finish(instance, State.SKIPPED, now)
            case Failed(error=error, may_retry=may_retry, retry_delay=delay):
                self._fail(instance, error, now, may_retry, None if delay is None else _span(delay))
            case Deferred(resume=resume, wake_at=wake_at, timeout_at=timeout_at):
                deferred = replace(outcome, resume=b"", xcoms={}, rendered=None)
                instance.memo = replace(memo, resume=resume, deferred=deferred, fired=None)
                self._move(instance, State.DEFERRED, min(filter(None, (wake_at, timeout_at)), default=None))
            case Rescheduled(at=at, resume=resume):
                instance.memo = replace(memo, resume=resume, fired=None, reschedules=memo.reschedules + 1)
                self._move(instance, State.UP_FOR_RESCHEDULE, at)
        self._settle(now)

    def lose(self, instance: Instance, cause: str, now: datetime) -> None:
        """The attempt went down with its node or cluster, through no fault of the task."""
        assert instance.state is State.RUNNING
        if loss_is_free(instance.node.task.retry, earlier_losses=instance.memo.losses):
            instance.max_tries += 1
            instance.memo = replace(instance.memo, losses=instance.memo.losses + 1)
            self._fail(instance, cause, now, delay=timedelta(0))
        else:
            self._fail(instance, cause, now)
        self._settle(now)

    def wake(self, instance: Instance, now: datetime) -> None:
        """The instance's `wake_at` has come."""
        if deferred := instance.memo.deferred:
            self.fire(instance, Fired(status="event" if deferred.wake_at == instance.wake_at else "timeout"), now)
        else:
            self._schedule(instance, now)

    def fire(self, instance: Instance, fired: Fired, now: datetime) -> None:
        assert instance.state is State.DEFERRED
        instance.memo = replace(instance.memo, deferred=None, fired=fired)
        self._schedule(instance, now)

    def restart(self, instance: Instance, now: datetime) -> None:
        """The attempt of an instance that was cleared while it ran has exited."""
        assert instance.state is State.RESTARTING
        instance.started_at = None
        self._move(instance, None)
        self._reconsider([instance])
        self._settle(now)

    def abort(self, reason: str, now: datetime, *, started: State = State.FAILED, tear_down: bool = False) -> None:
        """End every unfinished instance: those that run as `started`, the rest as skipped. Teardowns may go on."""
        doomed = [one for one in self.instances if not (tear_down and one.node.task.is_teardown)]
        self._end_all(doomed, reason, now, started)
        self._settle(now)

    @contextmanager
    def revising(self, instances: Collection[Instance], now: datetime) -> Iterator[Changes]:
        """Within this, their states may be changed by hand. What looks at them is then decided again."""
        for instance in instances:
            self.instances.count(instance, -1)
        yield self._changes
        for instance in instances:
            self.instances.count(instance, +1)
        self._reconsider(instances)
        for node, path in {
            (watch.watcher, one.path[: watch.shared]) for one in instances for watch in one.node.watched_by
        }:
            self._reconsider(self.instances.under(node, path))
        self._settle(now)

    # Transitions

    def touch(self, instance: Instance) -> None:
        self._changes.changed[instance] = None

    def _move(self, instance: Instance, state: State | None, wake_at: datetime | None = None) -> None:
        instance.state, instance.wake_at = state, wake_at
        self.touch(instance)

    def _schedule(self, instance: Instance, now: datetime) -> None:
        instance.scheduled_at = now
        self._move(instance, State.SCHEDULED)

    def _finish(self, instance: Instance, state: State, now: datetime, error: str | None = None) -> None:
        instance.started_at = instance.started_at or now
        instance.ended_at, instance.wake_at, instance.error, instance.memo = now, None, error, NO_MEMO
        self.touch(instance)
        self._reconsider(self.instances.finish(instance, state))

    def _fail(
        self, instance: Instance, error: str, now: datetime, may_retry: bool = True, delay: timedelta | None = None
    ) -> None:
        if not may_retry or instance.try_number > instance.max_tries:
            self._finish(instance, State.FAILED, now, error)
            if self.graph.spec.fail_fast:
                others = [other for other in self.instances if not other.node.task.is_teardown]
                self._end_all(others, f"Stopped by fail_fast: task {instance.task_id!r} failed.", now, State.FAILED)
            return
        if delay is None:
            seed = f"{self.graph.spec.dag_id}#{instance.task_id}#{instance.map_index}"
            delay = retry_delay(instance.node.task.retry, try_number=instance.try_number, seed=seed)
        instance.state, instance.ended_at, instance.error = State.FAILED, now, error
        instance.memo = Memo(losses=instance.memo.losses, memory=instance.memo.memory)
        self._changes.superseded.append(copy(instance))
        self._move(instance, State.UP_FOR_RETRY, now + delay)

    def _end_all(self, instances: list[Instance], reason: str, now: datetime, started: State) -> None:
        for instance in instances:
            if instance.state not in FINISHED:
                self._finish(instance, started if instance.state is State.RUNNING else State.SKIPPED, now, reason)

    def _leave_out(self, branch: Instance) -> None:
        for node in filter(None, map(self.graph.nodes.get, branch.memo.skip)):
            # A branch speaks for its own place in a mapping, and for nothing outside it.
            if len(node.scopes) >= len(branch.path):
                self._left_out.add((node, branch.path))
                self._reconsider(self.instances.under(node, branch.path))

    # Decisions

    def _reconsider(self, instances: Iterable[Instance]) -> None:
        for instance in instances:
            if instance.state is None:
                heapq.heappush(self._undecided, (instance.node.position, instance.path, instance.task_id))

    def _settle(self, now: datetime) -> None:
        # Upstream tasks go first, so that each verdict sees all that this event does above it.
        while self._undecided:
            _, path, task_id = heapq.heappop(self._undecided)
            instance = self.instances.at(self.graph.nodes[task_id], path)
            if instance and instance.state is None:
                self._decide(instance, now)

    def _decide(self, instance: Instance, now: datetime) -> None:
        node = instance.node
        if instance.is_placeholder and len(instance.path) not in node.watches:
            self._expand(instance, now)  # A literal length waits for nothing.
            return
        match self._judge(instance):
            case Verdict.UPSTREAM_FAILED:
                self._finish(instance, State.UPSTREAM_FAILED, now)
            case Verdict.SKIP if not (node in self.held and node.task.wait_for_past_depends_before_skipping):
                self._finish(instance, State.SKIPPED, now)
            case Verdict.RUN if node not in self.held:
                self._proceed(instance, now)

    def _judge(self, instance: Instance) -> Verdict:
        node, path, seen_by = instance.node, instance.path, self.instances.seen_by
        if self._left_out and any((node, path[:depth]) in self._left_out for depth in range(len(path) + 1)):
            return Verdict.SKIP
        rule = node.task.trigger_rule
        verdict = decide(rule, seen_by(instance, "upstream"), setups := seen_by(instance, "direct_setup"))
        if "indirect_setup" in node.watches and rule is not TriggerRule.ALWAYS:
            gate = decide(TriggerRule.ALL_SUCCESS, seen_by(instance, "indirect_setup"), setups)
            if gate is not Verdict.RUN and (gate is not Verdict.WAIT or verdict is Verdict.RUN):
                return gate
        if verdict is Verdict.RUN and seen_by(instance, "torn_down").unfinished:
            return Verdict.WAIT
        return verdict

    def _proceed(self, instance: Instance, now: datetime) -> None:
        if instance.is_placeholder:
            if not self.instances.seen_by(instance, len(instance.path)).unfinished:
                self._expand(instance, now)
        elif instance.node.task.empty:
            instance.try_number += 1
            self._finish(instance, State.SUCCESS, now)
        else:
            self._schedule(instance, now)

    def _expand(self, cause: Instance, now: datetime) -> None:
        """Expand a placeholder's next scope, for all tasks in that scope at once."""
        length = expansion(cause, self.graph, self.instances, limit=self._max_map_length)
        for node in cause.node.scopes[len(cause.path)].nodes:
            placeholder = self.instances.at(node, cause.path)
            if placeholder is None:
                continue
            if isinstance(length, NoInstances):
                if placeholder.state is None:
                    self._finish(placeholder, length.state, now, length.reason)
                continue
            self.instances.remove(placeholder)
            self._changes.changed.pop(placeholder, None)
            self._changes.dropped.append(placeholder)
            for index in range(length):
                path = (*cause.path, index)
                child = placeholder.below(path, self.instances.next_index(node, path))
                self.instances.add(child)
                self.touch(child)
                self._reconsider([child])

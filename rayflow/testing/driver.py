"""Drives the rules and a `Runner` in one thread, as a shard and its workers do between them."""

from __future__ import annotations

import heapq
import itertools
import queue
import re
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Literal

from msgspec.structs import replace

from rayflow.protocol.requests import Link
from rayflow.protocol.work import (
    Assignment,
    Code,
    DagCallback,
    Deferred,
    Fired,
    Outcome,
    RunInfo,
    Succeeded,
    TaskCallback,
)
from rayflow.rules.graph import Graph
from rayflow.rules.instances import Instance
from rayflow.rules.run import Run, assignment, callback_event, first_instances
from rayflow.runtime.runner import Runner
from rayflow.spec import DagSpec
from rayflow.states import FINISHED, DagRunState
from rayflow.states import TaskInstanceState as State
from rayflow.testing.result import FinishedRun
from rayflow.testing.world import MemoryLink, World

_NOBODY = "dag.test() has nobody to ask for an approval. Pass the task over with mark_success_pattern."


def _now() -> datetime:
    return datetime.now(UTC)


class Driver:
    def __init__(
        self, spec: DagSpec, code: Code, info: RunInfo, runner: Runner, world: Callable[[RunInfo, Run], World] = World
    ) -> None:
        graph = Graph(spec)
        self._spec, self._code, self._runner = spec, code, runner
        self._run = Run(graph, first_instances(graph, info.logical_date))
        self._world = world(info, self._run)
        self._numbers = itertools.count(1)
        self._ready: deque[Instance] = deque()
        # Each wait names the attempt that began it, and is void if its instance has moved on since.
        self._timers: list[tuple[datetime, int, Instance, str | None]] = []
        self._fired: queue.SimpleQueue[tuple[Instance, str | None, Fired]] = queue.SimpleQueue()

    def run_to_end(self, passed_over: re.Pattern[str] | None = None) -> FinishedRun:
        timeout = self._spec.dagrun_timeout
        deadline = None if timeout is None else _now() + timeout
        if "running" in self._spec.callbacks:
            self._call_back("running", "started")
        self._run.begin(_now())
        self._act()
        while (state := self._run.verdict) is None:
            if deadline and _now() >= deadline:
                self._run.abort("The run took longer than its dagrun_timeout.", _now(), started=State.SKIPPED)
                self._act()
                return self._end(DagRunState.FAILED, "timed_out")
            if not self._ready:
                self._wait(deadline)
            elif (instance := self._ready.popleft()).state is State.SCHEDULED:
                self._attempt(instance, bool(passed_over and passed_over.fullmatch(instance.task_id)))
            self._act()
        return self._end(state, "success" if state is DagRunState.SUCCESS else "task_failure")

    def watch(self, deferred: Deferred, attempt: Assignment, link: Link, emit: Callable[[Fired], None]) -> None:
        """Run a trigger beside the tasks, one of which may be what it waits for."""
        from rayflow.runtime.triggers import run_inline

        trigger, limit = deferred.trigger, deferred.timeout_at
        assert trigger is not None
        seconds = None if limit is None else (limit - _now()).total_seconds()
        threading.Thread(target=lambda: emit(run_inline(trigger, link, attempt, seconds)), daemon=True).start()

    def _attempt(self, instance: Instance, passed_over: bool) -> None:
        world = self._world
        self._run.start(instance, str(next(self._numbers)), _now())
        self._act()
        work, link = assignment(instance, self._code, world.info), MemoryLink(world, instance)
        world.spill.instance = f"{instance.map_index + 1}-{instance.task_id}"
        outcome: Outcome = Succeeded() if passed_over else self._runner.run(work, link, world.spill)
        world.xcoms(instance.task_id, instance.map_index).update(outcome.xcoms)
        for draft in outcome.asset_events if isinstance(outcome, Succeeded) else ():
            world.emit(draft, instance)
        self._run.report(instance, outcome, _now())
        if (event := callback_event(instance)) and not passed_over:
            self._runner.run_job(TaskCallback(attempt=work, event=event, error=instance.error), link, world.spill)

    def _act(self) -> None:
        changes = self._run.take_changes()
        for instance in changes.wiped:
            self._world.xcoms(instance.task_id, instance.map_index).clear()
        for instance in changes.changed:
            self._show(instance)
            if instance.state is State.SCHEDULED:
                self._ready.append(instance)
            elif instance.wake_at is not None:
                due = _now() if instance.state is State.UP_FOR_RETRY else instance.wake_at
                heapq.heappush(self._timers, (due, next(self._numbers), instance, instance.attempt_id))
            if (deferred := instance.memo.deferred) and deferred.wake_at is None:
                emit = partial(self._note_fired, instance, instance.attempt_id)
                if deferred.approval and deferred.approval.defaults and deferred.timeout_at:
                    emit(Fired(status="timeout"))  # Nobody can answer, so the wait would change nothing.
                elif deferred.trigger is None:
                    emit(Fired(status="error", error=_NOBODY))
                else:
                    work = assignment(instance, self._code, self._world.info)
                    self.watch(deferred, work, MemoryLink(self._world, instance), emit)

    def _note_fired(self, instance: Instance, attempt_id: str | None, fired: Fired) -> None:
        self._fired.put((instance, attempt_id, fired))

    def _wait(self, deadline: datetime | None) -> None:
        """Until a trigger fires or the next timer is due."""
        while self._timers and not _still_waits(*self._timers[0][2:]):
            heapq.heappop(self._timers)
        until = min(filter(None, (deadline, self._timers[0][0] if self._timers else None)), default=None)
        with suppress(queue.Empty):
            seconds = None if until is None else max((until - _now()).total_seconds(), 0)
            instance, attempt_id, fired = self._fired.get(timeout=seconds)
            if _still_waits(instance, attempt_id):
                self._run.fire(instance, fired, _now())
            return
        if self._timers and self._timers[0][0] <= _now():
            self._run.wake(heapq.heappop(self._timers)[2], _now())

    def _end(self, state: DagRunState, reason: str) -> FinishedRun:
        world = self._world
        world.info = replace(world.info, state=state, end_date=_now())
        event: Literal["success", "failure"] = "success" if state is DagRunState.SUCCESS else "failure"
        if event in self._spec.callbacks:
            self._call_back(event, reason)
        print(f"{self._spec.dag_id}: {state}")
        return FinishedRun(world)

    def _call_back(self, event: Literal["running", "success", "failure"], reason: str) -> None:
        job = DagCallback(code=self._code, run=self._world.info, event=event, reason=reason)
        self._runner.run_job(job, MemoryLink(self._world, None), self._world.spill)

    def _show(self, instance: Instance) -> None:
        if instance.state not in (None, State.SCHEDULED, State.RUNNING):
            place = "".join(f"[{index}]" for index in instance.path)
            # A failure of the task's own has printed its traceback already.
            why = f" ({instance.error})" if instance.error and instance.attempt_id is None else ""
            print(f"  {instance.task_id}{place}: {instance.state}{why}")


def _still_waits(instance: Instance, attempt_id: str | None) -> bool:
    return instance.attempt_id == attempt_id and instance.state not in (*FINISHED, State.SCHEDULED)

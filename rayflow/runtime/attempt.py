"""One attempt at a task instance, step by step."""

from __future__ import annotations

import bdb
import os
import threading
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from types import GeneratorType
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from rayflow import exceptions, extensions
from rayflow.errors import NotFound
from rayflow.extensions import listeners, plugins, policies
from rayflow.protocol.requests import Keep, Link, ScratchLost, Spill
from rayflow.protocol.work import (
    RETURN_KEY,
    Assignment,
    Failed,
    Missed,
    Outcome,
    Rescheduled,
    Skipped,
    Succeeded,
    Value,
)
from rayflow.runtime import reports, values, waiting
from rayflow.runtime.context import context_variables, task_context
from rayflow.runtime.loaded import Loaded
from rayflow.runtime.out_of_memory import is_out_of_memory
from rayflow.runtime.signals import Stopper, exit_if_forked, stopped, time_limit
from rayflow.runtime.task_instance import TaskInstance
from rayflow.runtime.xcoms import Memory, XComs
from rayflow.sdk.assets import Metadata
from rayflow.sdk.context import use_context
from rayflow.sdk.masking import known_secrets, redact
from rayflow.sdk.operator import BaseOperator
from rayflow.sdk.params import process_params
from rayflow.sdk.retry_policy import RetryAction, consult
from rayflow.states import TaskInstanceState as State
from rayflow.timetables.base import plain_time

if TYPE_CHECKING:
    from rayflow.protocol.ml import Cached
    from rayflow.runtime.caching import CachedCall

_FINAL = (exceptions.AirflowFailException, exceptions.AirflowSensorTimeout, exceptions.AirflowTaskTerminated)
_LABEL_LIMIT = 250


class Attempt:
    def __init__(
        self, assignment: Assignment, loaded: Loaded, link: Link, spill: Spill, memory: Memory, stopper: Stopper
    ) -> None:
        if assignment.task_id not in loaded.dag.task_dict:
            raise NotFound(f"{assignment.code.file} no longer makes task {assignment.task_id!r} when it is executed.")
        self.assignment = assignment
        self.loaded = loaded
        self.task: Any = loaded.dag.task_dict[assignment.task_id]  # Until `prepare` makes our own.
        self.xcoms = XComs(assignment, loaded.dag, link, spill, memory)
        self.ti = TaskInstance(assignment, self.task, self.xcoms)
        self.ti.pause = self._pause
        self.context: dict[str, Any] = {}
        self.error: BaseException | None = None
        self._stopper = stopper
        self._resume: waiting.Resume | None = None
        self._sensor: waiting.SensorState | None = None
        self._cached: CachedCall | None = None
        self._rendered: bytes | None = None
        self._masked: tuple[str, ...] = ()  # The secrets that were known when that was made.
        self._extensions = extensions.installed()

    def run(self) -> Outcome:
        with use_context(self.context):
            try:
                outcome = self._stopper.guard(self._steps)
            except BaseException as error:
                outcome = self._settle(error)
            if self._stopper.close() and not isinstance(outcome, Failed):
                outcome = self._fail(stopped())  # `on_kill` may have made it return early, as if it were done.
            if self._extensions.listeners:
                listeners.tell("before_stopping", component=self.ti)
            return self._annotate(outcome)

    def release(self) -> None:
        """Break the cycles, so that large inputs are freed now and not at some later garbage collection."""
        if self.loaded.is_live:
            return  # A test may have kept the context to look at.
        self.context.clear()
        self.task = self.ti.task = self.error = self._sensor = self._cached = None
        del self.ti.pause

    def _steps(self) -> Outcome:
        if self._extensions.listeners:
            listeners.tell("on_starting", component=self.ti)
        if self.assignment.is_probe:
            return self._probe()
        self._begin()
        self._stopper.on_stop = self._kill
        self._before_execute()
        if self._cached is None:
            result = self._work(self.context)
            self._label(final=True)
            return self._succeed(self._encode(result, "scratch" if self.task._scratch else "run"))
        if found := self._cached.look_up():
            return self._reuse(found)
        with self._cached.running() as context:
            result = self._work(context)
        self._label(final=True)
        xcoms = self._encode(result, "cache")
        if not self._stopper.requested:  # It may have returned early.
            self._cached.store(xcoms)
        return self._succeed(xcoms)

    def _begin(self) -> None:
        self.prepare(may_cache=self.assignment.resume is None)
        self._restore()
        self._rendered, self._masked = reports.rendered_fields(self.task), known_secrets()
        self._label(final=False)

    def _probe(self) -> Outcome:
        from rayflow.runtime.caching import is_bypassed

        try:
            if not is_bypassed(self.ti):
                self._begin()
            found = self._cached and self._cached.look_up(is_probe=True)
        except Exception:  # It may be for want of the task's resources. If not, it happens again there.
            return Missed()
        if not found:
            return Missed()
        self._before_execute()
        return self._reuse(found)

    def _reuse(self, found: Cached) -> Succeeded:
        reports.log(f"The result comes from the cache. It was made by {found.source}.")
        return Succeeded(xcoms=found.xcoms, lengths=found.lengths, cached_from=found.source)

    def fill_context(self) -> None:
        self.ti.context = self.context
        self.context.update(task_context(self.loaded, self.ti))
        self.context["params"] = process_params(self.loaded.dag, self.task, self.ti.dag_run.conf)

    def prepare(self, *, may_cache: bool = False) -> None:
        """Make the context and a rendered operator of our own."""
        self.fill_context()
        ti, context = self.ti, self.context
        self.task = ti.task = context["task"] = self.task.for_attempt(context)
        context["inlets"], context["outlets"] = self.task.inlets, self.task.outlets
        os.environ.update(context_variables(ti, context))
        if self._extensions.policies:
            os.environ.update(policies.context_variables(self._extensions.policies, context))
        if self._extensions.links:
            plugins.add_links(self._extensions.links, self.task)
        if may_cache and self.task._cache:
            from rayflow.runtime.caching import CachedCall

            self._cached = CachedCall(ti, self.xcoms)
            self._cached.hold_inputs()
        self.task.render_template_fields(context)

    def _restore(self) -> None:
        """Take up what an earlier attempt of this try left."""
        if self.assignment.resume is not None:
            resume = self._resume = values.loads(self.assignment.resume)
            self.xcoms.lengths, self.ti.pauses = resume.lengths, resume.pauses
            vars(self.task).update({name: values.loads(data) for name, data in resume.attributes.items()})
        if waiting.SensorState.can_pause(self.task, self.loaded.code) and not self._is_after_deferral:
            self._sensor = waiting.SensorState(self.task, self.loaded.code)

    @property
    def _is_after_deferral(self) -> bool:
        return self._resume is not None and self._resume.method is not None

    def _before_execute(self) -> None:
        task, context = self.task, self.context
        if self._resume is not None and not self._is_after_deferral:
            return  # A paused sensor goes on as if it had only slept.
        if self._extensions.listeners:
            listeners.tell("on_task_instance_running", previous_state=State.QUEUED, task_instance=self.ti)
        if task._pre_execute_hook is not None:
            self._finish_call(task._pre_execute_hook(context))
        self._finish_call(task.pre_execute(context))
        self.call_each(task.on_execute_callback)

    def _work(self, context: Any) -> Any:
        task, result = self.task, self._execute(context)
        if task._post_execute_hook is not None:
            self._finish_call(task._post_execute_hook(context, result))
        if type(task).post_execute is not BaseOperator.post_execute:
            self._finish_call(task.post_execute(context, result))
        return result

    def _execute(self, context: Any) -> Any:
        limit: timedelta | None = self.task.execution_timeout
        if limit is None:
            return self._call_operator(context)
        left = limit if self._resume is None else self.assignment.started_at + limit - datetime.now(UTC)
        try:
            with time_limit(left.total_seconds(), f"The task ran for longer than its execution_timeout of {limit}."):
                return self._call_operator(context)
        except exceptions.AirflowTaskTimeout:
            self._kill()
            raise

    def _call_operator(self, context: Any) -> Any:
        task, fired = self.task, self.assignment.fired
        if self._resume is not None and fired is not None:
            return self._finish_call(waiting.resume_deferred(task, self._resume, fired, context))
        if task.start_from_trigger and task.start_trigger_args is not None:
            raise waiting.start_from_trigger(task)
        return self._finish_call(task.execute(context=context))

    def _finish_call(self, result: Any) -> Any:
        """A method that yields `Metadata` has not run yet when it is called."""
        exit_if_forked(self.loaded.process, None)
        while isinstance(result, GeneratorType):
            try:
                yielded = next(result)
            except StopIteration as stop:
                return stop.value
            if not isinstance(yielded, Metadata):
                raise TypeError(f"A task may yield only Metadata, not a {type(yielded).__name__}. Return its result.")
            yielded.record(self.context["outlet_events"])
        return result

    def _label(self, *, final: bool) -> None:
        """The template may name things that the task puts in its context, so only the last go must work."""
        if (template := self.context.get("map_index_template")) is not None:
            from rayflow.sdk.jinja import render, shared_environment

            try:
                label = render(shared_environment(self.loaded.dag, False).from_string(template), self.context)
            except Exception:
                if final:
                    raise
            else:
                self.ti.rendered_map_index = label

    def _encode(self, result: Any, keep: Keep) -> dict[str, Value]:
        task = self.task
        if not task.do_xcom_push:
            result = None
        if RETURN_KEY in task.expanded_keys and not task.mapping_depth and values.length(result) < 0:
            raise TypeError(f"Other tasks expand over this result, so it must be a list or a dict, not {type(result)}.")
        if result is None:
            return {}
        if task.multiple_outputs and not isinstance(result, Mapping):
            raise TypeError(f"With multiple_outputs the result must be a dict, not a {type(result).__name__}.")
        outputs = {**result, RETURN_KEY: result} if task.multiple_outputs else {RETURN_KEY: result}
        return {key: self.xcoms.encode(key, value, keep) for key, value in outputs.items()}

    def _succeed(self, xcoms: dict[str, Value], skip: tuple[str, ...] = ()) -> Succeeded:
        events = self.context["outlet_events"].drafts(self.task.outlets) if self.task.outlets else ()
        return Succeeded(xcoms=xcoms, lengths=self.xcoms.lengths, skip=skip, asset_events=events)

    # Other ways to end

    def _settle(self, error: BaseException) -> Outcome:
        if self.loaded.is_live and isinstance(error, KeyboardInterrupt | bdb.BdbQuit):
            raise error
        try:
            return self._stopper.guard(lambda: self._interpret(error))
        except BaseException as second:  # Such as a trigger whose arguments have no pickle.
            return self._fail(error if self._stopper.requested else second)

    def _interpret(self, error: BaseException) -> Outcome:
        self._label(final=False)
        limit = self.task.execution_timeout
        deadline = None if limit is None else self.assignment.started_at + limit
        match error:
            case exceptions.DownstreamTasksSkipped():
                return self._succeed({}, tuple(error.tasks))
            case exceptions.AirflowSkipException():
                reason = redact(str(error))
                reports.log(f"Skipped: {reason}" if reason else "Skipped.")
                return Skipped(reason=reason)
            case ScratchLost(args=[path]):
                reports.log(text := "A scratch input is gone, so the task that made it runs again.")
                return Failed(error=text, lost_scratch=path)
            case exceptions.TaskDeferred():
                return waiting.deferral(error, self.xcoms.lengths, deadline)
            case exceptions.AirflowRescheduleException():
                return Rescheduled(at=plain_time(error.reschedule_date))
            case waiting.Paused(until=until, attributes=attributes):
                resume = waiting.Resume(self.xcoms.lengths, pauses=self.ti.pauses, attributes=attributes)
                return Rescheduled(at=min(until, deadline or until), resume=values.dumps(resume))
        failed = self._fail(error)
        if isinstance(error, _FINAL):
            return replace(failed, may_retry=False)
        return failed if self.task.retry_policy is None else self._apply_policy(failed, error)

    def _fail(self, error: BaseException) -> Failed:
        self.error = error
        text = self.loaded.describe(error)
        reports.log(text)
        return Failed(error=text, is_out_of_memory=is_out_of_memory(error))

    def _apply_policy(self, failed: Failed, error: BaseException) -> Outcome:
        ti, now = self.ti, datetime.now(UTC)
        facts = {"try_number": ti.try_number, "max_tries": ti.max_tries, "context": self.context}
        decision = consult(self.task.retry_policy, exception=error, **facts)
        delay = decision.retry_delay
        if decision.action is not RetryAction.DEFAULT:
            reason = f": {decision.reason}" if decision.reason else "."
            reports.log(redact(f"The retry policy says {decision.action.value}{reason}"))
        if decision.allows_reschedule(so_far=ti.reschedules, elapsed=now - ti.start_date):
            return Rescheduled(at=now + (self.task.retry_delay if delay is None else delay))
        if decision.action is RetryAction.RETRY and delay is not None:
            return replace(failed, retry_delay=delay.total_seconds())
        return replace(failed, may_retry=decision.action is not RetryAction.FAIL)

    def _annotate(self, outcome: Outcome) -> Outcome:
        """Add what pages show about the attempt, however it ended."""
        task = self.task
        if isinstance(outcome, Missed) or (isinstance(outcome, Failed) and outcome.lost_scratch):
            return outcome  # It has not really been tried.
        if task is not self.loaded.dag.task_dict[self.ti.task_id]:
            with self.loaded.logging_errors():
                task.publish_links(self.context)
            if task.overwrite_rtif_after_execution:
                with self.loaded.logging_errors():
                    self._rendered = reports.rendered_fields(task)
        if self._rendered and self._masked is not known_secrets():
            self._rendered = reports.masked_again(self._rendered)
        label = self.ti.rendered_map_index
        label = None if label is None else redact(label)[:_LABEL_LIMIT]
        return replace(outcome, rendered=self._rendered, map_label=label)

    # Called from users' code, or beside it

    def call_each(self, callbacks: list[Callable[..., Any]]) -> None:
        """A callback's error changes nothing, and does not hold the next one up."""
        for callback in callbacks:
            with self.loaded.logging_errors():
                self._finish_call(callback(self.context))

    def _kill(self) -> None:
        self._stopper.on_stop = None
        with self.loaded.logging_errors():
            self.task.on_kill()

    def _pause(self, until: datetime) -> None:
        self.ti.pauses += 1
        until = plain_time(until)
        seconds = (until - datetime.now(UTC)).total_seconds()
        if seconds > waiting.SHORT_WAIT and self._sensor and threading.current_thread() is threading.main_thread():
            saved = self._sensor.save(self._resume.attributes if self._resume else {})
            if saved is not None and not self.loaded.reach(self.ti.task_id).changed():
                raise waiting.Paused(until, saved)
        time.sleep(max(seconds, 0))

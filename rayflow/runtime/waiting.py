"""How a try gives its worker up, and how it goes on afterwards."""

from __future__ import annotations

import pkgutil
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from rayflow.exceptions import AirflowException, AirflowSkipException, TaskDeferred
from rayflow.protocol.lookups import Seal
from rayflow.protocol.work import Deferred, Fired, Trigger
from rayflow.runtime import values
from rayflow.runtime.link import current_link
from rayflow.runtime.reach import Reach
from rayflow.runtime.usercode import UserCode
from rayflow.sdk.masking import redact
from rayflow.sdk.operator import STRUCTURE
from rayflow.sdk.triggers import BaseTaskEndEvent, TriggerEvent
from rayflow.states import TaskInstanceState
from rayflow.timetables.base import plain_time

SHORT_WAIT = 1.0  # Seconds. A shorter pause costs less than handing the worker back.
_LARGEST_ATTRIBUTE = 1024 * 1024
_SHARED_ATTRIBUTES = STRUCTURE | {"_mapped_from", "_from_xcoms"}


@dataclass
class Resume:
    """What one attempt of a try leaves for the next."""

    lengths: dict[str, int]
    # After a deferral:
    method: str | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    wake_event: Any = None
    # After a sensor's pause:
    pauses: int = 0
    attributes: dict[str, bytes] = field(default_factory=dict)


class Paused(BaseException):
    """Unwinds a sensor that goes on in a later attempt."""

    def __init__(self, until: datetime, attributes: dict[str, bytes]) -> None:
        self.until, self.attributes = until, attributes


def deferral(signal: TaskDeferred, lengths: dict[str, int], deadline: datetime | None) -> Deferred:
    trigger: Any = signal.trigger
    resume = Resume(lengths, signal.method_name, dict(signal.kwargs or {}))
    wait: dict[str, Any]
    if (wake_at := getattr(trigger, "wake_at", None)) is not None:
        resume.wake_event, wait = trigger.wake_event(), {"wake_at": plain_time(wake_at)}
    elif (approval := getattr(trigger, "approval", None)) is not None:
        wait = {"approval": replace(approval, subject=redact(approval.subject), body=redact(approval.body))}
    else:
        classpath, kwargs = trigger.serialize()
        sealed = current_link().call(Seal(data=values.dumps(kwargs)))
        wait = {"trigger": Trigger(classpath=classpath, kwargs=sealed)}
    limits = [] if deadline is None else [deadline]
    if (timeout := signal.timeout) is not None:
        limits.append(datetime.now(UTC) + (timeout if isinstance(timeout, timedelta) else timedelta(seconds=timeout)))
    return Deferred(resume=values.dumps(resume), timeout_at=min(limits, default=None), **wait)


def start_from_trigger(task: Any) -> TaskDeferred:
    start = task.start_trigger_args
    trigger = pkgutil.resolve_name(start.trigger_cls)(**(start.trigger_kwargs or {}))
    return TaskDeferred(trigger=trigger, method_name=start.next_method, kwargs=start.next_kwargs, timeout=start.timeout)


def resume_deferred(task: Any, resume: Resume, fired: Fired, context: Any) -> Any:
    if fired.status != "event":
        error = "Trigger timeout" if fired.status == "timeout" else fired.error
        return task.resume_execution("__fail__", {"error": error}, context)
    event = resume.wake_event if fired.answer is None else fired.answer
    if fired.payload is not None:
        event = values.loads(fired.payload)
    if not isinstance(event, BaseTaskEndEvent):
        payload = event.payload if isinstance(event, TriggerEvent) else event
        return task.resume_execution(resume.method, {**resume.kwargs, "event": payload}, context)
    for key, value in (event.xcoms or {}).items():
        context["ti"].xcom_push(key, value)
    if event.task_instance_state is TaskInstanceState.SUCCESS:
        return None
    error_type = AirflowSkipException if event.task_instance_state is TaskInstanceState.SKIPPED else AirflowException
    raise error_type(f"The trigger ended the task as {event.task_instance_state}.")


class SensorState:
    """A sensor's attributes before it pokes, to tell later which of them a pause must carry over."""

    def __init__(self, task: Any, code: UserCode) -> None:
        self._task = task
        self._before = {name: (value, Reach([value], code)) for name, value in _own_attributes(task)}

    @staticmethod
    def can_pause(task: Any, code: UserCode) -> bool:
        """`execute` is called again after a pause, so it must not be one that does other work, such as start a job.

        Providers override it to choose between poking and deferring, which is safe to repeat.
        """
        return getattr(task, "_is_sensor", False) and all(
            cls.__module__.startswith("rayflow.") or (not code.defines(cls) and _chooses_deferral(vars(cls)["execute"]))
            for cls in type(task).__mro__
            if "execute" in vars(cls)
        )

    def save(self, carried: dict[str, bytes]) -> dict[str, bytes] | None:
        """The pickles of what must be carried over, or None if something has none, or too large a one."""
        task, saved = self._task, {}
        for name, value in _own_attributes(task):
            before, reach = self._before.get(name, (None, None))
            changed = name in carried or reach is None or value is not before or reach.changed()
            # Templates are rendered again, and could give something else then, so they are kept where that is cheap.
            if changed or name in task.template_fields:
                if (data := _small_pickle(value)) is not None:
                    saved[name] = data
                elif changed and not isinstance(getattr(type(task), name, None), cached_property):
                    return None
        return saved


def _chooses_deferral(execute: Any) -> bool:
    return "deferrable" in getattr(getattr(execute, "__code__", None), "co_names", ())


def _own_attributes(task: Any) -> list[tuple[str, Any]]:
    return [(name, value) for name, value in vars(task).items() if name not in _SHARED_ATTRIBUTES]


def _small_pickle(value: object) -> bytes | None:
    try:
        data = values.dumps(value)
    except Exception:
        return None
    return data if len(data) <= _LARGEST_ATTRIBUTE else None

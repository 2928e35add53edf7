"""Triggers: what a deferred task waits for. They run as coroutines on the triggerer, many to a thread."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from rayflow.sdk.logging_mixin import LoggingMixin
from rayflow.states import TaskInstanceState


@dataclass
class StartTriggerArgs:
    """The deferral with which a task begins if it has `start_from_trigger`."""

    trigger_cls: str
    next_method: str
    trigger_kwargs: dict[str, Any] | None = None
    next_kwargs: dict[str, Any] | None = None
    timeout: timedelta | None = None


@dataclass
class TriggerEvent:
    """Resumes the task, whose method gets the payload as `event`."""

    payload: Any = None


class BaseTaskEndEvent(TriggerEvent):
    """Ends the task in a state, without calling its method."""

    task_instance_state: TaskInstanceState

    def __init__(self, *, xcoms: dict[str, Any] | None = None) -> None:
        super().__init__(self.task_instance_state.value)
        self.xcoms = xcoms


class TaskSuccessEvent(BaseTaskEndEvent):
    task_instance_state = TaskInstanceState.SUCCESS


class TaskFailedEvent(BaseTaskEndEvent):
    task_instance_state = TaskInstanceState.FAILED


class TaskSkippedEvent(BaseTaskEndEvent):
    task_instance_state = TaskInstanceState.SKIPPED


class BaseTrigger(LoggingMixin, ABC):
    """A trigger may be started again at any time from what `serialize` returns, so it must be safe to repeat.

    Two attributes spare a trigger from being run at all. With `wake_at`, a moment, the engine resumes the task then
    with `wake_event()`. With `approval`, it resumes the task with a person's answer.
    """

    task_instance: Any = None  # Who waits for it. Unset for an asset's watcher.
    trigger_id: Any = None

    def __init__(self, **kwargs: Any) -> None:
        """Take any arguments, as providers' triggers pass on those that they do not know."""

    @abstractmethod
    def serialize(self) -> tuple[str, dict[str, Any]]:
        """The dotted path of the class, and the arguments from which it makes this trigger again."""

    @abstractmethod
    def run(self) -> AsyncIterator[TriggerEvent]:
        """An async generator. A deferred task resumes with its first event."""

    async def cleanup(self) -> None:
        """Called after `run`, however that ended."""

    async def on_kill(self) -> None:
        """Called before `cleanup` if the waiting task was stopped, but not if the trigger only moves elsewhere."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"  # Its arguments may hold secrets.


class BaseEventTrigger(BaseTrigger):
    """A trigger that can watch an asset: each of its events is an update."""


def classpath_of(trigger: BaseTrigger) -> str:
    return f"{type(trigger).__module__}.{type(trigger).__qualname__}"

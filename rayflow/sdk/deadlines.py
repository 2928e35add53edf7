"""Deadline alerts: a callback for a run that has not ended by some time."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

from rayflow.sdk import timezone
from rayflow.sdk.notifier import BaseNotifier
from rayflow.sdk.settings import duration, refused, whole_number
from rayflow.sdk.signatures import determine_kwargs


@dataclass(frozen=True)
class Reference:
    kind: Literal["logical_date", "queued_at", "fixed", "average_runtime"]
    fixed: datetime | None = None
    max_runs: int = 10
    min_runs: int = 10


class DeadlineReference:
    """The moments that a deadline can count from."""

    DAGRUN_LOGICAL_DATE = Reference("logical_date")
    DAGRUN_QUEUED_AT = Reference("queued_at")

    @staticmethod
    def FIXED_DATETIME(dt: datetime) -> Reference:
        return Reference("fixed", timezone.convert_to_utc(dt))

    @staticmethod
    def AVERAGE_RUNTIME(max_runs: int = 0, min_runs: int | None = None) -> Reference:
        most = whole_number(1)("max_runs", max_runs or 10)
        least = whole_number(1)("min_runs", most if min_runs is None else min_runs)
        return Reference("average_runtime", max_runs=most, min_runs=least)


class Callback:
    """A function, a notifier class or the dotted path of either, with its arguments."""

    def __init__(
        self,
        callback_callable: Callable[..., Any] | str,
        kwargs: Mapping[str, Any] | None = None,
        executor: str | None = None,
        queue: str | None = None,
    ) -> None:
        if not (callable(callback_callable) or isinstance(callback_callable, str)):
            raise TypeError(f"A callback is a function or its dotted path, not {callback_callable!r}.")
        if kwargs and "context" in kwargs:
            raise ValueError("A callback's kwargs may not hold 'context', which is filled in when it runs.")
        for name, value in (("executor", executor), ("queue", queue)):
            refused("leave it out; a deadline's callback runs on any worker")(name, value)
        self.callback_callable = callback_callable
        self.kwargs = dict(kwargs or {})

    def __call__(self, context: dict[str, Any]) -> Any:
        target = self.callback_callable
        function = pkgutil.resolve_name(target.strip()) if isinstance(target, str) else target
        if isinstance(function, type) and issubclass(function, BaseNotifier):
            return self._notify(function(**self.kwargs), context)
        if isinstance(function, BaseNotifier):
            return self._notify(function, context)
        return _finish(function(**self.kwargs, **determine_kwargs(function, (), {"context": context})))

    def _notify(self, notifier: BaseNotifier, context: dict[str, Any]) -> Any:
        return notifier(context)


class SyncCallback(Callback):
    pass


class AsyncCallback(Callback):
    def _notify(self, notifier: BaseNotifier, context: dict[str, Any]) -> Any:
        notifier.context = context
        return _finish(notifier)


def _finish(result: Any) -> Any:
    if not inspect.isawaitable(result):
        return result
    import asyncio

    async def wait(awaitable: Awaitable[Any]) -> Any:
        return await awaitable

    return asyncio.run(wait(result))


class DeadlineAlert:
    def __init__(self, reference: Reference, interval: timedelta, callback: Callback, name: str | None = None) -> None:
        if not isinstance(reference, Reference):
            raise TypeError(f"reference must be one of DeadlineReference's, not {reference!r}.")
        if not isinstance(callback, Callback):
            raise TypeError(f"callback must be a SyncCallback or an AsyncCallback, not {callback!r}.")
        self.reference = reference
        self.interval = duration("interval", interval)
        self.callback = callback
        self.name = name

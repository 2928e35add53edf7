"""The base of the sensors that wait on a trigger or a timer, and so hold no worker in any mode."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from rayflow.exceptions import AirflowTaskTimeout, TaskDeferralTimeout
from rayflow.sdk.configuration import conf
from rayflow.sdk.operator import BaseOperator
from rayflow.sdk.sensor import BaseSensorOperator
from rayflow.sdk.triggers import BaseTrigger

if TYPE_CHECKING:
    from rayflow.sdk.context import Context

Found = TypeVar("Found")


async def poll(look: Callable[[], Found | None], interval: float) -> Found:
    """Call a blocking function, off the event loop, until it returns something true.

    Most waits are short, so it looks often at first and slows down to `interval`.
    """
    delay = 0.1  # Also the least, so that an interval of 0 does not spin.
    while not (found := await asyncio.to_thread(look)):
        await asyncio.sleep(delay)
        delay = max(min(2 * delay, interval), 0.1)
    return found


def is_overridden(method: Callable[..., Any]) -> bool:
    return not method.__module__.startswith("rayflow.")


class DeferringSensor(BaseSensorOperator):
    """Pokes once, then defers.

    Unless it is `deferrable`, it pokes a last time when its time is up, and so ends just as a sensor that loops does.
    With `deferrable` it ends in `execute_complete`, as it does on Airflow.
    """

    def __init__(self, *, deferrable: bool | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if deferrable is None:
            deferrable = conf.getboolean("operators", "default_deferrable", fallback=False)
        self.deferrable = deferrable

    def _trigger(self, context: Context) -> BaseTrigger:
        """What fires when a poke would succeed or fail."""
        raise NotImplementedError

    def _patience(self) -> float | None:
        """For how many seconds of its try the sensor may be deferred."""
        if self.deferrable or self.exponential_backoff or not self.poke_interval:
            return self.timeout
        # A sensor that loops notices its timeout only at the next poke, and still succeeds if that one does.
        return self.timeout - self.timeout % self.poke_interval + self.poke_interval

    def _may_defer(self) -> bool:
        if is_overridden(self.poke):
            return False  # No trigger knows what a subclass looks for.
        # Deferring would cut a subclass's `execute` short, and count the pauses of reschedule mode as running time.
        return self.deferrable or not (is_overridden(self.execute) or (self.reschedule and self.execution_timeout))

    def _is_out_of_time(self, waited: float) -> bool:
        return not (self.deferrable and self._may_defer()) and super()._is_out_of_time(waited)

    def _wait_for_next_poke(self, context: Context, waited: float) -> None:
        if not self._may_defer():
            return super()._wait_for_next_poke(context, waited)
        patience = self._patience()
        if self.execution_timeout and not self.deferrable:
            allowed = self.execution_timeout.total_seconds()
            if waited >= allowed:
                raise AirflowTaskTimeout(f"The task ran for longer than its execution_timeout of {allowed:g} seconds")
            patience = allowed if patience is None else min(patience, allowed)
        timeout = None if patience is None else timedelta(seconds=max(patience - waited, 0.001))
        method = "execute_complete" if self.deferrable else "_woken"
        self.defer(trigger=self._trigger(context), method_name=method, timeout=timeout)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        if self.deferrable or not self._may_defer():
            return super().resume_execution(next_method, next_kwargs, context)
        with suppress(TaskDeferralTimeout):
            return BaseOperator.resume_execution(self, next_method, next_kwargs, context)
        return self.execute(context)

    def _woken(self, context: Context, event: Any = None) -> Any:
        """The wait is over. Another poke might look for something else, as templates have been rendered again."""

    def execute_complete(self, context: Context, event: Any = None) -> None:
        """Where a `deferrable` sensor resumes."""

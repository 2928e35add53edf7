"""Sensors: tasks that look for something again and again until it is there."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from rayflow.exceptions import (
    AirflowException,
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
    AirflowTaskTimeout,
    TaskDeferralError,
    TaskDeferralTimeout,
)
from rayflow.sdk.configuration import conf
from rayflow.sdk.operator import BaseOperator

if TYPE_CHECKING:
    from rayflow.sdk.context import Context

_WEEK = 7 * 24 * 3600


class PokeReturnValue:
    """What `poke` returns if the sensor should also have a return value."""

    def __init__(self, is_done: bool, xcom_value: Any = None) -> None:
        self.is_done = is_done
        self.xcom_value = xcom_value

    def __bool__(self) -> bool:
        return bool(self.is_done)


def _seconds(name: str, value: float | timedelta) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(seconds, int | float) or not seconds >= 0:
        raise ValueError(f"{name} must be a timedelta or a number of seconds, zero or more, not {value!r}")
    return float(seconds)


class BaseSensorOperator(BaseOperator):
    """Override `poke`. Running out of `timeout` fails the task for good, whatever its `retries`.

    `soft_fail` skips the task instead when it times out or gives up. `never_fail` skips it when `poke` raises anything.
    `silent_fail` takes an ordinary error in `poke` as "not yet".
    """

    ui_color = "#e6f1f2"
    valid_modes: Iterable[str] = ("poke", "reschedule")
    _is_sensor = True

    def __init__(
        self,
        *,
        poke_interval: float | timedelta = 60,
        timeout: float | timedelta | None = None,
        soft_fail: bool = False,
        mode: str = "poke",
        exponential_backoff: bool = False,
        max_wait: float | timedelta | None = None,
        silent_fail: bool = False,
        never_fail: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if mode not in self.valid_modes:
            raise ValueError(f"mode must be {' or '.join(map(repr, self.valid_modes))}, not {mode!r}")
        if soft_fail and never_fail:
            raise ValueError("Give soft_fail or never_fail, not both")
        if timeout is None:
            timeout = conf.getfloat("sensors", "default_timeout", fallback=_WEEK)
        self.poke_interval = _seconds("poke_interval", poke_interval)
        self.timeout = _seconds("timeout", timeout)
        self.max_wait = None if max_wait is None else timedelta(seconds=_seconds("max_wait", max_wait))
        self.mode = mode
        self.exponential_backoff = exponential_backoff
        self.soft_fail = soft_fail
        self.silent_fail = silent_fail
        self.never_fail = never_fail

    @property
    def reschedule(self) -> bool:
        return self.mode == "reschedule"

    def poke(self, context: Context) -> bool | PokeReturnValue:
        raise AirflowException(f"{type(self).__name__} must define poke")

    def execute(self, context: Context) -> Any:
        while not (found := self._poke_guarded(context)):
            waited = datetime.now(UTC).timestamp() - context["ti"].start_date.timestamp()
            if self._is_out_of_time(waited):
                error = AirflowSkipException if self.soft_fail else AirflowSensorTimeout
                raise error(f"The sensor gave up after {waited:.1f} seconds: its timeout is {self.timeout:g}")
            self._wait_for_next_poke(context, waited)
        return found.xcom_value if isinstance(found, PokeReturnValue) else None

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except (AirflowException, TaskDeferralError) as error:
            if self.soft_fail or self.never_fail:
                raise AirflowSkipException(str(error)) from error
            if isinstance(error, TaskDeferralTimeout):
                raise AirflowSensorTimeout(*error.args) from error
            raise

    def _poke_guarded(self, context: Context) -> bool | PokeReturnValue:
        try:
            return self.poke(context)
        except AirflowSkipException:
            raise
        except (AirflowSensorTimeout, AirflowTaskTimeout, AirflowFailException) as error:
            if self.soft_fail or self.never_fail:
                raise AirflowSkipException(str(error)) from error
            raise
        except Exception as error:
            if self.silent_fail:
                self.log.exception("The poke failed, which silent_fail takes as 'not yet'")
                return False
            if self.never_fail:
                raise AirflowSkipException(str(error)) from error
            raise

    def _is_out_of_time(self, waited: float) -> bool:
        return waited > self.timeout

    def _wait_for_next_poke(self, context: Context, waited: float) -> None:
        ti = context["ti"]
        pokes = 1 + (ti.reschedules if self.reschedule else ti.pauses)
        until = datetime.now(UTC) + timedelta(seconds=self._poke_delay(pokes, waited))
        if self.reschedule:
            raise AirflowRescheduleException(until)
        ti.pause(until)

    def _poke_delay(self, pokes: int, waited: float) -> float:
        if not self.exponential_backoff:
            return self.poke_interval
        # The exponent is capped far beyond any timeout, so that the power cannot overflow.
        shortest = max(math.ldexp(self.poke_interval, min(pokes, 64) - 2), 1)
        delay = min(random.uniform(shortest, 2 * shortest), max(self.timeout - waited, 0))
        return min(delay, self.max_wait.total_seconds()) if self.max_wait else delay


Sensor = TypeVar("Sensor", bound=BaseSensorOperator)


def poke_mode_only(cls: type[Sensor]) -> type[Sensor]:
    """Refuse reschedule mode for a sensor that remembers things between pokes."""
    if not issubclass(cls, BaseSensorOperator):
        raise ValueError(f"poke_mode_only is for sensors, and {cls.__name__} is not one")
    cls.valid_modes = ("poke",)
    return cls

"""Retry policies: a task's own say, given the exception, in what follows a failure."""

from __future__ import annotations

import logging
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum
from typing import Any

log = logging.getLogger(__name__)


class RetryAction(Enum):
    RETRY = "retry"  # Still only while the task has retries left.
    FAIL = "fail"
    DEFAULT = "default"
    RESCHEDULE = "reschedule"  # Run again later, without using up a retry.


@dataclass(frozen=True)
class RetryDecision:
    action: RetryAction = RetryAction.DEFAULT
    retry_delay: timedelta | None = None
    reason: str | None = None
    max_reschedules: int | None = None
    reschedule_timeout: timedelta | None = None

    def __post_init__(self) -> None:
        bounded = self.max_reschedules is not None or self.reschedule_timeout is not None
        if bounded != (self.action is RetryAction.RESCHEDULE):
            raise ValueError("RESCHEDULE, and no other action, takes max_reschedules or reschedule_timeout.")
        if self.max_reschedules is not None and self.max_reschedules < 1:
            raise ValueError(f"max_reschedules is {self.max_reschedules}, but must be 1 or more.")
        if self.reschedule_timeout is not None and self.reschedule_timeout <= timedelta(0):
            raise ValueError(f"reschedule_timeout is {self.reschedule_timeout}, but must be above zero.")

    @classmethod
    def fail(cls, reason: str | None = None) -> RetryDecision:
        return cls(RetryAction.FAIL, None, reason)

    @classmethod
    def retry(cls, delay: timedelta | None = None, reason: str | None = None) -> RetryDecision:
        return cls(RetryAction.RETRY, delay, reason)

    @classmethod
    def reschedule(
        cls,
        delay: timedelta | None = None,
        *,
        max_reschedules: int | None = None,
        reschedule_timeout: timedelta | None = None,
        reason: str | None = None,
    ) -> RetryDecision:
        return cls(RetryAction.RESCHEDULE, delay, reason, max_reschedules, reschedule_timeout)

    @classmethod
    def default(cls) -> RetryDecision:
        return cls()

    def allows_reschedule(self, *, so_far: int, elapsed: timedelta) -> bool:
        return (
            self.action is RetryAction.RESCHEDULE
            and (self.max_reschedules is None or so_far < self.max_reschedules)
            and (self.reschedule_timeout is None or elapsed < self.reschedule_timeout)
        )


class RetryPolicy(ABC):
    @abstractmethod
    def evaluate(
        self, exception: BaseException, try_number: int, max_tries: int, context: Mapping[str, Any] | None = None
    ) -> RetryDecision:
        """Decide in the task's process. `AirflowFailException` and a sensor's timeout never get here."""


def consult(policy: RetryPolicy, **failure: Any) -> RetryDecision:
    """Ask a policy. One that is itself broken has no say, so that the task's own failure is what counts."""
    try:
        decision = policy.evaluate(**failure)
        if not isinstance(decision, RetryDecision):
            raise TypeError(f"evaluate returned {decision!r}, not a RetryDecision")
    except Exception:
        log.exception("The retry policy %s failed and is passed over.", type(policy).__name__)
        return RetryDecision()
    return decision


@dataclass
class RetryRule:
    """What to do about an exception, given as a class, a dotted path, or a list of these."""

    exception: type[BaseException] | str | list[type[BaseException] | str]
    action: RetryAction = RetryAction.RETRY
    retry_delay: timedelta | None = None
    reason: str | None = None
    match_subclasses: bool = True
    max_reschedules: int | None = None
    reschedule_timeout: timedelta | None = None

    def __post_init__(self) -> None:
        self.decision()  # A wrong rule should show when the file is loaded, not when a task fails.
        for path in self._exceptions():
            if isinstance(path, str) and "." not in path:
                raise ValueError(f"{path!r} is not the dotted path of an exception, such as 'builtins.OSError'.")

    def decision(self) -> RetryDecision:
        return RetryDecision(self.action, self.retry_delay, self.reason, self.max_reschedules, self.reschedule_timeout)

    def matches(self, exc: BaseException) -> bool:
        candidates = type(exc).__mro__ if self.match_subclasses else (type(exc),)
        return any(_exception_class(named) in candidates for named in self._exceptions())

    def _exceptions(self) -> list[type[BaseException] | str]:
        return list(self.exception) if isinstance(self.exception, list | tuple) else [self.exception]


def _exception_class(named: type[BaseException] | str) -> object:
    try:
        return pkgutil.resolve_name(named) if isinstance(named, str) else named
    except (ImportError, AttributeError):
        log.warning("The retry rule for %s matches nothing, because it cannot be imported.", named)
        return None


class ExceptionRetryPolicy(RetryPolicy):
    """The first rule that matches decides."""

    def __init__(self, rules: list[RetryRule], default: RetryAction = RetryAction.DEFAULT) -> None:
        if default is RetryAction.RESCHEDULE:
            raise ValueError("RESCHEDULE needs a limit, so it cannot be the default. Put it in a RetryRule.")
        self.rules = rules
        self.default = default

    def evaluate(
        self, exception: BaseException, try_number: int, max_tries: int, context: Mapping[str, Any] | None = None
    ) -> RetryDecision:
        return next((rule.decision() for rule in self.rules if rule.matches(exception)), RetryDecision(self.default))


class ChainRetryPolicy(RetryPolicy):
    """The first policy that has an opinion decides."""

    def __init__(self, policies: Sequence[RetryPolicy]) -> None:
        if isinstance(policies, RetryPolicy) or not all(isinstance(policy, RetryPolicy) for policy in policies):
            raise TypeError("ChainRetryPolicy takes a list of RetryPolicy objects.")
        if not policies:
            raise ValueError("ChainRetryPolicy was given no policy.")
        self.policies = list(policies)

    def evaluate(
        self, exception: BaseException, try_number: int, max_tries: int, context: Mapping[str, Any] | None = None
    ) -> RetryDecision:
        for policy in self.policies:
            decision = consult(policy, exception=exception, try_number=try_number, max_tries=max_tries, context=context)
            if decision.action is not RetryAction.DEFAULT:
                return decision
        return RetryDecision()

"""What a task's upstream tasks mean for it."""

from dataclasses import dataclass
from enum import Enum

from rayflow.states import TaskInstanceState as State
from rayflow.states import TriggerRule


class Verdict(Enum):
    WAIT = "wait"
    RUN = "run"
    SKIP = "skip"
    UPSTREAM_FAILED = "upstream_failed"


@dataclass(slots=True)
class Tally:
    """A set of task instances, as far as any rule looks at it."""

    unfinished: int = 0
    success: int = 0
    failed: int = 0
    upstream_failed: int = 0
    skipped: int = 0

    def add(self, state: State | None, count: int = 1) -> int:
        """Count instances in `state`, and return how many there now are of their kind."""
        match state:
            case State.SUCCESS:
                self.success += count
                return self.success
            case State.FAILED:
                self.failed += count
                return self.failed
            case State.UPSTREAM_FAILED:
                self.upstream_failed += count
                return self.upstream_failed
            case State.SKIPPED:
                self.skipped += count
                return self.skipped
        self.unfinished += count
        return self.unfinished

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.unfinished + other.unfinished,
            self.success + other.success,
            self.failed + other.failed,
            self.upstream_failed + other.upstream_failed,
            self.skipped + other.skipped,
        )

    @property
    def bad(self) -> int:
        return self.failed + self.upstream_failed

    @property
    def total(self) -> int:
        return self.unfinished + self.success + self.bad + self.skipped


def decide(rule: TriggerRule, upstream: Tally, setups: Tally) -> Verdict:
    """Apply a trigger rule. `setups` counts those of the upstream instances that are setup tasks.

    A rule decides as early as it can, so the order in which upstream tasks end can matter, as it does in Airflow.
    It only asks whether counts are zero, so a run need not ask again until one of those answers changes.
    """
    if rule is TriggerRule.ALWAYS or not upstream.total:
        return Verdict.RUN
    match rule:
        case TriggerRule.ALL_SUCCESS | TriggerRule.NONE_FAILED | TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS if (
            upstream.bad
        ):
            return Verdict.UPSTREAM_FAILED
        case TriggerRule.ALL_SUCCESS | TriggerRule.NONE_SKIPPED | TriggerRule.ALL_DONE_MIN_ONE_SUCCESS if (
            upstream.skipped
        ):
            return Verdict.SKIP
        case TriggerRule.ALL_FAILED if upstream.success or upstream.skipped:
            return Verdict.SKIP
        case TriggerRule.ALL_SKIPPED if upstream.success or upstream.bad:
            return Verdict.SKIP
        case TriggerRule.ONE_SUCCESS if upstream.success:
            return Verdict.RUN
        case TriggerRule.ONE_FAILED if upstream.bad:
            return Verdict.RUN
        case TriggerRule.ONE_DONE if upstream.success or upstream.failed:
            return Verdict.RUN
    return Verdict.WAIT if upstream.unfinished else _decide_at_the_end(rule, upstream, setups)


def _decide_at_the_end(rule: TriggerRule, upstream: Tally, setups: Tally) -> Verdict:
    match rule:
        case TriggerRule.ONE_FAILED | TriggerRule.ONE_DONE:
            return Verdict.SKIP
        case TriggerRule.ONE_SUCCESS | TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS | TriggerRule.ALL_DONE_MIN_ONE_SUCCESS:
            return _need_one_success(upstream)
        case TriggerRule.ALL_DONE_SETUP_SUCCESS if setups.total:
            return _need_one_success(setups)
    return Verdict.RUN


def _need_one_success(finished: Tally) -> Verdict:
    if finished.success:
        return Verdict.RUN
    return Verdict.UPSTREAM_FAILED if finished.bad else Verdict.SKIP

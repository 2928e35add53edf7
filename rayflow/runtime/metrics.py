"""Numbers that a task records, and checks of them against its recent runs."""

import math
import statistics
from collections.abc import Mapping
from operator import index
from typing import Any, SupportsFloat

from rayflow.exceptions import AirflowFailException
from rayflow.protocol.ml import RecentMetric, RecordMetrics
from rayflow.runtime import reports
from rayflow.runtime.link import current_link
from rayflow.sdk.context import running_instance
from rayflow.sdk.settings import callables, whole_number

_LONGEST_NAME = 250
_MOST_AT_ONCE = 1000


class MetricStrayed(AirflowFailException):
    """It fails the task with no retry, which would only find the same."""

    def __init__(self, name: str, value: float, usual: float | None = None, runs: int = 0) -> None:
        super().__init__(name, value, usual, runs)
        self.name, self.value, self.usual, self.runs = name, value, usual, runs

    def __str__(self) -> str:
        norm = "" if self.usual is None else f", but its median over the last {self.runs} runs is {self.usual:.10g}"
        return f"The metric {self.name!r} is {self.value:.10g}{norm}."


def log_metrics(values: Mapping[str, SupportsFloat], step: int | None = None) -> None:
    """Record numbers for the running task. They are committed when this returns."""
    if not isinstance(values, Mapping):
        raise TypeError(f'log_metrics takes a dict such as {{"loss": 0.5}}, not a {type(values).__name__}.')
    if len(values) > _MOST_AT_ONCE:
        raise ValueError(f"log_metrics takes up to {_MOST_AT_ONCE} metrics at once, not {len(values)}.")
    if step is not None and not (hasattr(step, "__index__") and 0 <= (step := index(step)) < 2**63):
        raise ValueError(f"step must be a whole number that is not negative, not {step!r}.")
    numbers = {name: _number(name, value) for name, value in values.items()}
    finite = {name: number if math.isfinite(number) else None for name, number in numbers.items()}
    request = RecordMetrics(try_number=_instance().try_number, values=finite, step=step)
    current_link().call(request)


def check_metric(
    name: str, value: SupportsFloat, *, tolerance: float = 0.5, runs: int = 10, min_runs: int = 3, alert: Any = None
) -> bool:
    """Record a number, and compare it with its median over the last `runs` in which this task succeeded.

    If it is off by more than `tolerance` times that median, or is not finite, raise `MetricStrayed`. With `alert`, call
    those callbacks or notifiers instead, and return False. Until there are `min_runs`, any finite value passes.
    """
    callbacks = callables("alert", alert)
    if not (isinstance(tolerance, int | float) and tolerance >= 0):
        raise ValueError(f"tolerance is a share of the usual value, such as 0.2, not {tolerance!r}.")
    runs, min_runs = min(whole_number(1)("runs", runs), 1000), whole_number(1)("min_runs", min_runs)
    number, ti = _number(name, value), _instance()
    log_metrics({name: number})
    history = current_link().call(RecentMetric(task_id=ti.task_id, map_index=ti.map_index, name=name, limit=runs))
    usual = statistics.median(history) if len(history) >= min(min_runs, runs) else None
    if math.isfinite(number) and (usual is None or abs(number - usual) <= tolerance * abs(usual)):
        return True
    strayed = MetricStrayed(name, number, usual, len(history))
    if not callbacks:
        raise strayed
    reports.log(str(strayed))
    for callback in callbacks:
        try:
            callback({**ti.context, "exception": strayed, "reason": str(strayed)})
        except Exception as error:  # As with any callback, that changes nothing.
            reports.log(reports.describe_error(error, None, ""))
    return False


def _instance() -> Any:
    if (ti := running_instance()) is None:
        raise RuntimeError("Metrics can be recorded only while a task runs.")
    return ti


def _number(name: object, value: Any) -> float:
    if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise ValueError(f"A metric's name is printable text of 1 to {_LONGEST_NAME} characters, not {name!r:.80}.")
    if not isinstance(value, SupportsFloat):
        raise TypeError(f"The metric {name!r} must be a number, not a {type(value).__name__}.")
    return float(value.item() if hasattr(value, "item") else value)  # PyTorch warns of float() on a loss.

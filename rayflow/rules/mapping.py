"""How many instances a mapped task or group gets."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rayflow.rules.graph import Graph
from rayflow.rules.instances import Instance, Instances
from rayflow.spec import FixedLength, Length, XComLength
from rayflow.states import FAILURES
from rayflow.states import TaskInstanceState as State

MAX_MAP_LENGTH = 1_000_000

_COMBINE: dict[str, Callable[[Iterable[int]], int]] = {"product": math.prod, "min": min, "max": max, "sum": sum}


@dataclass(frozen=True, slots=True)
class NoInstances:
    """The placeholder stays, and ends in `state`."""

    state: State
    reason: str | None = None


def expansion(placeholder: Instance, graph: Graph, instances: Instances, *, limit: int) -> int | NoInstances:
    """The length of a placeholder's next scope, once every task that it expands over has finished."""

    def measure(length: Length) -> int | NoInstances:
        if isinstance(length, FixedLength):
            return length.items
        if isinstance(length, XComLength):
            return measure_xcom(length)
        parts = [measure(part) for part in length.parts]
        if missing := [part for part in parts if isinstance(part, NoInstances)]:
            return max(missing, key=lambda part: part.state in FAILURES)
        return _COMBINE[length.kind](part for part in parts if isinstance(part, int))

    def measure_xcom(xcom: XComLength) -> int | NoInstances:
        node = graph.nodes[xcom.task_id]
        prefix = placeholder.path[: node.shared_depth(placeholder.node)]
        source = instances.at(node, prefix)
        if source is None:
            return sum(xcom.key in instance.memo.lengths for instance in instances.under(node, prefix))
        if source.state is not State.SUCCESS:
            return NoInstances(State.UPSTREAM_FAILED if source.state in FAILURES else State.SKIPPED)
        items = source.memo.lengths.get(xcom.key, -1)
        if items < 0:
            reason = f"Cannot expand: task {xcom.task_id!r} pushed no list or dict as {xcom.key!r}."
            return NoInstances(State.UPSTREAM_FAILED, reason)
        return items

    count = measure(placeholder.node.scopes[len(placeholder.path)].length)
    if count == 0:
        return NoInstances(State.SKIPPED)
    # Nested scopes multiply, so the limit is on all instances of the task.
    if isinstance(count, int) and (total := count + instances.of_task(placeholder.node).total - 1) > limit:
        return NoInstances(State.FAILED, f"Cannot expand to {total:,} instances: max_map_length is {limit:,}.")
    return count

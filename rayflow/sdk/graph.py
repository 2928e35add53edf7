"""Order and priority of a DAG's tasks, without recursion."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rayflow.exceptions import AirflowDagCycleException
from rayflow.sdk.types import WeightRule

if TYPE_CHECKING:
    from rayflow.sdk.dag import DAG
    from rayflow.sdk.node import TaskNode

PRIORITY_LIMIT = 2**31 - 1
SHOWN_OF_CYCLE = 10


def topological_order(dag: DAG) -> list[TaskNode]:
    """The tasks in the order they were made, except that each comes after its upstream tasks."""
    done: dict[str, TaskNode] = {}
    for first in dag.task_dict.values():
        if first.task_id in done:
            continue
        path = {first.task_id: iter(sorted(first.upstream_task_ids))}
        while path:
            task_id = next(reversed(path))
            parent = next((parent for parent in path[task_id] if parent not in done), None)
            if parent is None:
                path.popitem()
                done[task_id] = dag.task_dict[task_id]
            elif parent in path:
                walked = list(path)
                raise _cycle_error(dag, [parent, *reversed(walked[walked.index(parent) :])])
            else:
                path[parent] = iter(sorted(dag.task_dict[parent].upstream_task_ids))
    return list(done.values())


def _cycle_error(dag: DAG, cycle: list[str]) -> AirflowDagCycleException:
    shown = cycle if len(cycle) <= SHOWN_OF_CYCLE else [*cycle[: SHOWN_OF_CYCLE - 2], "...", *cycle[-2:]]
    message = f"DAG {dag.dag_id!r} has a cycle: {' >> '.join(shown)}."
    return AirflowDagCycleException(message, dag.fileloc, dag.task_dict[cycle[0]]._line_in_file or dag.line)


def priorities(order: Sequence[TaskNode]) -> dict[str, int]:
    """Each task's weight under its weight rule."""
    rules = {task.weight_rule for task in order}
    totals = {WeightRule.ABSOLUTE: {task.task_id: task.priority_weight for task in order}}
    if WeightRule.DOWNSTREAM in rules:
        totals[WeightRule.DOWNSTREAM] = _reachable_weights(order[::-1], upstream=False)
    if WeightRule.UPSTREAM in rules:
        totals[WeightRule.UPSTREAM] = _reachable_weights(order, upstream=True)
    return {
        task.task_id: max(-PRIORITY_LIMIT, min(PRIORITY_LIMIT, totals[task.weight_rule][task.task_id]))
        for task in order
    }


def _reachable_weights(order: Sequence[TaskNode], *, upstream: bool) -> dict[str, int]:
    """Each task's weight plus those of all it reaches, each counted once. `order` has those before it.

    What a task reaches is a bit set. It is built only behind a fork, where paths may meet again, and is dropped
    after its last use, so a chain needs none and a wide DAG holds few.
    """
    position = {task.task_id: index for index, task in enumerate(order)}
    steps = [[position[other] for other in task.get_direct_relative_ids(upstream)] for task in order]
    weights = [task.priority_weight for task in order]
    uses = [0] * len(order)
    for index in reversed(range(len(order))):
        if uses[index] or len(steps[index]) > 1:
            for step in steps[index]:
                uses[step] += 1

    # With one bit set for each binary digit of the weights, the sum over a set is a few counts of bits.
    least = min(weights, default=0)
    digits = [
        int("".join(str((weight - least) >> digit & 1) for weight in reversed(weights)), 2)
        for digit in range((max(weights, default=0) - least).bit_length())
    ]
    reached: dict[int, int] = {}
    totals: list[int] = []
    for index, own in enumerate(steps):
        bits = 0
        if uses[index] or len(own) > 1:
            for step in own:
                uses[step] -= 1
                bits |= (reached[step] if uses[step] else reached.pop(step)) | 1 << step
            if uses[index]:
                reached[index] = bits
        if len(own) == 1:
            beyond = totals[own[0]]
        else:
            beyond = least * bits.bit_count() + sum((bits & ones).bit_count() << n for n, ones in enumerate(digits))
        totals.append(weights[index] + beyond)
    return dict(zip(position, totals, strict=True))

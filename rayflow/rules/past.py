"""`depends_on_past` and `wait_for_downstream`."""

from collections.abc import Callable

from rayflow.rules.graph import Node


def waits_for_past(node: Node, went_well: Callable[[str], bool]) -> bool:
    """Whether the previous run holds a task back.

    `went_well` tells whether all instances of a task in that run succeeded or were skipped. That is true of a task
    which the run does not have: a task that is new to a DAG would otherwise wait for ever.
    """
    task = node.task
    if task.wait_for_downstream and not all(went_well(child.task.task_id) for child in node.downstream):
        return True
    return (task.depends_on_past or task.wait_for_downstream) and not went_well(task.task_id)

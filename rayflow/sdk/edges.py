"""`>>`, `<<`, labels and the `chain` functions."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self, TypeVar

from rayflow.sdk.building import building

if TYPE_CHECKING:
    from rayflow.sdk.node import TaskNode
    from rayflow.sdk.postponing import Postponed

Other = TypeVar("Other", bound="DependencyMixin | Sequence[DependencyMixin]")


class DependencyMixin:
    """Anything that can stand at either end of `>>`."""

    @property
    def roots(self) -> Sequence[TaskNode]:
        """The tasks that an edge into this leads to."""
        raise NotImplementedError

    @property
    def leaves(self) -> Sequence[TaskNode]:
        """The tasks that an edge out of this starts from."""
        raise NotImplementedError

    def set_downstream(self, task_or_task_list: Linkable, edge_modifier: EdgeModifier | None = None) -> None:
        connect(self, task_or_task_list, edge_modifier)

    def set_upstream(self, task_or_task_list: Linkable, edge_modifier: EdgeModifier | None = None) -> None:
        connect(task_or_task_list, self, edge_modifier)

    def _link_after(self, tasks: Sequence[TaskNode], label: EdgeModifier | None) -> None:
        """Put this after `tasks`."""
        for root in self.roots:
            root._link_after(tasks, label)

    def _postponed(self) -> Postponed | None:
        """The steps that will make its task, if that has been put off."""
        return None

    def __rshift__(self, other: Other) -> Other:
        self.set_downstream(other)
        return other

    def __lshift__(self, other: Other) -> Other:
        self.set_upstream(other)
        return other

    def __rrshift__(self, other: Linkable) -> Self:
        self.set_upstream(other)
        return self

    def __rlshift__(self, other: Linkable) -> Self:
        self.set_downstream(other)
        return self


Linkable = DependencyMixin | Sequence[DependencyMixin]


class EdgeModifier(DependencyMixin):
    """Stands between tasks and names the edges. It collects both sides, in whichever order they come."""

    def __init__(self, label: str | None = None) -> None:
        self.label = label
        self._before: list[TaskNode] = []
        self._after: list[DependencyMixin] = []

    def _link_after(self, tasks: Sequence[TaskNode], label: EdgeModifier | None) -> None:
        self._before += tasks
        for node in self._after:
            node._link_after(tasks, self)

    def _precede(self, nodes: Sequence[DependencyMixin]) -> None:
        self._after += nodes
        for node in nodes:
            node._link_after(self._before, self)


def Label(label: str) -> EdgeModifier:
    return EdgeModifier(label)


def connect(upstream: Linkable, downstream: Linkable, label: EdgeModifier | None = None) -> None:
    before, after = _nodes(upstream), _nodes(downstream)
    if building.has_postponed and label is None:
        postponed = {node._postponed() for node in (*before, *after)}
        if len(postponed) == 1 and (steps := postponed.pop()):
            return steps.add(connect, tuple(before), tuple(after))
    tails: list[TaskNode] = []
    for node in before:
        if isinstance(node, EdgeModifier):
            node._precede(after)
        else:
            tails += node.leaves
    for node in after:
        node._link_after(tails, label)


def _nodes(side: Any) -> Sequence[DependencyMixin]:
    if isinstance(side, DependencyMixin):
        return (side,)
    nodes = side if isinstance(side, Sequence) and not isinstance(side, str) else (side,)
    for node in nodes:
        if not isinstance(node, DependencyMixin):
            advice = f" Call it first: {node.__name__}()." if callable(node) and hasattr(node, "__name__") else ""
            raise TypeError(f"Only tasks, their outputs and task groups can be linked, not {node!r}.{advice}")
    return nodes


def chain(*tasks: Linkable) -> None:
    """Link each argument to the next. Two lists in a row are paired item by item."""
    for before, after in pairwise(tasks):
        if isinstance(before, DependencyMixin) or isinstance(after, DependencyMixin):
            connect(before, after)
        elif len(_nodes(before)) != len(_nodes(after)):
            raise ValueError(
                f"chain() pairs lists item by item, but these have {len(before)} and {len(after)} items. "
                "Use chain_linear() to link all to all."
            )
        else:
            for pair in zip(before, after, strict=True):
                connect(*pair)


def chain_linear(*elements: Linkable) -> None:
    """Link everything in each argument to everything in the next."""
    if len(elements) < 2:
        raise ValueError("chain_linear() needs at least two arguments. For a list of them, write chain_linear(*items).")
    for before, after in pairwise(elements):
        connect(before, after)


def cross_downstream(from_tasks: Linkable, to_tasks: Linkable) -> None:
    connect(from_tasks, to_tasks)

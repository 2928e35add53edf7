"""`with setup() >> teardown():` puts the tasks made in the block between the two."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rayflow.sdk.building import building
from rayflow.sdk.edges import DependencyMixin, connect

if TYPE_CHECKING:
    from rayflow.sdk.node import TaskNode


class SetupScope:
    def __init__(self, tasks: Sequence[TaskNode]) -> None:
        if all(task.is_setup for task in tasks):
            self.setups, self.teardowns = list(tasks), _nearest(tasks[0], upstream=False)
        elif all(task.is_teardown for task in tasks):
            self.setups, self.teardowns = _nearest(tasks[0], upstream=True), list(tasks)
        else:
            raise ValueError("A `with` block takes either setup tasks or teardown tasks, and no others.")
        self.members: list[TaskNode] = []

    def add_task(self, task: DependencyMixin) -> None:
        """Count a task that was made outside the block as part of it."""
        self.members += task.roots

    def close(self, outer: SetupScope | None) -> None:
        work = [task for task in self.members if not (task.is_setup or task.is_teardown)]
        connect(self.setups, [task for task in work if not task.upstream_task_ids] or work[:1])
        connect([task for task in work if not task.downstream_task_ids] or work[-1:], self.teardowns)
        if outer is not None:
            connect([task for task in outer.setups if task not in self.setups], self.setups)
            connect(self.teardowns, [task for task in outer.teardowns if task not in self.teardowns])


def _nearest(task: TaskNode, *, upstream: bool) -> list[TaskNode]:
    """The closest setups before a teardown, or teardowns after a setup."""
    from rayflow.sdk.node import levels

    for level in levels([task], upstream):
        if found := [other for other in level if (other.is_setup if upstream else other.is_teardown)]:
            return found
    return []


class OpensScope:
    @property
    def roots(self) -> Sequence[TaskNode]:
        raise NotImplementedError

    def __enter__(self) -> SetupScope:
        building.scopes.append(SetupScope(self.roots))
        return building.scopes[-1]

    def __exit__(self, *error: object) -> None:
        scope = building.scopes.pop()
        scope.close(building.scopes[-1] if building.scopes else None)


class ContextWrapper(OpensScope, list[Any]):
    """Lets a list of setups or teardowns open a `with` block."""

    @property
    def roots(self) -> Sequence[TaskNode]:
        return [task for item in self for task in item.roots]


context_wrapper = ContextWrapper

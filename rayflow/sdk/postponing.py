"""Builds only the DAG that a worker was asked for, out of a file that may make hundreds.

All of the user's code runs, since it may have any effect. But for the other DAGs, making one of Rayflow's own operators
and linking two of them is only noted. It is done, in the same order, as soon as anything looks at one of those tasks or
at their DAG's contents.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rayflow.sdk.building import building
from rayflow.sdk.node import TaskNode

if TYPE_CHECKING:
    from rayflow.sdk.dag import DAG

_SEEN_BY_LINKS = frozenset({"_postponed", "set_downstream", "set_upstream"})
_get, _set = object.__getattribute__, object.__setattr__


class Postponed:
    """The steps that one DAG is behind by. Until they are taken, what they would fill is hidden."""

    def __init__(self, dag: DAG) -> None:
        self._dag = dag
        self._steps: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._hidden: list[tuple[object, str, object]] = []
        self.hide(dag, "task_dict")

    def add(self, step: Callable[..., object], *args: Any) -> None:
        self._steps.append((step, args))

    def hide(self, owner: object, name: str) -> None:
        if name in vars(owner):
            self._hidden.append((owner, name, vars(owner).pop(name)))

    def catch_up(self) -> None:
        self._dag._behind = None
        while self._hidden:
            setattr(*self._hidden.pop())
        scopes, building.scopes = building.scopes, []  # Those that are open now were not then.
        try:
            while self._steps:
                step, args = self._steps.popleft()
                step(*args)
        finally:
            building.scopes = scopes


class Contents:
    """For an attribute of a DAG or group that may be hidden. Python asks this only while the object lacks its own."""

    def __set_name__(self, kind: type, name: str) -> None:
        self._name = name

    def __get__(self, owner: Any, kind: type | None = None) -> Any:
        if owner is None:
            return self
        if (behind := getattr(owner, "dag", owner)._behind) is None:
            raise AttributeError(self._name)
        behind.catch_up()
        return vars(owner)[self._name]


class _Unmade(TaskNode):
    """The class that an operator has until it is made."""

    def _postponed(self) -> Postponed:
        behind: Postponed = _get(self, "_behind")
        return behind

    def __getattribute__(self, name: str) -> Any:
        if name in _SEEN_BY_LINKS:
            return _get(self, name)
        if name == "__class__":  # For `isinstance`.
            return _get(self, "_kind")
        self._postponed().catch_up()
        return _get(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._postponed().catch_up()
        setattr(self, name, value)

    def __delattr__(self, name: str) -> None:
        self._postponed().catch_up()
        delattr(self, name)


def postpone(task: TaskNode, kwargs: dict[str, Any]) -> bool:
    """Tell whether this task's `__init__` has been put off. `kwargs` say already where it belongs."""
    dag, group, kind = kwargs.get("dag"), kwargs.get("task_group"), type(task)
    if dag is None or group is None or dag.dag_id == building.only or not kind.__module__.startswith("rayflow."):
        return False
    if building.scopes or group.iteration is not None or group.dag is not dag:
        return False
    if (behind := dag._behind) is None:
        behind = dag._behind = Postponed(dag)
        building.has_postponed = True
    behind.hide(group, "children")
    behind.add(_make, task, kwargs)
    vars(task).update(_behind=behind, _kind=kind)
    _set(task, "__class__", _Unmade)
    return True


def _make(task: Any, kwargs: dict[str, Any]) -> None:
    state = _get(task, "__dict__")
    del state["_behind"]
    _set(task, "__class__", state.pop("_kind"))
    task.__init__(**kwargs)

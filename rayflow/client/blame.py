"""Finds what keeps a DAG from being pickled, in the words of whoever wrote it."""

import io
from collections.abc import Iterator, Mapping
from types import FunctionType, MethodType
from typing import Any

from rayflow.client.helpers import is_importable
from rayflow.client.pickler import DagPickler, variables_of
from rayflow.errors import BadInput
from rayflow.sdk.dag import DAG
from rayflow.sdk.node import TaskNode
from rayflow.sdk.task_group import TaskGroup

_DEPTH = 20


class NotPicklable(BadInput):
    pass


class _Probe(DagPickler):
    """Stops at other tasks, and at what is under suspicion already."""

    def __init__(self, passed: list[object]) -> None:
        super().__init__(io.BytesIO(), lambda _: False)
        self._passed = set(map(id, passed))

    def persistent_id(self, value: Any) -> Any:
        if id(value) in self._passed or issubclass(type(value), DAG | TaskNode | TaskGroup):
            return 0
        return super().persistent_id(value)


def blame(dag: DAG, error: Exception) -> NotPicklable:
    owners: list[tuple[str, object]] = [(f"Task {task.task_id!r} of DAG {dag.dag_id!r}", task) for task in dag.tasks]
    owners += [(f"Task group {name!r} of DAG {dag.dag_id!r}", group) for name, group in dag.task_group_dict.items()]
    for subject, owner in [*owners, (f"DAG {dag.dag_id!r}", dag)]:
        steps, passed = list[str](), [owner]
        while len(steps) < _DEPTH and (found := _faulty_part(passed)):
            step, value, error = found
            steps.append(step)
            passed.append(value)
        if steps:
            kind = type(passed[-1])
            return NotPicklable(
                f"{subject} cannot be submitted. It holds a {kind.__module__}.{kind.__qualname__}, which cannot be "
                f"pickled ({error}), through: {' -> '.join(steps)}. Make that object inside the task instead."
            )
    return NotPicklable(f"DAG {dag.dag_id!r} cannot be submitted, because it cannot be pickled: {error}")


def _faulty_part(passed: list[object]) -> tuple[str, object, Exception] | None:
    for step, part in _parts(passed[-1]):
        try:
            _Probe(passed).dump(part)
        except Exception as error:
            return step, part, error
    return None


def _is_worth_opening(kind: type) -> bool:
    """The inside of a library's object would tell the user nothing."""
    is_glue = kind.__module__.startswith(("rayflow.sdk", "functools", "types")) or issubclass(kind, TaskNode)
    return is_glue or not is_importable(kind.__module__)


def _parts(value: Any) -> Iterator[tuple[str, object]]:
    if isinstance(value, FunctionType):
        variables, cells = variables_of(value)
        variables |= {value.__code__.co_freevars[position]: content for position, content in cells.items()}
        yield from ((f"variable {name!r} in {value.__name__}()", part) for name, part in variables.items())
        yield f"the defaults of {value.__name__}()", [value.__defaults__, value.__kwdefaults__]
    elif isinstance(value, MethodType):
        yield from (("self", value.__self__), (f"{value.__name__}()", value.__func__))
    elif isinstance(value, Mapping):
        yield from ((f"[{key!r:.60}]", part) for key, part in value.items())
    elif isinstance(value, list | tuple | set | frozenset):
        yield from ((f"[{position}]", part) for position, part in enumerate(value))
    elif _is_worth_opening(value if isinstance(value, type) else type(value)):
        yield from getattr(value, "__dict__", {}).items()
        yield f"class {type(value).__name__}", type(value)

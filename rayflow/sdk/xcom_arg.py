"""XComArgs: references to what a task will return, and the lists that can be made from them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, takewhile, zip_longest
from typing import TYPE_CHECKING, Any, NoReturn, Self

from rayflow.exceptions import XComNotFound
from rayflow.sdk.edges import DependencyMixin, Linkable
from rayflow.sdk.setup_teardown import OpensScope
from rayflow.sdk.types import NOTSET, XCOM_RETURN_KEY, Resolvable

if TYPE_CHECKING:
    from rayflow.sdk.context import Context
    from rayflow.sdk.node import TaskNode
    from rayflow.sdk.postponing import Postponed


class XComArg(Resolvable, DependencyMixin, OpensScope):
    """`XComArg(task, key)` is the value that the task pushes under that key."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return object.__new__(PlainXComArg if cls is XComArg else cls)

    def __init__(self, operator: TaskNode, key: str = XCOM_RETURN_KEY) -> None:
        self.operator = operator
        self.key = key

    @property
    def roots(self) -> Sequence[TaskNode]:
        return [task for task, _ in self.iter_references()]

    leaves = roots

    def _items(self, context: Context) -> Sequence[Any]:
        """The value as a list that loads an item only when it is asked for."""
        raise NotImplementedError

    def resolve(self, context: Context) -> Any:
        return list(self._items(context))

    def map(self, f: Callable[[Any], Any]) -> MapXComArg:
        return MapXComArg(self, f)

    def zip(self, *others: XComArg, fillvalue: Any = NOTSET) -> ZipXComArg:
        return ZipXComArg([self, *others], fillvalue)

    def concat(self, *others: XComArg) -> ConcatXComArg:
        return ConcatXComArg([self, *others])

    def __iter__(self) -> NoReturn:
        raise TypeError("A task's output has no value until the task runs. Use expand() to run a task for each item.")


def _of_operator(name: str) -> property:
    return property(lambda self: getattr(self.operator, name), lambda self, value: setattr(self.operator, name, value))


class PlainXComArg(XComArg):
    is_setup = _of_operator("is_setup")
    is_teardown = _of_operator("is_teardown")
    on_failure_fail_dagrun = _of_operator("on_failure_fail_dagrun")

    def __getitem__(self, key: str) -> PlainXComArg:
        if not isinstance(key, str):
            raise ValueError(f"A task's output can be indexed only by an XCom key, which is a string, not {key!r}.")
        return PlainXComArg(self.operator, key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlainXComArg) and self.operator is other.operator and self.key == other.key

    def __hash__(self) -> int:
        return hash((id(self.operator), self.key))

    def __repr__(self) -> str:
        return f"XComArg({self.operator!r}, {self.key!r})"

    def __str__(self) -> str:
        """A template, so that an output works inside an f-string."""
        arguments = f"task_ids={self.operator.task_id!r}, dag_id={self.operator.dag_id!r}, key={self.key!r}"
        return f"{{{{ task_instance.xcom_pull({arguments}) }}}}"

    def _postponed(self) -> Postponed | None:
        return self.operator._postponed()

    def as_setup(self) -> Self:
        self.operator.as_setup()
        return self

    def as_teardown(self, *, setups: Linkable | None = None, on_failure_fail_dagrun: bool | None = None) -> Self:
        self.operator.as_teardown(setups=setups, on_failure_fail_dagrun=on_failure_fail_dagrun)
        return self

    def iter_references(self) -> Iterable[tuple[TaskNode, str]]:
        return ((self.operator, self.key),)

    def resolve(self, context: Context) -> Any:
        ti, producer = context["ti"], self.operator
        within = self._within(ti)
        if producer.mapping_depth > len(within):
            return ti.pull_many(producer.task_id, self.key, within)
        value = ti.pull_one(producer.task_id, self.key, within, NOTSET)
        if value is not NOTSET:
            return value
        if self.key == XCOM_RETURN_KEY or producer.multiple_outputs:
            return None
        raise XComNotFound(producer.dag_id, producer.task_id, self.key)

    def _items(self, context: Context) -> Sequence[Any]:
        ti = context["ti"]
        within = self._within(ti)
        pull = ti.pull_many if self.operator.mapping_depth > len(within) else ti.pull_items
        items: Sequence[Any] = pull(self.operator.task_id, self.key, within)
        return items

    def _within(self, ti: Any) -> tuple[int, ...]:
        """The reader's indexes in the mapped groups that hold both it and the producer."""
        if not (groups := self.operator.mapped_groups):
            return ()
        readers = self.operator.dag.task_dict[ti.task_id].mapped_groups
        return tuple(ti.map_path[: len(list(takewhile(readers.__contains__, groups)))])


class DerivedXComArg(XComArg):
    def __init__(self, args: Sequence[XComArg]) -> None:
        for arg in args:
            if not isinstance(arg, XComArg):
                raise TypeError(f"zip() and concat() take the outputs of tasks, not {arg!r}.")
        self.args = args

    def iter_references(self) -> Iterable[tuple[TaskNode, str]]:
        return [reference for arg in self.args for reference in arg.iter_references()]


class MapXComArg(DerivedXComArg):
    def __init__(self, arg: XComArg, function: Callable[[Any], Any]) -> None:
        if getattr(function, "_airflow_is_task_decorator", False) or not callable(function):
            raise ValueError("map() takes a plain function. To run a @task for each item, use its expand().")
        super().__init__([arg])
        self.function = function

    def _items(self, context: Context) -> Sequence[Any]:
        items = self.args[0]._items(context)
        return _View(len(items), lambda index: self.function(items[index]), lambda: map(self.function, items))


class ZipXComArg(DerivedXComArg):
    def __init__(self, args: Sequence[XComArg], fillvalue: Any) -> None:
        super().__init__(args)
        self.fillvalue = fillvalue

    def _items(self, context: Context) -> Sequence[Any]:
        lists = [arg._items(context) for arg in self.args]
        padded = self.fillvalue is not NOTSET
        return _View(
            (max if padded else min)(map(len, lists)),
            lambda index: tuple(items[index] if index < len(items) else self.fillvalue for items in lists),
            lambda: zip_longest(*lists, fillvalue=self.fillvalue) if padded else zip(*lists, strict=False),
        )


class ConcatXComArg(DerivedXComArg):
    def concat(self, *others: XComArg) -> ConcatXComArg:
        return ConcatXComArg([*self.args, *others])

    def _items(self, context: Context) -> Sequence[Any]:
        lists = [arg._items(context) for arg in self.args]

        def item(index: int) -> Any:
            for items in lists:
                if index < len(items):
                    return items[index]
                index -= len(items)
            raise IndexError(index)

        return _View(sum(map(len, lists)), item, lambda: chain(*lists))


class _View(Sequence[Any]):
    """Iterating is separate from indexing because the lists underneath load faster in order."""

    def __init__(self, length: int, item: Callable[[int], Any], every: Callable[[], Iterator[Any]]) -> None:
        self._length = length
        self._item = item
        self._every = every

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return self._item(index)

    def __iter__(self) -> Iterator[Any]:
        return self._every()

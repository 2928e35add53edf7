"""The arguments of `expand` and `expand_kwargs`, and which of their items belong to one instance."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from rayflow.sdk.copying import private_copy
from rayflow.sdk.defaults import MergedDefaults
from rayflow.sdk.node import TaskNode, referenced_tasks
from rayflow.sdk.operator import BaseOperator
from rayflow.sdk.types import NOTSET, XCOM_RETURN_KEY, Resolvable
from rayflow.sdk.xcom_arg import XComArg

if TYPE_CHECKING:
    from rayflow.sdk.context import Context
    from rayflow.sdk.task_group import MappedTaskGroup

Source = XComArg | Sequence[Any]


class Item(NamedTuple):
    """The arguments of one instance."""

    kwargs: dict[str, Any]
    from_xcoms: tuple[Any, ...]  # Those of the values that must not be rendered.


class ExpandInput:
    """Lists whose cross product is the instances. The last one changes fastest."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.producers = referenced_tasks(sources)
        for source in sources:
            for task, key in source.iter_references() if isinstance(source, XComArg) else ():
                task.expanded_keys |= {key}

    def item(self, context: Context, index: int) -> Item:
        raise NotImplementedError


class ExpandArguments(ExpandInput):
    """`expand(x=..., y=...)`."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        if not arguments:
            raise TypeError("expand() needs at least one argument to expand over.")
        self.names = list(arguments)
        super().__init__([_source(f"expand({name}=...)", value) for name, value in arguments.items()])

    def item(self, context: Context, index: int) -> Item:
        chosen: dict[str, Any] = {}
        pulled = set()
        for name, source in zip(reversed(self.names), reversed(self.sources), strict=True):
            items = source._items(context) if isinstance(source, XComArg) else source
            index, position = divmod(index, len(items))
            chosen[name] = items[position]
            if items is not source:
                pulled.add(name)
        return _item({name: chosen[name] for name in self.names}, pulled, context)


class ExpandKwargs(ExpandInput):
    """`expand_kwargs([{...}, {...}])`."""

    def __init__(self, dicts: Any) -> None:
        source = _source("expand_kwargs()", dicts)
        for item in () if isinstance(source, XComArg) else source:
            if not isinstance(item, Mapping | XComArg):
                raise TypeError(f"expand_kwargs() takes a list of dicts, but one item is a {type(item).__name__}.")
        super().__init__([source])

    def item(self, context: Context, index: int) -> Item:
        source = self.sources[0]
        chosen = source._items(context)[index] if isinstance(source, XComArg) else source[index]
        is_pulled = isinstance(source, XComArg) or isinstance(chosen, XComArg)
        if isinstance(chosen, XComArg):
            chosen = chosen.resolve(context)
        if not isinstance(chosen, Mapping) or not all(isinstance(name, str) for name in chosen):
            raise ValueError(f"expand_kwargs() needs dicts with string keys, but item {index} is {chosen!r:.200}.")
        return _item(chosen, set(chosen) if is_pulled else set(), context)


def _item(chosen: Mapping[str, Any], pulled: set[str], context: Context) -> Item:
    kwargs = {}
    for name, value in chosen.items():
        if name in pulled:
            kwargs[name] = value
        elif isinstance(value, Resolvable):
            kwargs[name] = value.resolve(context)
            pulled.add(name)
        else:
            kwargs[name] = private_copy(value, {})
    return Item(kwargs, tuple(kwargs[name] for name in pulled))


def _source(call: str, value: Any) -> Source:
    if isinstance(value, MappedArgument):
        return value.as_output()
    if isinstance(value, XComArg):
        return value
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return value if isinstance(value, range) else list(value)
    advice = " Use its .output." if isinstance(value, TaskNode) else ""
    raise ValueError(f"{call} takes a list, a dict or a task's output, not a {type(value).__name__}.{advice}")


class MappedArgument(Resolvable):
    """What the function of a mapped group gets for an argument that differs between the group's instances."""

    def __init__(self, group: MappedTaskGroup, name: str, default: Any = NOTSET) -> None:
        self.group = group
        self.name = name
        self.default = default
        self._output: XComArg | None = None

    def iter_references(self) -> Iterable[tuple[TaskNode, str]]:
        return [(task, XCOM_RETURN_KEY) for task in self.group.expand_input.producers]

    def resolve(self, context: Context) -> Any:
        index = context["ti"].map_path[len(self.group.mapped_groups) - 1]
        kwargs = self.group.expand_input.item(context, index).kwargs
        if self.name in kwargs:
            return kwargs[self.name]
        if self.default is NOTSET:
            raise ValueError(f"Item {index} of group {self.group.group_id!r} has no {self.name!r}.")
        return private_copy(self.default, {})

    def as_output(self) -> XComArg:
        """The engine knows only the lengths of XComs, so to expand over this argument a task must return it."""
        if self._output is None:
            group = self.group
            self._output = GroupArgumentOperator(
                task_id=group.dag.unused_id(f"{self.name}_items", group),
                value=self,
                dag=group.dag,
                task_group=group,
                default_args=MergedDefaults(),  # The pools, GPUs and callbacks of users' tasks are not meant for it.
            ).output
        return self._output


class GroupArgumentOperator(BaseOperator):
    template_fields = ("value",)

    def __init__(self, *, value: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.value = value

    def execute(self, context: Context) -> Any:
        return self.value

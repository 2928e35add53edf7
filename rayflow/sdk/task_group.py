"""Task groups: `TaskGroup`, `@task_group`, and groups that are mapped."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from rayflow.exceptions import NodeNotFound
from rayflow.sdk.building import building
from rayflow.sdk.edges import DependencyMixin, EdgeModifier
from rayflow.sdk.expansion import ExpandArguments, ExpandInput, ExpandKwargs, MappedArgument
from rayflow.sdk.mapped import refuse_repeats
from rayflow.sdk.node import TaskNode
from rayflow.sdk.postponing import Contents
from rayflow.sdk.signatures import parameters_of
from rayflow.sdk.types import NOTSET, validate_key

if TYPE_CHECKING:
    from rayflow.sdk.dag import DAG
    from rayflow.sdk.loops import Iteration


class TaskGroup(DependencyMixin):
    """Tasks that are shown and linked as one. Each DAG has a root group, whose id is None."""

    if not TYPE_CHECKING:
        children = Contents()

    def __init__(
        self,
        group_id: str | None,
        group_display_name: str = "",
        prefix_group_id: bool = True,
        parent_group: TaskGroup | None = None,
        dag: DAG | None = None,
        default_args: Mapping[str, Any] | None = None,
        tooltip: str = "",
        doc_md: str | None = None,
        ui_color: str = "CornflowerBlue",
        ui_fgcolor: str = "#000",
        add_suffix_on_collision: bool = False,
    ) -> None:
        if group_id is not None:
            validate_key(group_id, 200)
            if "." in group_id:
                raise ValueError(f"The group id {group_id!r} may not hold a dot. Nest groups instead.")
            dag, parent_group = building.place(dag, parent_group)
        if dag is None:
            raise RuntimeError("A TaskGroup needs an id and a DAG. Make it inside `with DAG(...)`, or pass dag=.")
        self.dag = dag
        self.parent_group = parent_group
        self.group_id = group_id
        self.group_display_name = group_display_name
        self.prefix_group_id = prefix_group_id
        self.default_args = dict(default_args or {})
        self.tooltip = tooltip
        self.doc_md = doc_md
        self.ui_color = ui_color
        self.ui_fgcolor = ui_fgcolor
        self.children: dict[str, TaskNode | TaskGroup] = {}
        self.mapped_groups: tuple[MappedTaskGroup, ...] = ()  # Those around its tasks, outermost first.
        self.iteration: Iteration | None = parent_group.iteration if parent_group else None
        self.prefix = ""
        self._name = group_id
        self._before: list[TaskNode] = []
        if parent_group is not None and group_id is not None:
            self._name = dag.unused_id(group_id, parent_group, for_group=True) if add_suffix_on_collision else group_id
            self.group_id = parent_group.child_id(self._name)
            self.prefix = f"{self.group_id}." if prefix_group_id else ""
            self.default_args = {**parent_group.default_args, **self.default_args}
            self.mapped_groups = parent_group.mapped_groups
            if behind := dag._behind:
                behind.hide(dag, "task_group_dict")
                behind.hide(parent_group, "children")
                behind.add(self._join, parent_group, self.group_id)
            else:
                self._join(parent_group, self.group_id)

    def _join(self, parent: TaskGroup, group_id: str) -> None:
        self.dag._claim(group_id)
        self.dag.task_group_dict[group_id] = parent.children[group_id] = self

    def __enter__(self) -> Self:
        building.groups.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        building.groups.pop()

    def __iter__(self) -> Iterator[TaskNode]:
        for child in self.children.values():
            if isinstance(child, TaskGroup):
                yield from child
            else:
                yield child

    def __getitem__(self, label: str) -> TaskNode | TaskGroup:
        if (child := self.children.get(self.child_id(label))) is None:
            raise NodeNotFound(f"Group {self.group_id!r} has no task or group {label!r}.")
        return child

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<TaskGroup: {self.group_id}>"

    iter_tasks = __iter__
    get_child_by_label = __getitem__

    @property
    def node_id(self) -> str | None:
        return self.group_id

    @property
    def label(self) -> str | None:
        return self.group_display_name or self._name

    @property
    def is_root(self) -> bool:
        return self.group_id is None

    @property
    def task_group(self) -> TaskGroup | None:
        return self.parent_group

    def child_id(self, label: str) -> str:
        return self.prefix + label

    def has_task(self, task: TaskNode) -> bool:
        return any(member.task_id == task.task_id for member in self)

    def add(self, task: TaskNode) -> TaskNode:
        """Take in a task that is in no other group. One that is in the DAG already keeps its id."""
        if task.task_group is None:
            self.dag._adopt(task, self)
        elif task.task_group is self.dag.task_group:
            self.children[task.task_id] = task.task_group.children.pop(task.task_id)
            task.task_group = self
        elif task.task_group is not self:
            raise ValueError(f"Task {task.task_id!r} is in group {task.task_group.group_id!r} already.")
        return task

    def get_task_group_dict(self) -> dict[str | None, TaskGroup]:
        groups = {self.group_id: self}
        for child in self.children.values():
            if isinstance(child, TaskGroup):
                groups.update(child.get_task_group_dict())
        return groups

    def get_roots(self) -> list[TaskNode]:
        members = {task.task_id: task for task in self}
        return [task for task in members.values() if members.keys().isdisjoint(task.upstream_task_ids)]

    def get_leaves(self) -> list[TaskNode]:
        """The last tasks that do work. What follows the group does not wait for its teardowns."""
        members = {task.task_id: task for task in self}
        ends = [task for task in members.values() if members.keys().isdisjoint(task.downstream_task_ids)]
        leaves = {task.task_id: task for task in ends if not task.is_teardown}
        teardowns = [task for task in ends if task.is_teardown]
        seen = {task.task_id for task in teardowns}
        while teardowns:
            for task_id in sorted((teardowns.pop().upstream_task_ids & members.keys()) - seen):
                seen.add(task_id)
                task = members[task_id]
                if task.is_teardown:
                    teardowns.append(task)
                elif not task.is_setup and all(
                    members[after].is_teardown for after in task.downstream_task_ids if after in members
                ):
                    leaves[task_id] = task
        return list(leaves.values())

    @property
    def roots(self) -> Sequence[TaskNode]:
        return self.get_roots()

    @property
    def leaves(self) -> Sequence[TaskNode]:
        """An empty group passes its edges on."""
        return self.get_leaves() or self._before

    def _link_after(self, tasks: Sequence[TaskNode], label: EdgeModifier | None) -> None:
        self._before += tasks
        super()._link_after(tasks, label)


class MappedTaskGroup(TaskGroup):
    def __init__(self, *, expand_input: ExpandInput, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.expand_input = expand_input
        self.mapped_groups = (*self.mapped_groups, self)

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        self._link_after(self.expand_input.producers, None)


class TaskGroupFactory:
    """A function under `@task_group`. Each call makes a group."""

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any], fixed: Mapping[str, Any]) -> None:
        parameters_of(TaskGroup.__init__).check_names("@task_group", options)
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.options = {"group_id": function.__name__, "add_suffix_on_collision": True, **options}
        self.fixed = fixed

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._fill(TaskGroup(**self.options), args, kwargs)

    def override(self, **kwargs: Any) -> TaskGroupFactory:
        return TaskGroupFactory(self.function, {**self.options, **kwargs}, self.fixed)

    def partial(self, **kwargs: Any) -> TaskGroupFactory:
        self._check(kwargs)
        return TaskGroupFactory(self.function, self.options, {**self.fixed, **kwargs})

    def expand(self, **kwargs: Any) -> Any:
        self._check(kwargs)
        return self._expand(ExpandArguments(kwargs), dict.fromkeys(kwargs, NOTSET))

    def expand_kwargs(self, kwargs: Any) -> Any:
        parameters = parameters_of(self.function)
        if parameters.any_keyword or parameters.any_positional:
            raise TypeError("expand_kwargs() needs a group function that names each parameter, with no * or **.")
        defaults = {
            name: NOTSET if parameter.default is parameter.empty else parameter.default
            for name, parameter in inspect.signature(self.function).parameters.items()
            if name not in self.fixed
        }
        return self._expand(ExpandKwargs(kwargs), defaults)

    def loop(self, *, max_iterations: int, until: Callable[..., Any] | None = None) -> TaskGroup:
        """Run the group again and again, until `until` returns True or, without it, `max_iterations` times."""
        from rayflow.sdk.loops import Loop

        return Loop(functools.partial(self.function, **self.fixed), max_iterations, until, self.options)

    def _check(self, kwargs: Mapping[str, Any]) -> None:
        parameters_of(self.function).check_names(f"{self.function.__name__}()", kwargs)
        refuse_repeats(self.fixed, kwargs)

    def _expand(self, expand_input: ExpandInput, defaults: Mapping[str, Any]) -> Any:
        group = MappedTaskGroup(expand_input=expand_input, **self.options)
        return self._fill(group, (), {name: MappedArgument(group, name, value) for name, value in defaults.items()})

    def _fill(self, group: TaskGroup, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        group.tooltip = group.tooltip or inspect.cleandoc(self.function.__doc__ or "")
        with group:
            result = self.function(*args, **self.fixed, **kwargs)
        return group if result is None else result


def task_group(python_callable: Callable[..., Any] | str | None = None, **options: Any) -> Any:
    """Turn a function that makes tasks into one that makes a group of them. The options are `TaskGroup`'s."""
    if callable(python_callable):
        return TaskGroupFactory(python_callable, options, {})
    if python_callable is not None:
        options["group_id"] = python_callable
    return lambda function: TaskGroupFactory(function, options, {})

"""What plain and mapped tasks share: their place in a DAG, and their edges."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

from rayflow.sdk.building import building
from rayflow.sdk.edges import DependencyMixin, EdgeModifier, Linkable, connect
from rayflow.sdk.params import ParamsDict
from rayflow.sdk.settings import TaskSettings
from rayflow.sdk.setup_teardown import OpensScope
from rayflow.sdk.types import Resolvable, as_list, validate_key
from rayflow.states import TriggerRule

if TYPE_CHECKING:
    from rayflow.sdk.context import Context
    from rayflow.sdk.dag import DAG
    from rayflow.sdk.operator import BaseOperator
    from rayflow.sdk.task_group import MappedTaskGroup, TaskGroup
    from rayflow.sdk.xcom_arg import PlainXComArg


class TaskNode(TaskSettings, DependencyMixin, OpensScope):
    task_id: str
    upstream_task_ids: set[str]
    downstream_task_ids: set[str]
    task_group: TaskGroup | None = None
    is_mapped = False
    is_setup = False
    is_teardown = False
    on_failure_fail_dagrun = False
    expanded_keys: frozenset[str] = frozenset()  # Its XCom keys that something expands over.
    _dag: DAG | None = None
    _line_in_file: int | None = None
    _task_params: Any = None
    _params_assigned = False

    def for_attempt(self, context: Context) -> BaseOperator:
        """A private operator, not yet rendered, for the instance `context["ti"]`."""
        raise NotImplementedError

    def _prepare_loops(self, context: Context) -> None:
        for loop in self._dag.loops if self._dag else ():
            loop.prepare(self, context)

    def _enter_dag(self, task_id: str, dag: DAG | None, group: TaskGroup | None) -> None:
        validate_key(task_id)
        vars(self).update(task_id=task_id, upstream_task_ids=set(), downstream_task_ids=set())
        if dag is not None:
            dag._adopt(self, group or dag.task_group)
        if building.scopes:
            building.scopes[-1].members.append(self)

    def __repr__(self) -> str:
        return f"<Task({self.task_type}): {getattr(self, 'task_id', '')}>"

    @property
    def operator_class(self) -> Any:
        return type(self)

    @property
    def task_type(self) -> str:
        return str(self.operator_class.__name__)

    @property
    def operator_name(self) -> str:
        return getattr(self.operator_class, "custom_operator_name", None) or self.task_type

    @property
    def task_display_name(self) -> str:
        return self._task_display_name or self.task_id

    @property
    def node_id(self) -> str:
        return self.task_id

    @property
    def label(self) -> str:
        return self._task_display_name or self.task_id.removeprefix(self.task_group.prefix if self.task_group else "")

    @property
    def output(self) -> PlainXComArg:
        from rayflow.sdk.xcom_arg import PlainXComArg

        return PlainXComArg(self)

    @property
    def own_params(self) -> Mapping[str, Any]:
        """The params that it does not simply take from the DAG."""
        if not self._task_params:
            return {}
        inherited = dict(self._dag.params.items()) if self._dag else {}
        own = ParamsDict(self._task_params)
        return {name: param for name, param in own.items() if inherited.get(name) is not param}

    @property
    def params(self) -> Any:
        """The DAG's params with its own on top, merged on demand. What was assigned stays as it is."""
        if self._task_params is None:
            self._task_params = ParamsDict()
        params = self._task_params
        if self._dag is not None and not self._params_assigned:
            params.update({name: param for name, param in self._dag.params.items() if name not in params})
        return params

    @params.setter
    def params(self, value: Mapping[str, Any] | None) -> None:
        vars(self).update(_task_params=value, _params_assigned=True)

    @property
    def dag(self) -> DAG:
        if self._dag is None:
            raise RuntimeError(f"{self!r} is in no DAG. Make it inside `with DAG(...)`, or pass dag=.")
        return self._dag

    @dag.setter
    def dag(self, dag: DAG) -> None:
        dag.add_task(self)

    @property
    def dag_id(self) -> str:
        return self._dag.dag_id if self._dag else f"adhoc_{self.owner}"

    def get_dag(self) -> DAG | None:
        return self._dag

    def has_dag(self) -> bool:
        return self._dag is not None

    def add_inlets(self, inlets: Sequence[Any]) -> None:
        self.inlets.extend(inlets)

    def add_outlets(self, outlets: Sequence[Any]) -> None:
        self.outlets.extend(outlets)

    @property
    def mapped_groups(self) -> tuple[MappedTaskGroup, ...]:
        """The mapped groups around it, outermost first."""
        return self.task_group.mapped_groups if self.task_group else ()

    @property
    def mapping_depth(self) -> int:
        """The length of its instances' map paths."""
        return len(self.mapped_groups) + self.is_mapped

    def get_closest_mapped_task_group(self) -> MappedTaskGroup | None:
        return self.mapped_groups[-1] if self.mapped_groups else None

    def as_setup(self) -> Self:
        self.is_setup = True
        return self

    def as_teardown(self, *, setups: Linkable | None = None, on_failure_fail_dagrun: bool | None = None) -> Self:
        self.is_teardown = True
        self.trigger_rule = TriggerRule.ALL_DONE_SETUP_SUCCESS
        if on_failure_fail_dagrun is not None:
            self.on_failure_fail_dagrun = on_failure_fail_dagrun
        connect([task.as_setup() for setup in as_list(setups) for task in setup.roots], self)
        return self

    @property
    def roots(self) -> Sequence[TaskNode]:
        return [self]

    @property
    def leaves(self) -> Sequence[TaskNode]:
        return [self]

    def _link_after(self, tasks: Sequence[TaskNode], label: EdgeModifier | None) -> None:
        for task in tasks:
            dag = self._dag if self._dag is not None and self._dag is task._dag else _common_dag(task, self)
            task.downstream_task_ids.add(self.task_id)
            self.upstream_task_ids.add(task.task_id)
            if label is not None and label.label is not None:
                dag.set_edge_info(task.task_id, self.task_id, {"label": label.label})

    def _link_after_outputs_in(self, value: Any) -> None:
        """Put this after every task whose output is somewhere in `value`."""
        if tasks := referenced_tasks(value):
            self._link_after(tasks, None)

    @property
    def upstream_list(self) -> list[TaskNode]:
        return self.get_direct_relatives(upstream=True)

    @property
    def downstream_list(self) -> list[TaskNode]:
        return self.get_direct_relatives(upstream=False)

    def get_direct_relative_ids(self, upstream: bool = False) -> set[str]:
        return self.upstream_task_ids if upstream else self.downstream_task_ids

    def get_direct_relatives(self, upstream: bool = False) -> list[TaskNode]:
        return [self.dag.task_dict[task_id] for task_id in sorted(self.get_direct_relative_ids(upstream))]

    def get_flat_relatives(self, upstream: bool = False, depth: int | None = None) -> list[TaskNode]:
        return [task for level in islice(levels([self], upstream), depth) for task in level]

    def get_flat_relative_ids(self, *, upstream: bool = False, depth: int | None = None) -> set[str]:
        return {task.task_id for task in self.get_flat_relatives(upstream, depth)}


def levels(start: Sequence[TaskNode], upstream: bool) -> Iterator[list[TaskNode]]:
    """The tasks one edge away from `start`, then those two edges away, and so on, each once."""
    seen: set[str] = set()
    level = list(start)
    while ids := {task_id for task in level for task_id in task.get_direct_relative_ids(upstream)} - seen:
        seen |= ids
        level = [start[0].dag.task_dict[task_id] for task_id in sorted(ids)]
        yield level


def referenced_tasks(value: Any) -> list[TaskNode]:
    """The tasks whose outputs are in `value`, wherever rendering would find them."""
    found: list[TaskNode] = []
    seen: set[int] = set()
    pending = [value]
    while pending:
        item = pending.pop()
        if item is None or isinstance(item, (str, int, float)) or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, (list, tuple, set)):
            pending += item
        elif isinstance(item, dict):
            pending += item.values()
        elif isinstance(item, Resolvable):
            found += [task for task, _ in item.iter_references()]
        elif isinstance(fields := getattr(item, "template_fields", None), (list, tuple, set)):
            pending += [getattr(item, name, None) for name in fields]
    return found


def _common_dag(one: TaskNode, other: TaskNode) -> DAG:
    """A task in no DAG joins that of the task it is linked to."""
    dag = one._dag or other._dag
    if dag is None:
        raise ValueError(f"Cannot link {one.task_id!r} and {other.task_id!r}: neither is in a DAG.")
    if other._dag not in (None, dag):
        raise ValueError(
            f"Cannot link {one.task_id!r} of DAG {one.dag_id!r} to {other.task_id!r} of DAG {other.dag_id!r}. "
            "Between DAGs, use an asset or ExternalTaskSensor."
        )
    dag.add_tasks([one, other])
    return dag

"""Mapped tasks: one definition, and an operator made for each instance when it runs."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from rayflow.sdk.copying import private_copy
from rayflow.sdk.defaults import MergedDefaults, place_task
from rayflow.sdk.expansion import ExpandArguments, ExpandInput, ExpandKwargs
from rayflow.sdk.mail import add_alerts
from rayflow.sdk.node import TaskNode
from rayflow.sdk.operator import STRUCTURE, BaseOperator, subclass_settings
from rayflow.sdk.params import ParamsDict
from rayflow.sdk.settings import OWN_ARGUMENTS, TASK_ARGUMENTS, TaskSettings, read_settings
from rayflow.sdk.types import unknown_arguments

if TYPE_CHECKING:
    from rayflow.sdk.context import Context

_PLACEMENT = frozenset({"task_id", "dag", "task_group", "default_args", "params"})
# What an instance takes from its mapped task, where the DAG file may have set it after `expand`.
_INHERITED = STRUCTURE | {"task_id", "is_setup", "is_teardown", "on_failure_fail_dagrun", "expanded_keys"}
_SETTINGS = frozenset(TaskSettings.__annotations__) - _INHERITED


def check_arguments(operator_class: type[BaseOperator], call: str, names: Collection[str], *, mapped: bool) -> None:
    known = operator_class._declared_arguments | ({"params"} if mapped else TASK_ARGUMENTS | _PLACEMENT)
    unknown = set(names) - known
    if common := unknown & (TASK_ARGUMENTS | _PLACEMENT):
        raise TypeError(f"{min(common)!r} is the same for all instances of a task: give it to partial(), not {call}.")
    if unknown:
        raise unknown_arguments(f"{operator_class.__name__}.{call}", unknown, known)


def refuse_repeats(fixed: Collection[str], mapped: Collection[str]) -> None:
    if repeated := set(fixed).intersection(mapped):
        raise TypeError(f"The argument {min(repeated)!r} is already fixed by partial().")


class OperatorPartial:
    def __init__(self, operator_class: type[BaseOperator], kwargs: dict[str, Any]) -> None:
        check_arguments(operator_class, "partial()", kwargs, mapped=False)
        if "task_id" not in kwargs:
            raise TypeError(f"{operator_class.__name__}.partial() is missing the argument 'task_id'.")
        self.operator_class = operator_class
        self.kwargs = kwargs

    def expand(self, **mapped_kwargs: Any) -> MappedOperator:
        check_arguments(self.operator_class, "expand()", mapped_kwargs, mapped=True)
        refuse_repeats(self.kwargs.keys() - {"params"}, mapped_kwargs)
        return MappedOperator(self.operator_class, self.kwargs, ExpandArguments(mapped_kwargs), strict=False)

    def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> MappedOperator:
        return MappedOperator(self.operator_class, self.kwargs, ExpandKwargs(kwargs), strict=strict)


class MappedOperator(TaskNode):
    is_mapped = True

    def __init__(
        self, operator_class: type[BaseOperator], kwargs: Mapping[str, Any], expand_input: ExpandInput, *, strict: bool
    ) -> None:
        self._operator_class = operator_class
        self.expand_input = expand_input
        self.strict = strict
        self.partial_kwargs = fixed = dict(kwargs)
        self._defaults = place_task(fixed)
        del fixed["default_args"]
        self._task_params = ParamsDict(fixed.pop("params", None))
        common = TASK_ARGUMENTS - (OWN_ARGUMENTS & operator_class._declared_arguments)
        arguments = {**subclass_settings(operator_class), **operator_class._default_settings(self._defaults), **fixed}
        vars(self).update(read_settings({name: value for name, value in arguments.items() if name in common}))
        self._enter_dag(fixed.pop("task_id"), fixed.pop("dag", None), fixed.pop("task_group", None))
        self._as_made = {name: private_copy(value, {}) for name, value in vars(self).items() if name in _SETTINGS}
        self._link_after(expand_input.producers, None)
        self._link_after_outputs_in([fixed.get(name) for name in self.template_fields])

    @property
    def operator_class(self) -> type[BaseOperator]:
        return self._operator_class

    @property
    def template_fields(self) -> Collection[str]:
        fields = self._operator_class.template_fields
        return () if isinstance(fields, property) else fields

    @property
    def inherits_from_empty_operator(self) -> bool:
        return self._operator_class._is_empty

    def for_attempt(self, context: Context) -> BaseOperator:
        try:
            operator = self._instance(context)
        except Exception:
            add_alerts(self)  # With no operator, the callbacks that report this are taken from here.
            raise
        if operator.email:
            add_alerts(operator)
        return operator

    def _instance(self, context: Context) -> BaseOperator:
        self._prepare_loops(context)
        item = self.expand_input.item(context, context["ti"].map_path[-1])
        memo = {id(self._dag): self._dag}
        kwargs = self._merge(private_copy(self.partial_kwargs, memo), item.kwargs)
        params = private_copy(self._task_params, memo) if self._task_params else ParamsDict()
        mapped_params = kwargs.pop("params", None) or {}
        params.update(mapped_params)
        declared = self._operator_class._declared_arguments
        defaults = {name: value for name, value in self._defaults.items() if self._takes_default(name, declared)}

        operator = object.__new__(self._operator_class)
        state = vars(operator)
        state.update(_mapped_from=self, _is_copy=True, _from_xcoms=item.from_xcoms)
        operator.__init__(  # type: ignore[misc]
            **kwargs,
            task_id=self.task_id,
            dag=self._dag,
            task_group=self.task_group,
            params=params,
            default_args=MergedDefaults(private_copy(defaults, memo)),
        )
        for name in _SETTINGS.intersection(vars(self)):
            if (value := getattr(self, name)) != self._as_made.get(name):
                state[name] = private_copy(value, memo)
        state["start_date"], state["end_date"] = self.start_date, self.end_date
        if mapped_params:
            context["params"] = {**context["params"], **mapped_params, **(context["dag_run"].conf or {})}
        return operator

    def _takes_default(self, name: str, declared: frozenset[str]) -> bool:
        return name in declared or name in TASK_ARGUMENTS

    def _merge(self, fixed: dict[str, Any], mapped: dict[str, Any]) -> dict[str, Any]:
        """The arguments of one instance's operator."""
        if self.strict:
            refuse_repeats(fixed, mapped)
        check_arguments(self._operator_class, "expand_kwargs()", mapped, mapped=True)
        return {**fixed, **mapped}

    def _identity(self) -> dict[str, Any]:
        return {"is_mapped": True, **{name: getattr(self, name) for name in _INHERITED}}

"""`BaseOperator`: the class that every kind of task derives from."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

from rayflow.exceptions import TaskDeferralError, TaskDeferralTimeout, TaskDeferred
from rayflow.sdk.copying import UNCHANGING, private_copy
from rayflow.sdk.defaults import with_defaults
from rayflow.sdk.logging_mixin import LoggingMixin
from rayflow.sdk.mail import add_alerts
from rayflow.sdk.masking import redact
from rayflow.sdk.node import TaskNode
from rayflow.sdk.params import ParamsDict
from rayflow.sdk.settings import ASSIGNABLE, OWN_ARGUMENTS, TASK_ARGUMENTS, read_settings
from rayflow.sdk.templating import Templater
from rayflow.sdk.types import XCOM_RETURN_KEY, unknown_arguments

if TYPE_CHECKING:
    from jinja2 import Environment

    from rayflow.sdk.context import Context
    from rayflow.sdk.dag import DAG
    from rayflow.sdk.mapped import MappedOperator, OperatorPartial
    from rayflow.sdk.task_group import TaskGroup

# Its place in the DAG. Copying the edges would make each attempt cost as much as the task has neighbours.
STRUCTURE = frozenset(
    {"_dag", "task_group", "upstream_task_ids", "downstream_task_ids", "_resource_requests", "_further_pools"}
)


class BaseOperator(TaskNode, Templater, LoggingMixin):
    """Subclasses implement `execute`. The arguments that all tasks take are in `rayflow.sdk.settings`."""

    template_fields_renderers: ClassVar[Mapping[str, str]] = {}
    operator_extra_links: Collection[Any] = ()
    shallow_copy_attrs: Sequence[str] = ()
    ui_color = "#fff"
    ui_fgcolor = "#000"
    overwrite_rtif_after_execution = False
    start_from_trigger = False
    start_trigger_args: Any = None
    _is_empty = False
    _log_config_logger_name = "airflow.task.operators"
    _declared_arguments: ClassVar[frozenset[str]] = frozenset()  # The arguments that subclasses name.
    _initialising = True  # Until the outermost `__init__` returns.
    _is_copy = False  # It serves one attempt, and must not change the DAG.
    _mapped_from: MappedOperator | None = None
    _from_xcoms: tuple[Any, ...] = ()  # Values that are data, not templates.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls) or not hasattr(cls.__init__, "argument_names"):
            cls.__init__ = with_defaults(cls.__init__)  # type: ignore[method-assign]
        inits = [vars(base).get("__init__") for base in cls.__mro__ if base is not BaseOperator]
        cls._declared_arguments = frozenset(name for init in inits for name in getattr(init, "argument_names", ()))
        if isinstance(fields := cls.template_fields, str):  # ("name") for ("name",) is a common slip.
            cls.template_fields = (fields,)

    @with_defaults
    def __init__(
        self,
        *,
        task_id: str,
        dag: DAG | None = None,
        task_group: TaskGroup | None = None,
        params: Mapping[str, Any] | None = None,
        default_args: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if not TASK_ARGUMENTS.issuperset(kwargs):
            owner = f"{self.operator_name} {task_id!r}"
            raise unknown_arguments(owner, kwargs.keys() - TASK_ARGUMENTS, TASK_ARGUMENTS | self._declared_arguments)
        state = vars(self)
        state.update(read_settings({**self._default_settings(default_args), **kwargs} if default_args else kwargs))
        if params:
            state["_task_params"] = ParamsDict(params)
        if (mapped := self._mapped_from) is None:
            self._enter_dag(task_id, dag, task_group)
        else:
            state.update(mapped._identity())
        super().__init__()

    @classmethod
    def _default_settings(cls, defaults: Mapping[str, Any]) -> dict[str, Any]:
        """A default such as `memory` is meant for the subclass, if that has an argument of the name."""
        return {
            name: value
            for name, value in defaults.items()
            if name in TASK_ARGUMENTS
            and not (name in OWN_ARGUMENTS and name in cls._declared_arguments)
            and (name != "cache" or cls._can_be_cached())
        }

    @classmethod
    def _can_be_cached(cls) -> bool:
        """Only where all that the result depends on is known. That says nothing about a subclass."""
        return "_only_calls_a_function" in vars(cls)

    def _finish_init(self) -> None:
        state = vars(self)
        if "upstream_task_ids" not in state:
            raise TypeError(f"{type(self).__name__}.__init__ must call super().__init__(**kwargs).")
        state["_initialising"] = False
        if self.template_fields and not self._is_copy:
            self._link_after_outputs_in([getattr(self, name, None) for name in self.template_fields])

    if not TYPE_CHECKING:  # Type checkers would accept any attribute.

        def __setattr__(self, name, value):
            if name in ASSIGNABLE and value is not None and name not in self._declared_arguments:
                value = ASSIGNABLE[name](name, value)
            object.__setattr__(self, name, value)
            if not (self._initialising or self._is_copy) and name in self.template_fields:
                self._link_after_outputs_in(value)

    @classmethod
    def partial(cls, **kwargs: Any) -> OperatorPartial:
        """Fix the arguments that all instances share, then call `expand` or `expand_kwargs` on the result."""
        from rayflow.sdk.mapped import OperatorPartial

        return OperatorPartial(cls, kwargs)

    @property
    def is_async(self) -> bool:
        return False

    @property
    def inherits_from_empty_operator(self) -> bool:
        return self._is_empty

    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        return clone

    def for_attempt(self, context: Context) -> Self:
        self._prepare_loops(context)
        clone = self.__copy__()
        state = vars(clone)
        memo = {id(self): clone, id(self._dag): self._dag}
        for name, value in vars(self).items():
            if type(value) not in UNCHANGING and name not in STRUCTURE:
                state[name] = private_copy(value, memo)
        state["_is_copy"] = True
        if self.email:
            add_alerts(clone)
        if type(self).prepare_template is not Templater.prepare_template:
            clone.resolve_template_files()
        return clone

    def render_template_fields(self, context: Context, jinja_env: Environment | None = None) -> None:
        seen = set(map(id, self._from_xcoms))
        self._do_render_template_fields(self, self.template_fields, context, jinja_env, seen)

    def pre_execute(self, context: Any) -> None:
        """Runs just before `execute`."""

    def execute(self, context: Context) -> Any:
        """Do the work. What it returns becomes the task's XCom."""
        raise NotImplementedError(f"{type(self).__name__} has no execute method.")

    def post_execute(self, context: Any, result: Any = None) -> None:
        """Runs just after `execute`."""

    def on_kill(self) -> None:
        """Stop what the task started elsewhere. Runs when the task is stopped or times out."""

    def publish_links(self, context: Context) -> None:
        """Store the extra links as XComs, from which pages show them without running any of the user's code."""
        for link in self.operator_extra_links:
            try:
                if url := link.get_link(self, ti_key=context["ti"].key):
                    context["ti"].xcom_push(key=f"_link_{link.name}", value=redact(str(url)))
            except Exception:
                self.log.exception("Cannot work out the link %s.", type(link).__name__)

    def defer(
        self,
        *,
        trigger: Any,
        method_name: str,
        kwargs: dict[str, Any] | None = None,
        timeout: timedelta | float | None = None,
    ) -> NoReturn:
        raise TaskDeferred(trigger=trigger, method_name=method_name, kwargs=kwargs, timeout=timeout)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        """Go on after a deferral. The method "__fail__" stands for a trigger that failed or timed out."""
        kwargs = next_kwargs or {}
        if next_method != "__fail__":
            return getattr(self, next_method)(context, **kwargs)
        if lines := kwargs.get("traceback"):
            self.log.error("The trigger failed:\n%s", "\n".join(lines))
        error = kwargs.get("error", "Trigger failure")
        raise TaskDeferralTimeout(error) if error == "Trigger timeout" else TaskDeferralError(error)

    @staticmethod
    def xcom_push(context: Context, key: str, value: Any) -> None:
        context["ti"].xcom_push(key=key, value=value)

    @staticmethod
    def xcom_pull(context: Context, task_ids: Any = None, key: str = XCOM_RETURN_KEY, **kwargs: Any) -> Any:
        return context["ti"].xcom_pull(task_ids=task_ids, key=key, **kwargs)


class BaseAsyncOperator(BaseOperator):
    """Subclasses implement `aexecute`."""

    @property
    def is_async(self) -> bool:
        return True

    async def aexecute(self, context: Context) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no aexecute method.")

    def execute(self, context: Context) -> Any:
        import asyncio

        return asyncio.run(self.aexecute(context))


class BaseOperatorLink:
    """A link from a task instance to a page elsewhere."""

    operators: ClassVar[Sequence[type[BaseOperator]]] = ()
    name: str

    def get_link(self, operator: BaseOperator, *, ti_key: Any) -> str:
        raise NotImplementedError


def subclass_settings(operator_class: type[BaseOperator]) -> dict[str, Any]:
    """The defaults that subclasses give to common arguments, as in `def __init__(self, *, retries=3, **kwargs)`."""
    names = (operator_class._declared_arguments & TASK_ARGUMENTS) - OWN_ARGUMENTS
    inits = [vars(base)["__init__"] for base in reversed(operator_class.__mro__) if names and "__init__" in vars(base)]
    return {
        parameter.name: parameter.default
        for init in inits
        for parameter in inspect.signature(init).parameters.values()
        if parameter.name in names and parameter.default is not parameter.empty
    }

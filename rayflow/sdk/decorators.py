"""`@task`, and what other task decorators are built from."""

from __future__ import annotations

import functools
import inspect
import pkgutil
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, overload

from rayflow.exceptions import AirflowSkipException
from rayflow.sdk.assets import Asset
from rayflow.sdk.building import building
from rayflow.sdk.context import AIRFLOW_2_CONTEXT_KEYS, KNOWN_CONTEXT_KEYS, OWN_CONTEXT_KEYS
from rayflow.sdk.expansion import ExpandArguments, ExpandInput, ExpandKwargs
from rayflow.sdk.mapped import MappedOperator, check_arguments, refuse_repeats
from rayflow.sdk.node import TaskNode
from rayflow.sdk.operator import BaseOperator
from rayflow.sdk.signatures import KeywordParameters, determine_kwargs, is_async_callable, parameters_of
from rayflow.sdk.task_group import TaskGroupFactory
from rayflow.sdk.xcom_arg import PlainXComArg

if TYPE_CHECKING:
    from rayflow.sdk.context import Context

__all__ = [
    "DecoratedOperator",
    "KeywordParameters",
    "Task",
    "TaskDecorator",
    "determine_kwargs",
    "get_unique_task_id",
    "is_async_callable",
    "setup",
    "task",
    "task_decorator_factory",
    "teardown",
]

_FROM_CONTEXT = KNOWN_CONTEXT_KEYS | AIRFLOW_2_CONTEXT_KEYS | OWN_CONTEXT_KEYS
_PROVIDER_OF_DECORATOR = {
    "docker": "docker",
    "kubernetes": "cncf.kubernetes",
    "kubernetes_cmd": "cncf.kubernetes",
    "pyspark": "apache.spark",
    "sftp_sensor": "sftp",
    "sql": "common.sql",
}


def get_unique_task_id(task_id: str, dag: Any = None, task_group: Any = None) -> str:
    dag, task_group = building.place(dag, task_group)
    return task_id if dag is None else str(dag.unused_id(task_id, task_group))


def _name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", None) or _name_of(getattr(function, "func", type(function)))


class DecoratedOperator(BaseOperator):
    """Comes before an operator among a class's bases, and lets a decorated function stand for that operator."""

    template_fields: Sequence[str] = ("op_args", "op_kwargs")
    custom_operator_name: str
    _wraps_a_caller = False  # The operator behind the decorator takes the function too, as `PythonOperator` does.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        inits = [vars(base).get("__init__") for base in cls.__mro__[cls.__mro__.index(DecoratedOperator) + 1 :]]
        cls._wraps_a_caller = any("python_callable" in getattr(init, "argument_names", ()) for init in inits)

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any],
        task_id: str,
        op_args: Any = None,
        op_kwargs: Any = None,
        kwargs_to_upstream: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if self._mapped_from is None:
            task_id = get_unique_task_id(task_id, kwargs.get("dag"), kwargs.get("task_group"))
        op_args, op_kwargs = op_args or (), dict(op_kwargs or {})
        parameters = parameters_of(python_callable)
        if defaults := kwargs.get("default_args"):
            for name in parameters.keywords.intersection(defaults).difference(parameters.positional[: len(op_args)]):
                op_kwargs.setdefault(name, defaults[name])
        in_loop = getattr(kwargs.get("task_group"), "iteration", None) is not None
        filled_later = _FROM_CONTEXT | {"loop"} if in_loop else _FROM_CONTEXT
        parameters.check_call(f"{_name_of(python_callable)}()", len(op_args), op_kwargs, filled_later)
        for name in (parameters.keywords & KNOWN_CONTEXT_KEYS) - parameters.required:
            _refuse_default(python_callable, name)
        self.python_callable = python_callable
        self.op_args = op_args
        self.op_kwargs = op_kwargs
        upstream = dict(kwargs_to_upstream or {})
        if "op_kwargs" in upstream:
            upstream["op_kwargs"] = op_kwargs
        elif kwargs_to_upstream is None and self._wraps_a_caller:
            upstream = {"python_callable": python_callable, "op_args": op_args, "op_kwargs": op_kwargs}
        super().__init__(task_id=task_id, **upstream, **kwargs)

    @property
    def is_async(self) -> bool:
        return is_async_callable(self.python_callable)

    def execute(self, context: Context) -> Any:
        self.inlets.extend(arg for arg in (*self.op_args, *self.op_kwargs.values()) if isinstance(arg, Asset))
        result = super().execute(context)
        if isinstance(result, Asset):
            self.outlets.append(result)
        elif isinstance(result, list):
            self.outlets.extend(item for item in result if isinstance(item, Asset))
        return result

    def determine_kwargs(self, context: Mapping[str, Any]) -> Mapping[str, Any]:
        return determine_kwargs(self.python_callable, self.op_args, context)

    def get_python_source(self) -> str:
        """The function's source without Rayflow's decorators, to run in another Python."""
        import ast

        source = inspect.getsource(self.python_callable)
        # Inside a block, because dedenting would change its multi-line strings.
        tree: Any = ast.parse(f"if True:\n{source}").body[0] if source[0].isspace() else ast.parse(source)
        function = tree.body[0]
        ours = ("task", "setup", "teardown", self.custom_operator_name.removeprefix("@").split(".")[0])
        function.decorator_list = [
            decorator
            for decorator in function.decorator_list
            if not set(ast.unparse(decorator).split("(")[0].split(".")).intersection(ours)
        ]
        return ast.unparse(function) + "\n"


def _refuse_default(function: Callable[..., Any], name: str) -> None:
    defaults = (*(getattr(function, "__defaults__", None) or ()), *(getattr(function, "__kwdefaults__", None) or ()))
    if defaults and all(value is None for value in defaults):
        return
    if inspect.signature(function).parameters[name].default is not None:
        raise ValueError(f"The parameter {name!r} is filled from the context, so its default can only be None.")


class DecoratedMappedOperator(MappedOperator):
    """Its items are arguments of the function, not of the operator."""

    @property
    def python_callable(self) -> Any:
        return self.partial_kwargs["python_callable"]

    def _takes_default(self, name: str, declared: frozenset[str]) -> bool:
        return super()._takes_default(name, declared) or name in parameters_of(self.python_callable).keywords

    def _merge(self, fixed: dict[str, Any], mapped: dict[str, Any]) -> dict[str, Any]:
        if self.strict:
            refuse_repeats(fixed["op_kwargs"], mapped)
        return {**fixed, "op_kwargs": {**fixed["op_kwargs"], **mapped}}


class Task:
    """A decorated function. Calling it adds a task to the DAG; `.function` is the function itself."""

    _airflow_is_task_decorator: ClassVar[bool] = True

    def __init__(self, function: Callable[..., Any], operator_class: Any, kwargs: Mapping[str, Any]) -> None:
        if "self" in parameters_of(function).keywords:
            raise TypeError("@task cannot decorate a method. Use a function, or subclass BaseOperator.")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.operator_class = operator_class
        self.kwargs = {"task_id": _name_of(function), **kwargs}
        if self.kwargs.get("multiple_outputs") is None:
            self.kwargs["multiple_outputs"] = _returns_mapping(function)
        self.is_setup = False
        self.is_teardown = False
        self.on_failure_fail_dagrun = False

    def __call__(self, *args: Any, **kwargs: Any) -> PlainXComArg:
        return self._finish(self.operator_class(**self._arguments(args, kwargs)))

    def override(self, **kwargs: Any) -> Task:
        other = object.__new__(Task)
        vars(other).update(vars(self), kwargs={**self.kwargs, **kwargs})
        return other

    def partial(self, **kwargs: Any) -> Task:
        self._check("partial", kwargs)
        return self.override(op_kwargs={**self.kwargs.get("op_kwargs", {}), **kwargs})

    def expand(self, **kwargs: Any) -> PlainXComArg:
        self._check("expand", kwargs)
        return self._expand(ExpandArguments(kwargs), strict=False)

    def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> PlainXComArg:
        return self._expand(ExpandKwargs(kwargs), strict=strict)

    def _check(self, call: str, kwargs: Mapping[str, Any]) -> None:
        if reserved := KNOWN_CONTEXT_KEYS.intersection(kwargs):
            raise ValueError(f"{call}() cannot set {min(reserved)!r}, which is filled from the context.")
        parameters_of(self.function).check_names(f"{_name_of(self.function)}()", kwargs)
        refuse_repeats(self.kwargs.get("op_kwargs", ()), kwargs)

    def _arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        arguments = {**self.kwargs, "python_callable": self.function, "op_args": args}
        arguments["op_kwargs"] = {**self.kwargs.get("op_kwargs", {}), **kwargs}
        arguments.pop("on_failure_fail_dagrun", None)
        return arguments

    def _expand(self, expand_input: ExpandInput, *, strict: bool) -> PlainXComArg:
        arguments = self._arguments((), {})
        check_arguments(self.operator_class, "partial()", arguments, mapped=False)
        place = arguments.get("dag"), arguments.get("task_group")
        arguments["task_id"] = get_unique_task_id(arguments["task_id"], *place)
        return self._finish(DecoratedMappedOperator(self.operator_class, arguments, expand_input, strict=strict))

    def _finish(self, node: TaskNode) -> PlainXComArg:
        if steps := node._postponed():
            steps.add(self._mark, node)
        else:
            self._mark(node)
        return PlainXComArg(node)

    def _mark(self, node: TaskNode) -> None:
        if self.is_setup:
            node.as_setup()
        if self.is_teardown:
            if "trigger_rule" in self.kwargs:
                raise ValueError("A teardown has a trigger rule of its own, so leave trigger_rule out.")
            node.as_teardown()
        if self.kwargs.get("on_failure_fail_dagrun", self.on_failure_fail_dagrun):
            node.on_failure_fail_dagrun = True
        if self.function.__doc__ and not (node.doc_md or node.doc or node.doc_json or node.doc_yaml or node.doc_rst):
            node.doc_md = _cleandoc(self.function.__doc__)


TaskDecorator = Callable[..., Any]
_cleandoc = functools.lru_cache(maxsize=256)(inspect.cleandoc)


def _returns_mapping(function: Callable[..., Any]) -> bool:
    try:
        annotation = getattr(function, "__annotations__", {}).get("return")
        if isinstance(annotation, str):
            annotation = eval(annotation, getattr(inspect.unwrap(function), "__globals__", {}))
    except (NameError, AttributeError, TypeError, SyntaxError):  # It names something imported only for type checkers.
        return False
    kind = typing.get_origin(annotation) or annotation
    return isinstance(kind, type) and issubclass(kind, Mapping)


def task_decorator_factory(
    python_callable: Callable[..., Any] | None = None,
    *,
    multiple_outputs: bool | None = None,
    decorated_operator_class: type[BaseOperator],
    **kwargs: Any,
) -> Any:
    """Serves both `@decorator` and `@decorator(...)`."""
    kwargs["multiple_outputs"] = multiple_outputs
    if python_callable is None:
        return lambda function: Task(function, decorated_operator_class, kwargs)
    if not callable(python_callable):
        raise TypeError(f"@task takes keyword arguments only, such as task_id={python_callable!r}.")
    return Task(python_callable, decorated_operator_class, kwargs)


def _condition(wanted: bool, condition: Callable[[Context], Any], message: str | None) -> Callable[[Task], Task]:
    def decorate(decorated: Task) -> Task:
        if not isinstance(decorated, Task):
            raise TypeError("@task.run_if and @task.skip_if go above @task, not below it or alone.")
        earlier = decorated.kwargs.get("pre_execute")

        def pre_execute(context: Context) -> None:
            if earlier is not None:
                earlier(context)
            answer = condition(context)
            met, reason = answer if isinstance(answer, tuple) else (answer, None)
            if bool(met) is not wanted:
                raise AirflowSkipException(reason or message or "The task's condition says to skip it.")

        return decorated.override(pre_execute=pre_execute)

    return decorate


class TaskDecoratorCollection:
    """`@task`, and the other decorators as its attributes."""

    _python = "rayflow.standard.python"

    @overload
    def __call__(self, python_callable: Callable[..., Any], **kwargs: Any) -> Task: ...
    @overload
    def __call__(self, **kwargs: Any) -> Callable[[Callable[..., Any]], Task]: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.python(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        table = {own: f"{self._python}:{own}_task" for own in ("python", "branch", "short_circuit")}
        if name not in table:
            table.update(pkgutil.resolve_name("rayflow.standard:DECORATORS"))
        if name not in table:
            from rayflow.sdk.providers import task_decorators

            table = {**task_decorators(), **table}
        if name not in table:
            from rayflow.sdk.providers import install_command

            provider = _PROVIDER_OF_DECORATOR.get(name)
            advice = f"Run `{install_command(provider)}`" if provider else "Install its provider"
            raise AttributeError(f"There is no @task.{name}. {advice}, or use one of {sorted(table)}.")
        decorator = vars(self)[name] = pkgutil.resolve_name(table[name])
        return decorator

    @staticmethod
    def run_if(condition: Callable[[Context], Any], skip_message: str | None = None) -> Callable[[Task], Task]:
        return _condition(True, condition, skip_message)

    @staticmethod
    def skip_if(condition: Callable[[Context], Any], skip_message: str | None = None) -> Callable[[Task], Task]:
        return _condition(False, condition, skip_message)


task = TaskDecoratorCollection()


def _marked(function: Callable[..., Any], **marks: bool) -> Task:
    if isinstance(function, TaskGroupFactory):
        raise TypeError("Only a task can be a setup or a teardown, not a task group.")
    decorated = function.override() if isinstance(function, Task) else task(function)
    vars(decorated).update(marks)
    return decorated


def setup(func: Callable[..., Any]) -> Task:
    return _marked(func, is_setup=True)


def teardown(_func: Callable[..., Any] | None = None, *, on_failure_fail_dagrun: bool = False) -> Any:
    mark = functools.partial(_marked, is_teardown=True, on_failure_fail_dagrun=on_failure_fail_dagrun)
    return mark if _func is None else mark(_func)

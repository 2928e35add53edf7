"""Operators that call a Python function, and their decorators."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator, Mapping, Sequence
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from rayflow.sdk.assets import Metadata
from rayflow.sdk.branching import BaseBranchOperator, SkipMixin
from rayflow.sdk.context import Context
from rayflow.sdk.decorators import DecoratedOperator, task_decorator_factory
from rayflow.sdk.operator import BaseOperator
from rayflow.sdk.signatures import determine_kwargs, is_async_callable

QUESTIONS_KEY = "_airflow_questions"


class PythonOperator(BaseOperator):
    """Calls `python_callable` with `op_args`, `op_kwargs` and whatever else it names from the context."""

    template_fields: Sequence[str] = ("templates_dict", "op_args", "op_kwargs")
    _only_calls_a_function = True
    _context: Context
    _reply: tuple[str, dict[str, Any] | None] | None = None  # How the wait in `request_input` ended.

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any],
        op_args: Any = None,
        op_kwargs: Any = None,
        templates_dict: dict[str, Any] | None = None,
        templates_exts: Sequence[str] | None = None,
        show_return_value_in_logs: bool = False,
        provide_context: bool = True,  # Airflow 1 needed it. A function always gets what it names.
        **kwargs: Any,
    ) -> None:
        if not callable(python_callable):
            raise TypeError(f"python_callable takes a function, not its result or name: got {python_callable!r}.")
        super().__init__(**kwargs)
        self.python_callable = python_callable
        self.op_args = op_args or ()
        self.op_kwargs = op_kwargs or {}
        self.templates_dict = templates_dict
        self.show_return_value_in_logs = show_return_value_in_logs
        if templates_exts:
            self.template_ext = templates_exts

    @property
    def is_async(self) -> bool:
        return is_async_callable(self.python_callable)

    def execute(self, context: Context) -> Any:
        context.update(self.op_kwargs, templates_dict=self.templates_dict)
        self._context = context
        self.op_kwargs = self.determine_kwargs(context)
        result = self.execute_callable()
        if self.show_return_value_in_logs:
            self.log.info("Returned %s", result)
        return result

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        ti = context["ti"]
        asked = ti.pull_one(self.task_id, QUESTIONS_KEY, ti.map_path, None)
        if asked is None or asked["open"] is None:
            return super().resume_execution(next_method, next_kwargs, context)
        self._reply = next_method, next_kwargs
        return self.execute(context)

    def determine_kwargs(self, context: Mapping[str, Any]) -> Mapping[str, Any]:
        return determine_kwargs(self.python_callable, self.op_args, context)

    def execute_callable(self) -> Any:
        result = self.python_callable(*self.op_args, **self.op_kwargs)
        if isinstance(result, GeneratorType):
            return self._drain(result)
        if isinstance(result, CoroutineType | AsyncGeneratorType):
            import asyncio

            return asyncio.run(result if isinstance(result, CoroutineType) else self._drain_async(result))
        return result

    def _drain(self, generator: Generator[Any, None, Any]) -> Any:
        while True:
            try:
                yielded = next(generator)
            except StopIteration as stop:
                return stop.value
            self._record(yielded)

    async def _drain_async(self, generator: AsyncGenerator[Any, None]) -> None:
        async for yielded in generator:
            self._record(yielded)

    def _record(self, yielded: object) -> None:
        if isinstance(yielded, Metadata):
            yielded.record(self._context["outlet_events"])
        else:
            self.log.warning("Dropped a %s: a task yields Metadata and returns its result.", type(yielded).__name__)


class BranchPythonOperator(BaseBranchOperator, PythonOperator):
    """The function returns the ids of the tasks or groups to follow."""

    def choose_branch(self, context: Context) -> Any:
        return PythonOperator.execute(self, context)


class ShortCircuitOperator(PythonOperator, SkipMixin):
    """Skips what follows, except teardowns, unless the function returns something true."""

    def __init__(self, *, ignore_downstream_trigger_rules: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ignore_downstream_trigger_rules = ignore_downstream_trigger_rules

    def execute(self, context: Context) -> Any:
        condition = super().execute(context)
        if not condition:
            following = self.get_flat_relatives(depth=None if self.ignore_downstream_trigger_rules else 1)
            self.skip(context["ti"], [task for task in following if not task.is_teardown])
        return condition


class _PythonDecoratedOperator(DecoratedOperator, PythonOperator):
    template_fields: Sequence[str] = PythonOperator.template_fields
    custom_operator_name = "@task"
    _only_calls_a_function = True


class _BranchPythonDecoratedOperator(_PythonDecoratedOperator, BranchPythonOperator):
    custom_operator_name = "@task.branch"


class _ShortCircuitDecoratedOperator(_PythonDecoratedOperator, ShortCircuitOperator):
    custom_operator_name = "@task.short_circuit"


def decorator_for(operator_class: type[BaseOperator]) -> Callable[..., Any]:
    def decorator(python_callable: Callable[..., Any] | None = None, **kwargs: Any) -> Any:
        return task_decorator_factory(python_callable, decorated_operator_class=operator_class, **kwargs)

    return decorator


python_task = decorator_for(_PythonDecoratedOperator)
branch_task = decorator_for(_BranchPythonDecoratedOperator)
short_circuit_task = decorator_for(_ShortCircuitDecoratedOperator)

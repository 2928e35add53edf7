"""Sensors that run the user's own code at each poke."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rayflow.exceptions import AirflowFailException
from rayflow.sdk.decorators import DecoratedOperator, determine_kwargs, task_decorator_factory
from rayflow.sdk.sensor import BaseSensorOperator, PokeReturnValue
from rayflow.standard.bash import run_bash
from rayflow.standard.processes import SubprocessHook

if TYPE_CHECKING:
    from rayflow.sdk.context import Context


class PythonSensor(BaseSensorOperator):
    """Wait until a function returns something true. It may take values of the context as arguments."""

    template_fields: Sequence[str] = ("templates_dict", "op_args", "op_kwargs")

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any],
        op_args: Sequence[Any] | None = None,
        op_kwargs: Mapping[str, Any] | None = None,
        templates_dict: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.python_callable = python_callable
        self.op_args = op_args or []
        self.op_kwargs = op_kwargs or {}
        self.templates_dict = templates_dict

    def poke(self, context: Context) -> bool | PokeReturnValue:
        offered = {**context, **self.op_kwargs, "templates_dict": self.templates_dict}
        answer = self.python_callable(*self.op_args, **determine_kwargs(self.python_callable, self.op_args, offered))
        return answer if isinstance(answer, PokeReturnValue) else bool(answer)


class DecoratedSensorOperator(DecoratedOperator, PythonSensor):
    template_fields = ("op_args", "op_kwargs")
    custom_operator_name = "@task.sensor"

    def __init__(self, *, python_callable: Callable[..., Any], op_args: Any, op_kwargs: Any, **kwargs: Any) -> None:
        call = {"python_callable": python_callable, "op_args": op_args, "op_kwargs": op_kwargs}
        super().__init__(kwargs_to_upstream=call, **call, **kwargs)


def sensor_task(python_callable: Callable[..., Any] | None = None, **kwargs: Any) -> Any:
    """Make a sensor that calls the function until it returns something true."""
    kwargs.setdefault("multiple_outputs", False)
    return task_decorator_factory(python_callable, decorated_operator_class=DecoratedSensorOperator, **kwargs)


class BashSensor(BaseSensorOperator):
    """Wait until a command exits with 0. With `retry_exit_code`, any other code than that fails the task for good."""

    template_fields: Sequence[str] = ("bash_command", "env")

    def __init__(
        self,
        *,
        bash_command: str,
        env: dict[str, str] | None = None,
        output_encoding: str = "utf-8",
        retry_exit_code: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.bash_command = bash_command
        self.env = env
        self.output_encoding = output_encoding
        self.retry_exit_code = retry_exit_code

    def poke(self, context: Context) -> bool:
        self._hook = SubprocessHook()
        try:
            code = run_bash(self._hook, self.bash_command, self.env, self.output_encoding).exit_code
        finally:
            del self._hook  # The sensor's attributes are stored between pokes, and a process cannot be.
        if code != 0 and self.retry_exit_code not in (None, code):
            raise AirflowFailException(f"The command exited with code {code}, not {self.retry_exit_code} or 0")
        return code == 0

    def on_kill(self) -> None:
        if hook := getattr(self, "_hook", None):
            hook.send_sigterm()

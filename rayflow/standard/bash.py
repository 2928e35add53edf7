"""`BashOperator` and `@task.bash`."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Container, Mapping, Sequence
from functools import cached_property
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, Any, ClassVar

from rayflow.exceptions import AirflowException, AirflowSkipException
from rayflow.sdk.decorators import DecoratedOperator, determine_kwargs, task_decorator_factory
from rayflow.sdk.operator import BaseOperator
from rayflow.standard.processes import SubprocessHook, SubprocessResult, exit_codes

if TYPE_CHECKING:
    from rayflow.sdk.context import Context

_LONGEST_ARGUMENT = 100_000  # Linux refuses one of 128 KiB.


def run_bash(
    hook: SubprocessHook, script: str, env: Mapping[str, str] | None, encoding: str, cwd: str | None = None
) -> SubprocessResult:
    if not isinstance(script, str):
        raise TypeError(f"bash_command must be text, not {type(script).__name__}")
    bash = shutil.which("bash") or "bash"  # By our PATH, since `env` may have none.
    hook.log.info("Running: %s", script)
    encoded = os.fsencode(script)
    if len(encoded) <= _LONGEST_ARGUMENT:
        return hook.run_command([bash, "-c", script], env=env, output_encoding=encoding, cwd=cwd)
    with NamedTemporaryFile(suffix=".sh") as file:
        file.write(encoded)
        file.flush()
        return hook.run_command([bash, file.name], env=env, output_encoding=encoding, cwd=cwd)


class BashOperator(BaseOperator):
    """Run a Bash command, and return the last line that it prints.

    `env` replaces the environment, or with `append_env` adds to it. Exit code 99 skips the task unless
    `skip_on_exit_code` says otherwise. A command that ends in `.sh` or `.bash` names a template file.
    """

    template_fields: Sequence[str] = ("bash_command", "env", "cwd")
    template_fields_renderers: ClassVar[Mapping[str, str]] = {"bash_command": "bash", "env": "json"}
    template_ext: Sequence[str] = (".sh", ".bash")
    ui_color = "#f0ede4"

    def __init__(
        self,
        *,
        bash_command: str,
        env: dict[str, str] | None = None,
        append_env: bool = False,
        output_encoding: str = "utf-8",
        skip_on_exit_code: int | Container[int] | None = 99,
        cwd: str | None = None,
        output_processor: Callable[[str], Any] = str,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.bash_command = bash_command
        self.env = env
        self.append_env = append_env
        self.output_encoding = output_encoding
        self.skip_on_exit_code = exit_codes(skip_on_exit_code)
        self.cwd = cwd
        self.output_processor = output_processor

    @cached_property
    def subprocess_hook(self) -> SubprocessHook:
        return SubprocessHook()

    def get_env(self, context: Context) -> dict[str, str]:
        inherited = dict(os.environ)
        about_the_task = {name: value for name, value in inherited.items() if name.startswith("AIRFLOW_CTX_")}
        return {**(inherited if self.env is None or self.append_env else {}), **(self.env or {}), **about_the_task}

    def execute(self, context: Context) -> Any:
        if self.cwd is not None and not os.path.isdir(self.cwd):
            raise AirflowException(f"cwd must be an existing folder, and {self.cwd} is not")
        code, output = run_bash(
            self.subprocess_hook, self.bash_command, self.get_env(context), self.output_encoding, self.cwd
        )
        if code in self.skip_on_exit_code:
            raise AirflowSkipException(f"The command exited with code {code}, which skips the task")
        if code != 0:
            raise AirflowException(f"The command exited with code {code}")
        return self.output_processor(output)

    def on_kill(self) -> None:
        self.subprocess_hook.send_sigterm()


class _BashTask(DecoratedOperator, BashOperator):
    template_fields = (*DecoratedOperator.template_fields, *BashOperator.template_fields)
    custom_operator_name = "@task.bash"
    overwrite_rtif_after_execution = True

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(bash_command="", **kwargs)

    def execute(self, context: Context) -> Any:
        kwargs = determine_kwargs(self.python_callable, self.op_args, {**context, **self.op_kwargs})
        command = self.python_callable(*self.op_args, **kwargs)
        if not isinstance(command, str) or not command.strip():
            raise TypeError(f"A @task.bash function must return the command to run, not {command!r}")
        self.bash_command = self.render_template(command, context)
        return BashOperator.execute(self, context)


def bash_task(python_callable: Callable[..., Any] | None = None, **kwargs: Any) -> Any:
    """Make a task that runs the Bash command which the function returns."""
    return task_decorator_factory(python_callable, decorated_operator_class=_BashTask, **kwargs)

"""`ProgramOperator`: a task in any language."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rayflow.exceptions import AirflowException
from rayflow.sdk.operator import BaseOperator
from rayflow.standard.processes import SubprocessHook

if TYPE_CHECKING:
    from rayflow.sdk.context import Context


class ProgramOperator(BaseOperator):
    """Run an executable, which may ask for its context, inputs and secrets, and push values, over a private socket.

    `command` is the program and its arguments; no shell reads them. `inputs` holds values and other tasks' results by
    name, and `item` is for `expand`. `env` is added to the environment. Without `cwd`, it starts in an empty folder.
    """

    template_fields: Sequence[str] = ("command", "inputs", "item", "env", "cwd")
    ui_color = "#e4ecf0"
    _hook: SubprocessHook | None = None

    def __init__(
        self,
        *,
        command: Sequence[str],
        inputs: dict[str, Any] | None = None,
        item: Any = None,
        env: dict[str, str] | None = None,
        cwd: str | None = None,
        **kwargs: Any,
    ) -> None:
        _check_command(command)
        super().__init__(**kwargs)
        self.command = command
        self.inputs = inputs
        self.item = item
        self.env = env
        self.cwd = cwd

    def execute(self, context: Context) -> Any:
        # `http.server` takes long to import, and a file that only defines the task has no use for it.
        from rayflow.standard.program_answers import Answers
        from rayflow.standard.program_socket import serving

        _check_command(self.command)  # It may have been another task's result.
        if self.cwd is not None and not os.path.isdir(self.cwd):
            raise AirflowException(f"cwd must be an existing folder, and {self.cwd} is not")
        if not isinstance(self.inputs, Mapping | None):
            raise TypeError(f"inputs must be a dict, not a {type(self.inputs).__name__}. For anything else, use item.")
        command, answers = [str(word) for word in self.command], Answers(context, self.inputs or {}, self.item)
        with serving(answers.answer) as (path, token):
            env = {name: str(value) for name, value in (self.env or {}).items()}
            env |= {"RAYFLOW_TASK_SOCKET": path, "RAYFLOW_TASK_TOKEN": token}
            self._hook = SubprocessHook(hiding=token)
            self.log.info("Running: %s", " ".join(command))
            try:
                code, last_line = self._hook.run_command(command, env=os.environ | env, cwd=self.cwd)
            except (FileNotFoundError, PermissionError) as error:
                raise AirflowException(f"Cannot run {command[0]}: {error.strerror}") from None
        return answers.conclude(code, last_line)

    def on_kill(self) -> None:
        if self._hook:
            self._hook.send_sigterm()


def _check_command(command: object) -> None:
    if isinstance(command, str | bytes | os.PathLike | None) or (isinstance(command, Sequence) and not command):
        raise TypeError(f"command is a list of the program and its arguments, such as ['node', 'a.js']: {command!r}")

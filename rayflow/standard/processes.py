"""Running a program for a task: its output goes to the log, and it does not outlive a task that is stopped."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Container, Mapping, Sequence
from contextlib import ExitStack, suppress
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from rayflow.sdk.hook import BaseHook
from rayflow.sdk.masking import MASK

_SECONDS_TO_EXIT = 5
_WORKER_MARK = "RAYFLOW_WORKER"  # By this a worker finds what its tasks have left running.


class SubprocessResult(NamedTuple):
    exit_code: int
    output: str  # The last line.


def exit_codes(value: int | Container[int] | None) -> Container[int]:
    if value is None:
        return ()
    return value if isinstance(value, Container) else (value,)


class SubprocessHook(BaseHook):
    def __init__(self, *, hiding: str = "", **kwargs: Any) -> None:
        """`hiding` is a secret of this command alone. The process would remember one that `mask_secret` is given."""
        super().__init__(**kwargs)
        self._hiding = hiding
        self.sub_process: subprocess.Popen[bytes] | None = None

    def run_command(
        self,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        output_encoding: str = "utf-8",
        cwd: str | None = None,
    ) -> SubprocessResult:
        """Run `command` to its end, in a temporary folder unless `cwd` is given."""
        if env is not None and _WORKER_MARK in os.environ:
            env = {**env, _WORKER_MARK: os.environ[_WORKER_MARK]}
        with ExitStack() as stack:
            if cwd is None:
                cwd = stack.enter_context(TemporaryDirectory(prefix="rayflow-", ignore_cleanup_errors=True))
            # A session of its own makes it the leader of a group that holds all that it starts.
            process = self.sub_process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=cwd,
                env=env,
                start_new_session=True,
            )
            assert process.stdout is not None
            line = ""
            try:
                for raw in stack.enter_context(process.stdout):
                    line = raw.decode(output_encoding, errors="backslashreplace").rstrip()
                    line = line.replace(self._hiding, MASK) if self._hiding else line
                    self.log.info("%s", line)
                return SubprocessResult(process.wait(), line)
            except BaseException:
                _end_group(process)
                raise

    def send_sigterm(self) -> None:
        # Once the leader has been waited for, its number may belong to someone else.
        if self.sub_process and self.sub_process.returncode is None:
            _signal_group(self.sub_process, signal.SIGTERM)


def _signal_group(process: subprocess.Popen[bytes], number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)


def _end_group(process: subprocess.Popen[bytes]) -> None:
    try:
        _signal_group(process, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=_SECONDS_TO_EXIT)  # Reads on, so that no trap blocks on a full pipe.
    finally:
        _signal_group(process, signal.SIGKILL)
        process.wait()

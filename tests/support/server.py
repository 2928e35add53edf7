"""`rayflow standalone`, as a user runs it."""

import secrets
import signal
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import psutil

from tests.support.cli import RAYFLOW
from tests.support.processes import Program, free_port
from tests.support.rest import Rest


class Server(Rest):
    """Ready and logged in once it is made. As a context manager, it stops when the block ends."""

    def __init__(self, home: Path, folder: Path, env: Mapping[str, str] | None = None) -> None:
        super().__init__(free_port())
        self.home, self.folder = home, folder
        # Given to the CLI, these make it use the same installation.
        self.env = {"RAYFLOW_HOME": str(home), "RAYFLOW_ADMIN_PASSWORD": secrets.token_hex(12), **(env or {})}
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
        self._program: Program | None = None
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error:
            error.add_note(f"The server's output ends:\n{self.output[-6000:]}")
        try:
            self.stop()
        finally:
            self.api.close()

    @property
    def program(self) -> Program:
        assert self._program
        return self._program

    @property
    def output(self) -> str:
        """All that it has printed, over all its starts."""
        return self.program.output

    def start(self) -> None:
        """Also starts it again, on the same port, after `stop` or `kill`. Does nothing if it is running."""
        if self._program and self._program.process.poll() is None:
            return
        if self._program:
            self._program.kill()
        command = [str(RAYFLOW), "standalone", str(self.folder), "--port", str(self.port)]
        self._program = Program(command, self.home.with_name(f"{self.home.name}.log"), self.env, cwd=self.home)
        self._program.wait_until(self.is_healthy, "rayflow standalone to be healthy")
        try:
            self.log_in(self.env["RAYFLOW_ADMIN_PASSWORD"])
        except BaseException:
            self.kill()
            raise
        self.processes()

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Return its exit code. It is an error to leave a process behind."""
        return self.program.stop(how)

    def kill(self) -> None:
        self.program.kill()

    def processes(self, role: str | None = None) -> list[psutil.Process]:
        """Its own live processes: all, or such as "Shard", "Dispatcher", "engine", "parser" or "raylet"."""
        return self.program.processes(role)

    def add_dag(self, name: str, source: str) -> Path:
        """Write or replace NAME.py in the DAG folder. `trigger` and `wait_for_dag` wait for a new DAG."""
        path = self.folder / f"{name.removesuffix('.py')}.py"
        draft = self.folder.with_name(f".{self.folder.name}.draft")  # The parser must not see half a file.
        draft.write_text(textwrap.dedent(source))
        path.parent.mkdir(parents=True, exist_ok=True)
        return draft.replace(path)

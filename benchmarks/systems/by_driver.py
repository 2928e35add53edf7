"""For systems that are used as a library: a program of ours runs the flows. See programs/driver.py."""

import select
import subprocess
from contextlib import suppress
from pathlib import Path

from benchmarks.systems.base import PROGRAMS, System


class DriverSystem(System):
    def prepare(self) -> None:
        super().prepare()
        self.env["PYTHONPATH"] = f"{PROGRAMS}:{self.modules}"

    def command(self, python: Path, file: str, *arguments: str) -> list[str]:
        return [str(python), str(PROGRAMS / file), *arguments]

    def launch_driver(self, python: Path, file: str, *arguments: str) -> None:
        command = self.command(python, file, *arguments)
        self._driver = self.spawn("driver", command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._cleanup.callback(self._close_driver)
        self._driver.wait_until(self._has_answered, f"{file} to start")

    def trigger(self, flow: str, size: int) -> str:
        assert self._driver.process.stdin
        self._done = False
        self._driver.process.stdin.write(f"{flow} {size}\n".encode())
        return flow

    def has_succeeded(self, flow: str, run_id: str) -> bool:
        self._done = self._done or self._has_answered()
        return self._done

    def _has_answered(self) -> bool:
        answers = self._driver.process.stdout
        assert answers
        if not select.select([answers], [], [], 0)[0]:
            return False
        if not answers.readline():
            raise RuntimeError(f"The driver ended:\n{self._driver.output[-4000:]}")
        return True

    def _close_driver(self) -> None:
        self._driver.processes()
        with suppress(subprocess.TimeoutExpired):  # It is killed next.
            self._driver.process.communicate(timeout=15)

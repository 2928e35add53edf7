"""Rayflow's own processes outside Ray. A child lives no longer than its parent, however that ends."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO, Any, NoReturn

from rayflow.errors import BadInput, Conflict, RayflowError, Unavailable

log = logging.getLogger(__name__)

_ERRORS_BY_EXIT_CODE: dict[int, type[RayflowError]] = {12: Conflict, 11: BadInput, 10: Unavailable}


class Child:
    """Runs `python -m module`, which calls `serve`. It reads the settings again from the same place as its parent."""

    def __init__(self, module: str, **arguments: Any) -> None:
        self.module = module
        self._arguments = arguments
        self.start()

    def start(self) -> None:
        """Also starts it again after it has ended."""
        report, reporter = os.pipe()
        self._report = open(report)  # noqa: SIM115
        # -P keeps the user's working folder off sys.path. In a session of its own, the child is spared the terminal's
        # Ctrl-C, so that the parent decides the order in which things stop.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", self.module, str(reporter), json.dumps(self._arguments)],
            stdin=subprocess.PIPE,
            stdout=2,
            pass_fds=[reporter],
            start_new_session=True,
        )
        os.close(reporter)

    @property
    def pid(self) -> int:
        return self._process.pid

    def wait_until_ready(self) -> None:
        """Raise what the child ended with, if it ends before it is ready."""
        with self._report:
            message = self._report.read()
        if message != "ready":
            code = self._process.wait()
            raise _ERRORS_BY_EXIT_CODE.get(code, Unavailable)(message or f"{self.module} exited with code {code}.")

    def revive(self) -> bool:
        """Start one that has exited again, and tell whether it became ready."""
        log.warning("%s exited with code %s. Starting it again.", self.module, self.exit_code())
        self.stop()
        self.start()
        try:
            self.wait_until_ready()
        except RayflowError as error:
            log.error("%s", error)
            return False
        return True

    def exit_code(self) -> int | None:
        return self._process.poll()

    def stop(self, timeout: float = 30) -> None:
        assert self._process.stdin
        self._report.close()
        self._process.stdin.close()
        try:
            self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class Parent:
    """What a child knows of its parent."""

    def __init__(self, reporter: IO[str]) -> None:
        self.wants_stop = threading.Event()  # Also set when the parent has died, and by SIGTERM.
        self._reporter = reporter

    def ready(self) -> None:
        self.report("ready")

    def report(self, message: str) -> bool:
        """Only the first report is heard."""
        if self._reporter.closed:
            return False
        with suppress(BrokenPipeError), self._reporter:
            self._reporter.write(message)
        return True


def serve(main: Callable[..., None]) -> NoReturn:
    """Call `main(parent, **arguments)`. It says `parent.ready()`, and returns soon after `parent.wants_stop` is set."""
    configure_logging()
    os.set_inheritable(int(sys.argv[1]), False)
    parent = Parent(open(int(sys.argv[1]), "w"))  # noqa: SIM115
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(lifeline, 1)
        parent.wants_stop.set()

    threading.Thread(target=watch, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: parent.wants_stop.set())
    code, name = 0, main.__globals__["__spec__"].name
    try:
        main(parent, **json.loads(sys.argv[2]))
    except RayflowError as error:
        if not parent.report(str(error)):
            logging.getLogger(name).error("%s", error)
        code = next((code for code, kind in _ERRORS_BY_EXIT_CODE.items() if isinstance(error, kind)), 1)
    except BaseException:
        logging.getLogger(name).exception("It has failed.")
        code = 1
    # `main` has cleaned up. Exit handlers would only wait for what is gone: Ray's do so for a minute.
    sys.stdout.flush()
    os._exit(code)


def let_forks_be_terminated() -> None:
    """For a process that handles SIGTERM itself. Python would drop one that reaches a fork in its first moments."""
    mask = partial(signal.pthread_sigmask, mask={signal.SIGTERM})

    def in_child() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        mask(signal.SIG_UNBLOCK)

    block, unblock = partial(mask, signal.SIG_BLOCK), partial(mask, signal.SIG_UNBLOCK)
    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=in_child)


def configure_logging() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    for package in ("rayflow_actors", "rayflow_storage", "rayflow_ui"):
        logging.getLogger(package).setLevel(logging.INFO)

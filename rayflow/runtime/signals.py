"""Ways in which users' code is cut short: its time limit, a request to stop, and a fork that comes back to us."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NoReturn, TypeVar

from rayflow.exceptions import AirflowTaskTerminated, AirflowTaskTimeout
from rayflow.runtime import reports

T = TypeVar("T")

_WAKE = signal.SIGURG  # Ignored by default and by nearly all programs, so a late one harms nothing.
_WAKE_TRIES = 20


@contextmanager
def time_limit(seconds: float, message: str) -> Iterator[None]:
    def expire(*_: object) -> NoReturn:
        raise AirflowTaskTimeout(message)

    if seconds <= 0:
        expire()
    if 0 < signal.getitimer(signal.ITIMER_REAL)[0] <= seconds:
        yield  # An outer limit comes first.
        return
    handler = signal.signal(signal.SIGALRM, expire)
    outer, _ = signal.setitimer(signal.ITIMER_REAL, seconds)  # Under dag.test(), the caller may have a timer.
    try:
        yield
    finally:
        left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL if handler is None else handler)
        if outer:
            signal.setitimer(signal.ITIMER_REAL, max(outer - (seconds - left), 0.001))


def timeout(seconds: float | None = 1, error_message: str = "Timeout") -> AbstractContextManager[None]:
    """Airflow's limit on a block. Python delivers signals to the main thread alone, so in others there is none."""
    if not seconds or threading.current_thread() is not threading.main_thread():
        return nullcontext()
    return time_limit(seconds, error_message)


class Stopper:
    """Lets another thread stop the users' code that the main thread is in."""

    def __init__(self) -> None:
        self.requested = False
        self.on_stop: Callable[[], None] | None = None
        self._stopping = threading.Lock()
        self._inside = False
        self._listening = False

    def listen(self) -> None:
        if not self._listening:
            signal.signal(_WAKE, self._wake)
            self._listening = True

    def reset(self) -> None:
        self.requested, self.on_stop = False, None

    def stop(self) -> None:
        with self._stopping:
            self.requested = True
            # In this thread, because the main one may be deep in a library's call that only `on_kill` can end.
            on_stop, self.on_stop = self.on_stop, None
            if on_stop:
                on_stop()
        # A signal that comes just before the main thread enters a system call does not cut that call short.
        for _ in range(_WAKE_TRIES if self._listening else 0):
            signal.pthread_kill(threading.main_thread().ident or 0, _WAKE)
            if not (self.requested and self._inside):
                return
            time.sleep(0.01)

    def close(self) -> bool:
        """Let an `on_stop` that has begun end, and allow no later one. Returns whether a stop was asked for."""
        with self._stopping:
            self.on_stop = None
            return self.requested

    def guard(self, work: Callable[[], T]) -> T:
        """Call users' code. It can be stopped only in here, and a child that it forked never gets out."""
        parent = os.getpid()
        try:
            try:
                self._inside = True
                self._wake()
                return work()
            finally:
                self._inside = False
        except BaseException as error:
            exit_if_forked(parent, error)
            raise
        finally:
            exit_if_forked(parent, None)

    def _wake(self, *_: object) -> None:
        if self.requested and self._inside:
            self._inside = False
            raise stopped()


def stopped() -> AirflowTaskTerminated:
    return AirflowTaskTerminated("The task was stopped from outside.")


def exit_if_forked(parent: int, error: BaseException | None) -> None:
    if os.getpid() == parent:
        return
    status = 1
    try:
        code = error.code if isinstance(error, SystemExit) else error
        if code is None or isinstance(code, int):
            status = code or 0
        else:
            reports.log(reports.describe_error(code, None, "") if isinstance(code, BaseException) else str(code))
        reports.flush_output()
    finally:
        os._exit(status)

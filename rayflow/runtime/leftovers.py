"""Threads and child processes that an attempt leaves behind. They could act during the next one."""

import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakSet

from rayflow.runtime.usercode import UserCode

_GRACE = 0.05  # Seconds for threads that have been told to end.
_POOL_WORKER = os.path.join("concurrent", "futures", "thread.py")

_spared_threads: WeakSet[threading.Thread] = WeakSet()
_spared_children: set[int] = set()


@contextmanager
def sparing() -> Iterator[None]:
    """What is started in here is meant to outlast the attempt, as a warm model's server is."""
    threads, children = set(threading.enumerate()), _live_children()
    yield
    _spared_threads.update(set(threading.enumerate()) - threads)
    live = _live_children()
    _spared_children.intersection_update(live)
    _spared_children.update(live - children)


class Leftovers:
    """Remembers what was there before."""

    def __init__(self) -> None:
        self._threads = threading.enumerate()
        self._children = _live_children()

    def any(self, code: UserCode, *, starts_threads: bool) -> bool:
        """`starts_threads` says that the user's code names a way to do so. Else a daemon may be a library's service."""
        threads = threading.enumerate()
        if threads != self._threads:
            new = [thread for thread in threads if thread not in self._threads and thread not in _spared_threads]
            deadline = time.monotonic() + _GRACE
            while any(_works_for_user(thread, code, starts_threads) for thread in new):
                if time.monotonic() > deadline:
                    return True
                time.sleep(0.001)
        return not _live_children() - _spared_children <= self._children


def _works_for_user(thread: threading.Thread, code: UserCode, starts_threads: bool) -> bool:
    top = sys._current_frames().get(thread.ident or 0)
    if top is None or type(thread).__name__ == "_DummyThread":  # It has ended, or it belongs to C code.
        return False
    if top.f_code.co_filename.endswith(_POOL_WORKER) and top.f_code.co_name == "_worker":
        return False  # Idle, and it ends with its pool.
    if starts_threads or not thread.daemon:
        return True
    return any(code.holds(frame.f_globals.get("__file__")) for frame, _ in traceback.walk_stack(top))


def _live_children() -> set[int]:
    if hasattr(os, "waitid"):
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return set()  # The usual answer, and a thousand times cheaper than listing processes.
    import psutil

    live = set()
    # Linux lists a thread's children. psutil finds them by reading about every process on the machine.
    lists = list(Path("/proc/self/task").glob("*/children"))
    for pid in _listed(lists) if lists else [child.pid for child in psutil.Process().children()]:
        try:
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                live.add(pid)
        except psutil.NoSuchProcess:
            continue
    return live


def _listed(lists: list[Path]) -> Iterator[int]:
    for path in lists:
        with suppress(OSError):  # The thread has ended.
            yield from map(int, path.read_bytes().split())

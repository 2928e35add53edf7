"""An event loop on a thread of its own, which can tell another thread whether it is stuck, and on whom."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Collection, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

_owner: ContextVar[Any] = ContextVar("owner", default=None)


class _OwnedTask(asyncio.Task[Any]):
    """Knows which job it works for, even if the job's own code made it."""

    __slots__ = ("owner", "stopped")

    def __init__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **kwargs: Any) -> None:
        self.owner = _owner.get()
        self.stopped = False
        super().__init__(coroutine, loop=loop, **kwargs)


def is_stopped() -> bool:
    """Whether the calling job was cancelled. No exception can tell: its code may raise, catch or replace any."""
    return getattr(asyncio.current_task(), "stopped", False)


class TriggerLoop:
    """Runs `serve(job)` for each job that it is given. Only `is_current` and the private methods use its thread."""

    def __init__(self, serve: Callable[[Any], Coroutine[Any, Any, None]]) -> None:
        self._serve = serve
        self._tasks: dict[Any, _OwnedTask] = {}
        self._evicted: Collection[Any] = ()
        self._retired = False
        self._orders: deque[Callable[[], None]] = deque()
        self._is_called = False
        self._progress = 0
        self._last_seen: object = None
        self._stuck_for = 0
        self._loop = asyncio.new_event_loop()
        self._loop.set_task_factory(_OwnedTask)
        # Triggers hand their blocking calls to this, and a few slow ones must not use it up.
        self._loop.set_default_executor(ThreadPoolExecutor(64, "trigger-call"))
        self._thread = threading.Thread(target=self._run, name="trigger-loop", daemon=True)
        self._thread.start()

    def start(self, job: Any) -> None:
        self._order(lambda: self._start(job))

    def cancel(self, job: Any) -> None:
        self._order(lambda: self._cancel(job))

    def retire(self, evict: Collection[Any] = ()) -> None:
        """Cancel the jobs in `evict`, and end when the rest have."""
        self._evicted = set(evict)
        self._order(self._retire)

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)

    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def running(self) -> Any:
        """The job whose code has the thread now, if any."""
        return getattr(asyncio.current_task(self._loop), "owner", None)

    def probe(self) -> int:
        """For how many probes in a row the loop has not moved. A loop that is only busy moves from task to task."""
        seen = (self._progress, asyncio.current_task(self._loop))
        self._stuck_for = self._stuck_for + 1 if seen == self._last_seen else 0
        self._last_seen = seen
        self._order(lambda: None)
        return self._stuck_for

    def _order(self, order: Callable[[], None]) -> None:
        # Waking the loop costs a system call, so a burst of orders shares one.
        self._orders.append(order)
        if not self._is_called:
            self._is_called = True
            with suppress(RuntimeError):  # It has retired and closed.
                self._loop.call_soon_threadsafe(self._take_orders)

    def _take_orders(self) -> None:
        self._is_called = False
        for _ in range(len(self._orders)):
            self._progress += 1
            self._orders.popleft()()

    def _start(self, job: Any) -> None:
        if job not in self._evicted:
            token = _owner.set(job)
            self._tasks[job] = _OwnedTask(self._loop, self._work(job))
            _owner.reset(token)

    async def _work(self, job: Any) -> None:
        try:
            await self._serve(job)
        finally:
            self._forget(job)

    def _cancel(self, job: Any) -> None:
        if (task := self._tasks.get(job)) and not task.stopped:
            task.stopped = True
            task.cancel()
            # A task that is cancelled before its first step never reaches its `finally`.
            task.add_done_callback(lambda _: self._forget(job))

    def _retire(self) -> None:
        self._retired = True
        for job in self._evicted:
            self._cancel(job)
        self._evicted = ()
        self._forget(None)

    def _forget(self, job: Any) -> None:
        self._progress += 1
        self._tasks.pop(job, None)
        if self._retired and not self._tasks:
            self._loop.stop()

    def _run(self) -> None:
        while not self._retired or self._tasks:
            # asyncio lets these two out of any task, including one that a trigger made for itself.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
        self._loop.close()

"""References to large values in the object store. A value stays there for as long as its reference is here."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from rayflow.protocol import scratch_paths

MAX_IDLE_SECONDS = 120  # A node that holds a value is not scaled down.


class Shelf:
    """Scratch values stay until they are dropped. The others have durable copies, and may go at any time."""

    def __init__(self) -> None:
        self.max_bytes = 0
        self._lock = threading.Lock()
        self._bytes = 0
        self._entries: OrderedDict[str, tuple[Any, int, float]] = OrderedDict()  # The longest unused first.
        self._scratch: dict[int, dict[str, tuple[Any, int]]] = {}  # By run key.
        self._dag_ids: dict[int, str] = {}  # Of those runs.

    def put(self, path: str, reference: Any, size: int, dag_id: str) -> None:
        with self._lock:
            if origin := scratch_paths.origin(path):
                of_run, self._dag_ids[origin[0]] = self._scratch.setdefault(origin[0], {}), dag_id
                self._bytes += size - of_run.get(path, (None, 0))[1]
                of_run[path] = reference, size
            else:
                self._bytes += size - self._entries.pop(path, (None, 0))[1]
                self._entries[path] = reference, size, time.monotonic()
        self.expire()

    def get(self, path: str) -> Any:
        with self._lock:
            if origin := scratch_paths.origin(path):
                return self._scratch.get(origin[0], {}).get(path, (None, 0))[0]
            reference, size, _ = self._entries.pop(path, (None, 0, 0))
            if reference is not None:
                self._entries[path] = reference, size, time.monotonic()
            return reference

    @property
    def has_scratch(self) -> bool:
        return bool(self._scratch)

    def drop_under(self, prefix: str) -> None:
        with self._lock:
            for path in [path for path in self._entries if path.startswith(prefix)]:
                self._bytes -= self._entries.pop(path)[1]

    def drop_scratch(self, has_ended: Callable[[int, str], bool]) -> None:
        """Of each run for whose key and DAG that is true."""
        for run_key, dag_id in self._dag_ids.copy().items():
            if has_ended(run_key, dag_id):
                self.drop_scratch_of(run_key)

    def drop_scratch_of(self, run_key: int) -> None:
        with self._lock:
            self._dag_ids.pop(run_key, None)
            self._bytes -= sum(size for _, size in self._scratch.pop(run_key, {}).values())

    def expire(self) -> None:
        with self._lock:
            while self._entries:
                path, (_, size, used_at) = next(iter(self._entries.items()))
                if self._bytes <= self.max_bytes and time.monotonic() - used_at < MAX_IDLE_SECONDS:
                    return
                del self._entries[path]
                self._bytes -= size


shelf = Shelf()  # The process's own: workers' calls to the actor reach it from another thread.

"""References to large values in the object store. A value stays there for as long as its reference is here."""

import threading
import time
from collections import OrderedDict
from typing import Any

MAX_IDLE_SECONDS = 600


class Shelf:
    """Every value also has a durable copy, so any reference may be dropped at any time."""

    def __init__(self) -> None:
        self.max_bytes = 0
        self._lock = threading.Lock()
        self._bytes = 0
        self._entries: OrderedDict[str, tuple[Any, int, float]] = OrderedDict()  # The longest unused first.

    def put(self, path: str, reference: Any, size: int) -> None:
        with self._lock:
            self._entries[path] = reference, size, time.monotonic()
            self._bytes += size
        self.expire()

    def get(self, path: str) -> Any:
        with self._lock:
            reference, size, _ = self._entries.pop(path, (None, 0, 0))
            if reference is not None:
                self._entries[path] = reference, size, time.monotonic()
            return reference

    def drop_under(self, prefix: str) -> None:
        with self._lock:
            for path in [path for path in self._entries if path.startswith(prefix)]:
                self._bytes -= self._entries.pop(path)[1]

    def expire(self) -> None:
        with self._lock:
            while self._entries:
                path, (_, size, used_at) = next(iter(self._entries.items()))
                if self._bytes <= self.max_bytes and time.monotonic() - used_at < MAX_IDLE_SECONDS:
                    return
                del self._entries[path]
                self._bytes -= size

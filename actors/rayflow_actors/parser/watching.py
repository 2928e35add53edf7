"""Hears of changes to a folder from the operating system."""

import logging
import os
import threading
from queue import SimpleQueue

import watchfiles

log = logging.getLogger(__name__)


class Watch:
    """Where the system says nothing, as on network drives, only the parser's periodic scan finds a change."""

    def __init__(self, folder: str, news: threading.Event) -> None:
        self._folder = os.path.realpath(folder)
        self._news = news
        self._paths: SimpleQueue[str] = SimpleQueue()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def take(self) -> set[str]:
        """The paths that may have changed, relative to the folder. "" stands for all."""
        return {self._paths.get() for _ in range(self._paths.qsize())}

    def close(self) -> None:
        self._closed.set()
        self._thread.join(2)  # It may still be setting watches in a huge folder.

    def _listen(self) -> None:
        batches = watchfiles.watch(
            self._folder,
            watch_filter=None,
            debounce=300,
            step=40,
            rust_timeout=100,
            yield_on_timeout=True,
            stop_event=self._closed,
            ignore_permission_denied=True,
        )
        try:
            for number, batch in enumerate(batches):
                # What changed before the watch was in place has not been heard.
                for path in {self._relative(path) for _, path in batch} if number else {""}:
                    self._paths.put(path)
                    self._news.set()
        except (OSError, RuntimeError) as error:
            log.warning("Cannot watch %s, so changes take some seconds to be seen: %s", self._folder, error)

    def _relative(self, path: str) -> str:
        # Kubernetes and git-sync replace a whole folder by moving a link that the other names lead through.
        if not path.startswith(os.path.join(self._folder, "")) or (os.path.islink(path) and os.path.isdir(path)):
            return ""
        return os.path.relpath(path, self._folder)

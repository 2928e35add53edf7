"""A local folder, of whose changes the operating system tells."""

import logging
import os
import threading
from queue import SimpleQueue

import watchfiles

from rayflow.errors import BadInput
from rayflow.settings import Settings
from rayflow_actors.parser.sources.base import Source

log = logging.getLogger(__name__)


class Folder(Source):
    """Where the system says nothing, as on network drives, only the parser's periodic scan finds a change."""

    def __init__(self, folder: str, settings: Settings) -> None:
        self.origin = self.folder = folder
        self._folder = os.path.realpath(folder)
        if self._folder == os.path.realpath(settings.home):
            raise BadInput(f"{folder} is Rayflow's home folder. Keep DAG files in a folder of their own.")
        self._paths: SimpleQueue[str] = SimpleQueue()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._listen, daemon=True)

    @property
    def is_whole(self) -> bool:
        return self.problem is None

    def start(self, news: threading.Event) -> None:
        self._news = news
        self._thread.start()

    def take(self) -> set[str]:
        if not os.path.isdir(self.folder):  # As when a drive is not mounted.
            self.problem = f"Cannot read {self.folder}: There is no such folder."
            return set()
        if self.problem:
            self.problem = None
            self._paths.put("")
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
            if os.path.isdir(self._folder):
                log.warning("Cannot watch %s, so changes take some seconds to be seen: %s", self._folder, error)

    def _relative(self, path: str) -> str:
        # Kubernetes and git-sync replace a whole folder by moving a link that the other names lead through.
        if not path.startswith(os.path.join(self._folder, "")) or (os.path.islink(path) and os.path.isdir(path)):
            return ""
        return os.path.relpath(path, self._folder)

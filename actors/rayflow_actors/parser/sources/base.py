"""What the parser needs of a source, and what the sources that are polled share."""

import re
import threading
from abc import ABC, abstractmethod
from urllib.parse import unquote

from rayflow.settings import Settings
from rayflow_actors.parser.messages import storable
from rayflow_storage.snapshots import digest_of

# Up to the last @, since people paste passwords without escaping them.
_USER = re.compile(r"(?<=://)(?=[^/]*[:@])(?![^/@]*:\d+/)(.*)@")
_QUERY = re.compile(r"\?(.*)")


class Source(ABC):
    origin: str  # Its name in the database and for people. It holds no credentials.
    folder: str
    problem: str | None = None  # Why it cannot be read at present.

    @property
    @abstractmethod
    def is_whole(self) -> bool:
        """Whether the folder shows what the source has, or last had."""

    @abstractmethod
    def start(self, news: threading.Event) -> None:
        """From now on, set `news` whenever `take` has something to give."""

    @abstractmethod
    def take(self) -> set[str]:
        """The paths that may have changed, relative to the folder. "" stands for all."""

    @abstractmethod
    def close(self) -> None: ...


class Mirror(Source):
    """Fetches in a thread, but changes the folder only in `take`: the parser never sees half of a change."""

    def __init__(self, url: str, subfolder: str, settings: Settings) -> None:
        hidden = [found[1] for pattern in (_USER, _QUERY) if (found := pattern.search(url))]
        # The user may be a token. To hide a short one, such as `git`, would only garble the messages.
        parts = {part for text in hidden for part in (text, *text.split(":", 1), *text.split("&")) if len(part) > 3}
        self._secrets = sorted({*parts, *map(unquote, parts)}, key=len, reverse=True)
        self.origin = f"{_QUERY.sub('', _USER.sub('', url)).rstrip('/')}/{subfolder}".rstrip("/")
        self._place = settings.home / "sources" / digest_of(self.origin.encode())[:16]
        self._files = self._place / "files"
        self.folder = str(self._files / subfolder)
        self._interval = settings.source_poll_interval
        self._closed = threading.Event()
        self._fetched = threading.Event()
        self._is_whole = False

    @abstractmethod
    def _fetch(self) -> bool:
        """Get what is new without touching the folder, and say whether there was any. The first time, there is."""

    @abstractmethod
    def _apply(self) -> None:
        """Bring the folder to what was fetched."""

    @property
    def is_whole(self) -> bool:
        return self._is_whole  # A copy from an earlier start may be half made, or older than what the database has.

    def start(self, news: threading.Event) -> None:
        self._place.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._files.mkdir(parents=True, exist_ok=True)
        threading.Thread(target=self._poll, args=[news], daemon=True).start()

    def take(self) -> set[str]:
        if not self._fetched.is_set():
            return set()
        self._apply()
        self._is_whole = True
        self._fetched.clear()
        return {""}

    def close(self) -> None:
        self._closed.set()

    def _poll(self, news: threading.Event) -> None:
        while True:
            if not self._fetched.is_set():
                try:
                    has_changed, self.problem = self._fetch(), None
                except Exception as error:  # Each fsspec back end has errors of its own.
                    has_changed, self.problem = False, f"Cannot read {self.origin}: {self._cause(error)}"
                if has_changed:
                    self._fetched.set()
                    news.set()
            if self._closed.wait(self._interval):
                return

    def _cause(self, error: Exception) -> str:
        text = str(error) or type(error).__name__
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return storable(" ".join(text.split())[:1000])

"""Finds out which files of its folder an import reads, and what was in them."""

import hashlib
import os
import stat
import sys
from collections.abc import Callable
from typing import Any

from rayflow_actors.parser.messages import ABSENT, Read, is_code, listing_text, storable
from rayflow_storage.snapshots import digest_of

MAX_FILE_BYTES = 16 * 2**20  # A larger file is neither copied nor compared, unless it is code.
_EVENTS = frozenset({"open", "import", "os.listdir", "os.scandir"})
_LIST_EVERY_SEARCH_PATH = ("importlib", "_frozen_importlib", "pkg_resources")
_UNKNOWN = "unknown"

Stamp = tuple[int, int, int, int]


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Reads:
    """For a process that only imports files of one folder: an audit hook cannot be removed."""

    def __init__(self, folder: str, tell: Callable[[Read], None]) -> None:
        self._folder = folder
        self._prefixes = [os.path.join(path, "") for path in (folder, os.path.realpath(folder))]
        installations = [os.path.join(path, "") for path in (sys.prefix, sys.base_prefix)]
        self._libraries = tuple(path for path in installations if not self._prefixes[0].startswith(path))
        self._tell = tell
        self._stamps: dict[str, Stamp | None] = {}
        self._seen: set[str] = set()
        sys.addaudithook(self._hear)

    def begin(self, file: str) -> None:
        self._stamps.clear()
        self._seen.clear()
        self.note(file)

    def note(self, path: str) -> None:
        if path in self._seen:
            return
        self._seen.add(path)
        full = os.path.join(self._folder, path)
        try:
            if path.endswith("/"):
                digest = digest_of(listing_text(os.listdir(full)))
            else:
                status = os.stat(full)
                if not stat.S_ISREG(status.st_mode) or (status.st_size > MAX_FILE_BYTES and not is_code(path)):
                    return
                self._stamps[path] = stamp_of(status)
                with open(full, "rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            digest = ABSENT
        self._tell(Read(path=path, digest=digest))

    def finish(self) -> None:
        """Of a file that was saved during the import, nobody can say which content was read."""
        for path, stamp in list(self._stamps.items()):
            try:
                same = stamp_of(os.stat(os.path.join(self._folder, path))) == stamp
            except OSError:
                same = False
            if not same:
                self._tell(Read(path=path, digest=_UNKNOWN))

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or (path := self._within(arguments[event == "import"])) is None:
            return
        if event.startswith("os."):
            if not sys._getframe(1).f_globals.get("__name__", "").startswith(_LIST_EVERY_SEARCH_PATH):
                self.note(f"{path or '.'}/")
        elif "__pycache__/" in path and path.endswith(".pyc"):
            # Python takes cached bytecode for current if the source has the same size and second. This makes it
            # read the source.
            raise FileNotFoundError(path)
        elif event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self._seen.add(path)
            self._stamps.pop(path, None)
            self._tell(Read(path=path, digest=None))
        elif path:
            self.note(path)

    def _within(self, given: object) -> str | None:
        if not isinstance(given, str | bytes | os.PathLike):
            return None
        full = os.path.join(os.path.abspath(os.fsdecode(given)), "")
        for prefix in self._prefixes:
            if full.startswith(prefix) and not full.startswith(self._libraries):
                path = full[len(prefix) : -1]
                return path if "site-packages/" not in path and storable(path) == path else None
        return None

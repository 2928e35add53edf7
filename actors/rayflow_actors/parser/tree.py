"""A DAG folder's entries as a snapshot will hold them, kept up to date path by path."""

import math
import os
import stat
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from posixpath import basename, dirname, join

from rayflow.documents import FILE_ENDINGS, may_hold_dags
from rayflow.settings import Settings
from rayflow_actors.parser.ignores import IGNORE_FILE, Ignores
from rayflow_actors.parser.messages import ABSENT, is_code, listing_text, storable
from rayflow_actors.parser.reads import MAX_FILE_BYTES, Stamp, stamp_of
from rayflow_storage.snapshots import Entry, digest_of

_NEVER_STORED = frozenset({"__pycache__", ".git"})
_FOLDER = Entry("folder")
_CLOCK_TICK_NS = 50_000_000  # A file that is this new may change again and keep its stamp.
_RESTLESS_EDITS, _RESTLESS_SECONDS = 20, 60  # A file that changes this often, such as a log, is not copied each time.


@dataclass(frozen=True, slots=True)
class Budget:
    """How much is copied. The rest becomes links. Code counts only towards `entries`."""

    entries: float
    size: float


WATCHED = Budget(entries=500_000, size=2**30)
SINGLE_RUN = Budget(entries=1000, size=16 * 2**20)
DISCOVERY = Budget(entries=math.inf, size=0)


@dataclass(slots=True)
class _Node:
    entry: Entry
    stamp: Stamp | None = None
    size: int = 0
    may_define_dags: bool = False


class Tree:
    """Paths are relative to the folder, which itself is "". `keep` takes a file's content and returns its digest."""

    def __init__(
        self, folder: str, settings: Settings, budget: Budget, keep: Callable[[bytes], str] = digest_of
    ) -> None:
        self.folder = folder
        self.changes: dict[str, Entry | None] = {}  # For the caller to clear. None is a path that has gone.
        self.ignores = Ignores()
        self._keep = keep
        self._own = {os.path.realpath(path) for path in _own_paths(settings)}
        # In Rayflow's home, any file could be one of Rayflow's secrets.
        self._budget = Budget(0, 0) if os.path.realpath(folder) == os.path.realpath(settings.home) else budget
        self._nodes: dict[str, _Node] = {}
        self._names: dict[str, set[str]] = {}  # All that is in each copied folder, even what is left out.
        self._real: dict[str, str] = {}  # Each copied folder's path without symbolic links.
        self._required: set[str] = set()
        self._size = 0
        self._edits: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_RESTLESS_EDITS))

    def refresh(self, paths: Iterable[str] = ("",)) -> None:
        """Look again at these paths and all below them. What is nearest the top gets the budget."""
        pending = deque(sorted({self._known_part(path) for path in paths}))
        while pending:
            path = pending.popleft()
            if not path or dirname(path) in self._names:
                pending.extend(self._visit(path))

    def require(self, paths: Iterable[str]) -> None:
        """Copy these files from now on, whatever their names and the budget say."""
        missing = []
        for path in paths:
            part = path
            while part and part not in self._required:
                self._required.add(part)
                part = dirname(part)
            if self._names and self.digest(path) is None:
                missing.append(path)
        self.refresh(missing)

    def digest(self, path: str) -> str | None:
        """As an import reports it, or None if the snapshot only has a link, or nothing, for something that exists."""
        if path.endswith("/"):
            path = "" if path == "./" else path[:-1]
            if path in self._names:
                return digest_of(listing_text(self._names[path]))
        elif (node := self._nodes.get(path)) and node.entry.kind in ("file", "program"):
            return node.entry.value
        part = self._known_part(path)
        return None if basename(part) in self._names.get(dirname(part), ()) else ABSENT

    def differences(self, inputs: dict[str, str]) -> list[str]:
        return [path for path, digest in inputs.items() if self.digest(path) not in (digest, None)]

    def is_dag_file(self, path: str) -> bool:
        node = self._nodes.get(path)
        return node is not None and node.may_define_dags and not _is_hidden(path) and path not in self.ignores

    def dag_files(self) -> list[str]:
        return sorted(filter(self.is_dag_file, self._nodes))

    def _known_part(self, path: str) -> str:
        """The longest start of the path that lies in a copied folder."""
        path = "" if path == "./" else path.rstrip("/")
        while path and dirname(path) not in self._names:
            path = dirname(path)
        return path

    def _visit(self, path: str) -> list[str]:
        full, parent, name = join(self.folder, path), dirname(path), basename(path)
        try:
            status = os.stat(full)
        except OSError:
            self._remove(path)
            if path and os.path.islink(full):  # Its target is missing, but listings show it.
                self._names[parent].add(name)
            elif path:
                self._names[parent].discard(name)
            return []
        if path:
            self._names[parent].add(name)
        if name == IGNORE_FILE and stat.S_ISREG(status.st_mode):
            self.ignores.read(parent, full)
        required = not path or path in self._required
        in_budget = path in self._names or self._is_copy(path) or len(self._nodes) < self._budget.entries
        if name in _NEVER_STORED or (path and join(self._real[parent], name) in self._own):
            self._remove(path)
        elif not required and (_is_hidden(path) or not in_budget):
            self._link(path)
        elif stat.S_ISDIR(status.st_mode):
            return self._visit_folder(path, required)
        elif stat.S_ISREG(status.st_mode):
            self._visit_file(path, status, required)
        else:
            self._link(path)
        return []

    def _visit_folder(self, path: str, required: bool) -> list[str]:
        full = join(self.folder, path)
        real = os.path.realpath(full)
        try:
            names = set(os.listdir(full))
        except OSError:
            self._link(path)
            return []
        if not required and (real in self._own or not names.isdisjoint({"pyvenv.cfg", "conda-meta"})):
            self._remove(path)
            return []
        if not required and self._leads_back(path, real):
            self._link(path)
            return []
        for name in self._names.get(path, set()) - names:
            self._remove(join(path, name))
        self._names[path], self._real[path] = names, real
        if path:
            self._put(path, _Node(_FOLDER))
        return [join(path, name) for name in sorted(names, key=lambda name: (not is_code(name), name))]

    def _leads_back(self, path: str, real: str) -> bool:
        """Whether a folder is, or holds, one of those on the way to it."""
        while path:
            path = dirname(path)
            if join(self._real[path], "").startswith(join(real, "")):
                return True
        return False

    def _visit_file(self, path: str, status: os.stat_result, required: bool) -> None:
        old = self._nodes.get(path)
        if old and old.stamp == stamp_of(status):
            return
        if not required and not is_code(path):
            room = self._budget.size - self._size + (old.size if old else 0)
            if status.st_size > min(MAX_FILE_BYTES, room) or self._is_restless(path, status):
                self._link(path, may_define_dags=self._is_unread_document(path, status))
                return
        settled = time.time_ns() - status.st_ctime_ns > _CLOCK_TICK_NS
        try:
            with open(join(self.folder, path), "rb") as file:
                content = file.read()
        except OSError:
            self._link(path, may_define_dags=path.endswith(".py"))  # So that its import says what is wrong.
            return
        entry = Entry("program" if status.st_mode & 0o111 else "file", self._keep(content))
        if old and old.entry != entry:
            self._edits[path].append(time.time())
        size = 0 if is_code(path) else len(content)
        self._put(path, _Node(entry, stamp_of(status) if settled else None, size, _may_define_dags(path, content)))

    def _is_unread_document(self, path: str, status: os.stat_result) -> bool:
        """Once it has been imported, it is required, and so copied."""
        if path.endswith(FILE_ENDINGS) and status.st_size <= MAX_FILE_BYTES:
            with suppress(OSError), open(join(self.folder, path), "rb") as file:
                return _may_define_dags(path, file.read())
        return False

    def _is_restless(self, path: str, status: os.stat_result) -> bool:
        edits = self._edits.get(path, deque())
        if len(edits) < _RESTLESS_EDITS:
            return False
        return time.time() - (edits[0] if self._is_copy(path) else status.st_ctime) < _RESTLESS_SECONDS

    def _is_copy(self, path: str) -> bool:
        return path in self._nodes and self._nodes[path].entry.kind != "link"

    def _link(self, path: str, may_define_dags: bool = False) -> None:
        if path:
            self._put(path, _Node(Entry("link", join(self.folder, path)), may_define_dags=may_define_dags))
        else:
            self._remove(path)

    def _put(self, path: str, node: _Node) -> None:
        old = self._nodes.get(path)
        if node.entry != _FOLDER:
            self._remove_below(path)
        if old is None or old.entry != node.entry:
            self.changes[path] = node.entry
        self._size += node.size - (old.size if old else 0)
        self._nodes[path] = node

    def _remove(self, path: str) -> None:
        self._remove_below(path)
        if old := self._nodes.pop(path, None):
            self._size -= old.size
            self.changes[path] = None
            self._edits.pop(path, None)
        if basename(path) == IGNORE_FILE:
            self.ignores.forget(dirname(path))

    def _remove_below(self, path: str) -> None:
        self._real.pop(path, None)
        for name in self._names.pop(path, ()):
            self._remove(join(path, name))


def _is_hidden(path: str) -> bool:
    return "/." in f"/{path}"


def _may_define_dags(path: str, content: bytes) -> bool:
    if not path.endswith((".py", *FILE_ENDINGS)) or storable(path) != path:
        return False
    if path.endswith(FILE_ENDINGS):
        return basename(path).partition(".")[0] != "defaults" and may_hold_dags(content)
    text = content.lower()
    return (b"airflow" in text or b"rayflow" in text) and (b"dag" in text or b"asset" in text)


def _own_paths(settings: Settings) -> list[str]:
    database = settings.database_url.get_secret_value().removeprefix("sqlite:///")
    files = [database + suffix for suffix in ("", "-wal", "-shm", "-sweep")]
    return [str(settings.home), settings.storage_url.removeprefix("file://"), *files]

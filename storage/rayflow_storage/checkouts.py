"""Snapshots as local folders, which all processes of a node share.

Each edit of a DAG file makes a new snapshot, and to write or remove a folder of 45,000 files takes many seconds. So a
folder that is no longer used is turned into the new one. Its manifest says which of its files are still as written.
"""

import fcntl
import os
import shutil
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from rayflow.documents import SENT_ENDING
from rayflow.protocol.work import Code
from rayflow_storage.files import Files
from rayflow_storage.snapshots import Entry, Place, contents, digest_of, listing

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_MANIFEST = ".manifest"
_SOURCES = 8  # Those that keep spare folders: the latest to have had a new version.
_LEFT_AS_THEY_ARE = 2  # The most recently used of a source's spare folders: runs of those versions may still be going.


class Checkouts:
    """A process holds a lock on each folder that it was given, until it ends.

    Of a source's folders that nobody holds, at most `spare` stay. A process that uses one folder at a time may pass
    `hold`, and then holds only that many of the latest.
    """

    def __init__(self, files: Files, cache: Path, *, spare: int = 8, hold: int | None = None) -> None:
        self._files = files
        self._cache = cache.absolute()
        self._spare = spare
        self._hold = hold
        self._held: dict[tuple[str, str, str | None], tuple[Path, int]] = {}
        self._guard = threading.Lock()

    def __call__(self, code: Code) -> Path:
        with self._guard:
            # Documents that were sent together share a snapshot, and each needs only itself.
            key = code.origin, code.snapshot, code.file if code.file.endswith(SENT_ENDING) else None
            known = self._held.pop(key, None)
            held = self._held[key] = known or self._acquire(*key)
            if self._hold and len(self._held) > self._hold:
                os.close(self._held.pop(next(iter(self._held)))[1])
            return held[0]

    def keep_only(self, snapshots: Iterable[str]) -> None:
        """Remove the folders of all other snapshots, unless a process holds them."""
        kept = {snapshot[:32] for snapshot in snapshots}
        for shelf in self._cache.glob("*/"):
            with _alone(shelf):
                for folder in list(shelf.glob("*/")):
                    if folder.name[:32] not in kept:
                        _discard(folder)

    def _acquire(self, origin: str, snapshot: str, only: str | None) -> tuple[Path, int]:
        shelf = self._cache / digest_of(os.fsencode(origin))[:16]
        # Checkouts are not synced to disk, so one from before a loss of power cannot be trusted.
        boot = _BOOT_ID.read_text()[:8] if _BOOT_ID.exists() else ""
        folder = shelf / "-".join(filter(None, [snapshot[:32], only, boot]))
        if (lock := _share(folder)) is not None:
            return folder, lock
        self._cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            shelf.mkdir()
            self._clear_old_shelves()
        with _alone(shelf):
            while (lock := _share(folder)) is None:
                rows = listing(self._files, snapshot, near=only)
                wanted = {path: (entry, place) for path, entry, place in rows if only in (None, path)}
                draft, written = self._draft(shelf, boot)
                # A task may have left something in a used folder that cannot be removed. There are other folders.
                with suppress(PermissionError) if written else nullcontext():
                    _manifest_of(folder).write_text("\n".join(_fill(self._files, draft, wanted, written)))
                    draft.rename(folder)
        return folder, lock

    def _clear_old_shelves(self) -> None:
        """Each folder that `rayflow run` is used in is a source."""
        for shelf in sorted(self._cache.glob("*/"), key=os.path.getmtime, reverse=True)[_SOURCES:]:
            with suppress(OSError), _alone(shelf, fcntl.LOCK_NB):
                if folders := list(shelf.glob("*/")):
                    status = shelf.stat()
                    for folder in folders:
                        _discard(folder)
                    os.utime(shelf, ns=(status.st_atime_ns, status.st_mtime_ns))  # This was no use of it.

    def _draft(self, shelf: Path, boot: str) -> tuple[Path, set[str]]:
        """A folder that nobody else knows, and the lines of its manifest."""
        unused = []
        for folder in shelf.glob("*/"):
            if folder.name.startswith("."):  # Left by a process that died.
                with suppress(OSError):
                    _remove(folder)
            else:
                with suppress(BlockingIOError), _alone(folder, fcntl.LOCK_NB):
                    unused.append(folder)
        unused.sort(key=os.path.getmtime, reverse=True)
        for folder in unused[self._spare :]:
            _discard(folder)
        for folder in reversed(unused[_LEFT_AS_THEY_ARE : self._spare]):
            with suppress(OSError), _alone(folder, fcntl.LOCK_NB):
                if folder.name.endswith(boot):
                    written = set(_manifest_of(folder).read_text().split("\n"))
                    return _withdraw(folder), written
        return Path(tempfile.mkdtemp(prefix=".", dir=shelf)), set()


def _manifest_of(folder: Path) -> Path:
    return folder.with_name(folder.name + _MANIFEST)


def _line(entry: Entry, status: os.stat_result) -> str:
    """The time of the last change is one that no program can set. Before Linux 6.13 it moves only with each tick."""
    return f"{entry.kind} {entry.value} {status.st_ino} {status.st_mode} {status.st_size} {status.st_ctime_ns}"


def _fill(files: Files, folder: Path, wanted: dict[str, tuple[Entry, Place | None]], written: set[str]) -> list[str]:
    """Make the folder hold what is wanted and no more. Returns the lines of its manifest."""
    lacking, lines = dict(wanted), []
    pending = [""]
    while pending:
        inside = pending.pop()
        os.chmod(os.path.join(folder, inside), 0o755)
        for found in list(os.scandir(os.path.join(folder, inside))):
            path, is_folder = inside + found.name, found.is_dir(follow_symlinks=False)
            entry, place = wanted.get(path, (None, None))
            if is_folder and entry and entry.kind == "folder":
                pending.append(f"{path}/")
                del lacking[path]
            elif entry and place and (line := _line(entry, found.stat(follow_symlinks=False))) in written:
                lines.append(line)
                del lacking[path]
            else:
                (_remove if is_folder else os.unlink)(found.path)

    copies: defaultdict[Place, list[tuple[str, Entry]]] = defaultdict(list)
    for path, (entry, place) in sorted(lacking.items()):  # A folder sorts before what is in it.
        target = os.path.join(folder, path)
        if place:
            copies[place].append((target, entry))
        elif entry.kind == "folder":
            os.mkdir(target)
            os.chmod(target, 0o755)  # Whatever the umask, as in a folder that is used again.
        else:
            os.symlink(entry.value, target)
    for place, content in contents(files, copies):
        # Copies, not hard links: a task that writes to a file must not change it in other snapshots.
        for target, entry in copies[place]:
            mode = 0o755 if entry.kind == "program" else 0o644
            with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(content)
                file.flush()
                lines.append(_line(entry, os.fstat(file.fileno())))
    return lines


def _discard(folder: Path) -> None:
    with suppress(OSError), _alone(folder, fcntl.LOCK_NB):
        _remove(_withdraw(folder))


def _remove(folder: str | Path) -> None:
    try:
        shutil.rmtree(folder)
    except PermissionError:  # A task has made a folder read-only.
        os.chmod(folder, 0o700)
        for inside, names, _ in os.walk(folder):
            for path in (os.path.join(inside, name) for name in names):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
        shutil.rmtree(folder)


def _withdraw(folder: Path) -> Path:
    _manifest_of(folder).unlink(missing_ok=True)
    return folder.rename(folder.with_name(f".{folder.name}"))


def _share(folder: Path) -> int | None:
    """A descriptor that keeps the folder as it is, or None if it is not there."""
    try:
        lock = os.open(folder, os.O_RDONLY)
    except FileNotFoundError:
        return None
    fcntl.flock(lock, fcntl.LOCK_SH)
    with suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(lock), folder.stat()):
            os.utime(folder)
            return lock
    os.close(lock)
    return None


@contextmanager
def _alone(folder: Path, flags: int = 0) -> Iterator[None]:
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(lock)

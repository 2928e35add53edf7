"""Output of work in progress.

Descriptors 1 and 2 lead to a file on the node, so that what C code and subprocesses write is caught, and is still there
if the process dies. The file's first line is a header that says where the rest belongs and how much has been sent.
Only this file ever holds output that is not masked, and it is emptied as each piece of work ends.
"""

import ctypes
import fcntl
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from rayflow.sdk.masking import MASK, on_new_secret
from rayflow_actors.messages import LogChunk, LogPlace
from rayflow_actors.worker.fingerprints import Fingerprints
from rayflow_storage.files import Files

MAX_INLINE = 16 * 2**10
MAX_CHUNK = 8 * 2**20
_HEADER_SIZE = 2048  # A task id has at most 250 characters.
_FINGERPRINTS = ".masks"
_SALVAGE_WITHIN = 600  # Seconds.
_LIBC = ctypes.CDLL(None)


class _Header(msgspec.Struct, array_like=True):
    place: LogPlace
    sent: int
    oom_kills: int  # As last read, a second or so ago.


def spool_path(node_folder: Path, worker_id: str) -> Path:
    return node_folder / "output" / worker_id


def sweep(folder: Path, older_than: float = 0) -> None:
    """Remove the spools of dead workers that nobody came to salvage, as after the engine itself has stopped."""
    for path in folder.glob("*"):
        with suppress(OSError), open(path, "rb") as spool:
            if path.suffix != _FINGERPRINTS and path.stat().st_mtime <= time.time() - older_than:
                fcntl.flock(spool, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
                _beside(path).unlink()


def _oom_kills() -> int:
    """How many processes Linux has killed on this node for lack of memory. It does not say which."""
    with suppress(OSError):
        return int(Path("/proc/vmstat").read_text().partition("\noom_kill ")[2].partition("\n")[0] or 0)
    return 0


def _beside(spool: Path) -> Path:
    return spool.with_name(spool.name + _FINGERPRINTS)


_sweep_once = cache(sweep)


class Spool:
    def __init__(self, path: Path, files: Files) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path = path
        self._files = files
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._header: _Header | None = None
        self._secrets = Fingerprints(_beside(path))

    def capture(self) -> None:
        """Until `release`, send this process's output here."""
        self._originals = os.dup(1), os.dup(2)
        self._appender = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        os.ftruncate(self._file, _HEADER_SIZE)
        fcntl.flock(self._file, fcntl.LOCK_SH)  # Tells `sweep` that it is in use.
        _sweep_once(self._path.parent, _SALVAGE_WITHIN)
        on_new_secret(self._secrets.note)
        self._secrets.note()
        self._oom_kills = _oom_kills()

    def release(self) -> None:
        on_new_secret(None)
        for descriptor, original in enumerate(self._originals, 1):
            os.dup2(original, descriptor)
            os.close(original)
        os.close(self._appender)
        self.discard()

    def discard(self) -> None:
        os.close(self._file)
        self._path.unlink(missing_ok=True)
        self._secrets.discard()

    def begin(self, place: LogPlace) -> None:
        # Each time, since the last task may have closed or redirected them.
        os.dup2(self._appender, 1)
        os.dup2(self._appender, 2)
        self._header = _Header(place, 0, self._oom_kills)
        self._write_header()

    def so_far(self) -> list[LogChunk]:
        """The next whole lines that have not been sent. They count as sent once `confirm` is called."""
        assert self._header
        data = os.pread(self._file, MAX_CHUNK, _HEADER_SIZE + self._header.sent)
        # Cutting a line could cut a secret or a character in two. Progress bars end theirs with a carriage return.
        whole = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
        if not whole and len(data) == MAX_CHUNK:
            whole = self._start_of_long_line(self._header.sent)
        return [self._chunk(self._header.sent, whole)] if whole else []

    def confirm(self, chunks: list[LogChunk]) -> None:
        if self._header:
            self._header.sent = chunks[-1].position + chunks[-1].size if chunks else self._header.sent
            self._header.oom_kills = self._oom_kills = _oom_kills()
            self._write_header()

    def end(self) -> list[LogChunk]:
        """All that has not been sent."""
        for stream in (sys.stdout, sys.stderr):
            with suppress(ValueError, OSError):
                stream.flush()
        _LIBC.fflush(None)
        if os.lseek(self._file, 0, os.SEEK_END) <= _HEADER_SIZE:
            return []
        chunks = list(self._rest())
        os.ftruncate(self._file, _HEADER_SIZE)
        return chunks

    def salvage(self) -> list[LogChunk]:
        """What a process that has died left unsent."""
        with suppress(msgspec.DecodeError):
            self._header = msgspec.json.decode(os.pread(self._file, _HEADER_SIZE, 0), type=_Header)
        return list(self._rest()) if self._header else []

    def has_seen_oom_kill(self) -> bool:
        """After `salvage`: whether the kernel killed a process for lack of memory at about the time this one died."""
        return self._header is not None and _oom_kills() > self._header.oom_kills

    def _rest(self) -> Iterator[LogChunk]:
        assert self._header
        end = os.lseek(self._file, 0, os.SEEK_END) - _HEADER_SIZE  # A child that lives on may never stop writing.
        while end - self._header.sent > MAX_CHUNK:
            chunks = self.so_far()
            self._header.sent += chunks[0].size
            yield from chunks
        if (size := end - self._header.sent) > 0:
            yield self._chunk(self._header.sent, os.pread(self._file, size, _HEADER_SIZE + self._header.sent))

    def _start_of_long_line(self, position: int) -> bytes:
        """It ends between two characters, and not inside a secret, even one that has not been written in full."""
        margin = min(self._secrets.longest(), MAX_CHUNK // 2)
        data, cut = os.pread(self._file, MAX_CHUNK, _HEADER_SIZE + position), MAX_CHUNK - margin - 1
        cut = next((at for at in range(cut, cut - 4, -1) if data[at] & 0xC0 != 0x80), cut)
        return data[: next((end for start, end in self._secrets.spans(data) if start < cut < end), cut)]

    def _chunk(self, position: int, data: bytes) -> LogChunk:
        assert self._header
        place = self._header.place
        edges = [0, *(edge for span in self._secrets.spans(data) for edge in span), len(data)]
        masked = MASK.encode().join(data[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
        text = masked.decode(errors="replace").replace("\0", "\ufffd")
        if len(data) > MAX_INLINE:
            path = f"logs/{place.run_key}/{place.stream}-{position}.log"
            # If storage is away, the database takes the text: a log is no reason to lose an outcome.
            with suppress(Exception):
                self._files.write(path, [text.encode()])
                return LogChunk(place=place, position=position, size=len(data), path=path)
        return LogChunk(place=place, position=position, size=len(data), text=text)

    def _write_header(self) -> None:
        os.pwrite(self._file, msgspec.json.encode(self._header).ljust(_HEADER_SIZE), 0)

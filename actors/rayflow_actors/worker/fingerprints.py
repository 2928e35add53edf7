"""Lets a process find secrets that it was never told: those of a worker that has died, or of a task's forked child.

Each is noted beside the output as a salted hash, with its length and a checksum that can be rolled over a text.
"""

import hashlib
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from rayflow.sdk.masking import known_secrets

Span = tuple[int, int]

_ENTRY = struct.Struct("<IH16s16s")  # Length, checksum, salt, hash.
_WEIGHTS = struct.unpack("<256H", hashlib.shake_256(b"weights").digest(512))


class Fingerprints:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._noted: set[str] = set()

    def note(self) -> None:
        """Add the secrets that this process has come by since the last time."""
        if new := set(known_secrets()) - self._noted:
            # A full disk takes no output either, and is no reason to withhold a secret from its task.
            with suppress(OSError), open(self._path, "ab", buffering=0, opener=_privately) as file:
                file.write(b"".join(map(_entry, new)))
                self._noted |= new

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)

    def foreign(self) -> list[tuple[int, int, bytes, bytes]]:
        """The entries that other processes have made."""
        try:
            if self._path.stat().st_size == len(self._noted) * _ENTRY.size:
                return []
            data = self._path.read_bytes()
        except FileNotFoundError:
            return []
        entries = (data[at : at + _ENTRY.size] for at in range(0, len(data) - _ENTRY.size + 1, _ENTRY.size))
        return [_ENTRY.unpack(entry) for entry in set(entries).difference(map(_entry, list(self._noted)))]

    def longest(self) -> int:
        own = (len(_encoded(secret)) for secret in known_secrets())
        return max([0, *own, *(length for length, *_ in self.foreign())])

    def spans(self, data: bytes) -> list[Span]:
        """Where secrets are, in order, and joined where they overlap."""
        own = [span for secret in known_secrets() for span in _occurrences(_encoded(secret), data)]
        joined: list[Span] = []
        for start, end in sorted([*own, *self._foreign_spans(data)]):
            if joined and start < joined[-1][1]:
                joined[-1] = joined[-1][0], max(end, joined[-1][1])
            else:
                joined.append((start, end))
        return joined

    def _foreign_spans(self, data: bytes) -> Iterator[Span]:
        if not (entries := self.foreign()):
            return
        import numpy

        weights = numpy.array(_WEIGHTS, numpy.uint16)[numpy.frombuffer(b"\0" + data, numpy.uint8)]
        sums = weights.cumsum(dtype=numpy.uint16)
        for length, checksum, salt, digest in entries:
            for start in numpy.flatnonzero(sums[length:] - sums[:-length] == checksum).tolist():
                if _hash(data[start : start + length], salt) == digest:
                    yield start, start + length


def _occurrences(secret: bytes, data: bytes) -> Iterator[Span]:
    start = data.find(secret)
    while start >= 0:
        yield start, start + len(secret)
        start = data.find(secret, start + len(secret))


@cache
def _entry(secret: str) -> bytes:
    data, salt = _encoded(secret), os.urandom(16)
    return _ENTRY.pack(len(data), sum(map(_WEIGHTS.__getitem__, data)) & 0xFFFF, salt, _hash(data, salt))


def _hash(data: bytes, salt: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16, salt=salt).digest()


def _encoded(secret: str) -> bytes:
    return secret.encode(errors="backslashreplace")


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)

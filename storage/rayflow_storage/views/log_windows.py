"""A screenful of a try's log, and a search through it, at a cost that does not grow with the log."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from sqlalchemy import Connection, func, select, tuple_

from rayflow.errors import BadInput
from rayflow_storage.files import Files
from rayflow_storage.listings.instances import InstanceKey
from rayflow_storage.tables.runs import log_chunk

MAX_LINES = 1000
MAX_BYTES = 128 * 2**10
MAX_HITS = 200

_AROUND_HIT = 300  # Bytes to either side, in a very long line.
_PIECES_AT_ONCE = 100


class Place(NamedTuple):
    """A piece, and a byte in its stored text. Masking changes lengths, so a piece's position only names it."""

    stream: int = 0
    position: int = 0
    offset: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(r"([0-9]{1,19}-){2}[0-9]{1,9}", text) or max(map(int, text.split("-"))) >= 2**63:
            raise BadInput("That is not a place in a log.")
        return cls(*map(int, text.split("-")))

    def __str__(self) -> str:
        return f"{self.stream}-{self.position}-{self.offset}"


class Line(NamedTuple):
    place: Place
    text: str


@dataclass(frozen=True)
class Window:
    lines: list[Line]
    earlier: Place | None = None  # Where the part that is left out ends,
    later: Place | None = None  # and where it goes on.


class Log:
    def __init__(self, connection: Connection, files: Files, of: InstanceKey, try_number: int) -> None:
        self._connection, self._files = connection, files
        self._its = *of.names(log_chunk), log_chunk.c.try_number == try_number

    def size(self, before: Place | None = None) -> int:
        """In bytes, as they were written."""
        ends = select(log_chunk.c.stream, func.max(log_chunk.c.position)).where(*self._its).group_by(log_chunk.c.stream)
        query = select(log_chunk.c.stream, log_chunk.c.position + log_chunk.c.size)
        query = query.where(*self._its, tuple_(log_chunk.c.stream, log_chunk.c.position).in_(ends))
        whole = sum(size for stream, size in self._connection.execute(query) if not before or stream < before.stream)
        return int(whole + (before.position + before.offset if before else 0))

    def before(self, end: Place | None = None, most: int = MAX_LINES) -> Window:
        """The last lines before a place, or of the whole log."""
        lines: list[Line] = []
        room = MAX_BYTES
        for piece, data in self._pieces(end, backwards=True):
            stop = min(end.offset, len(data)) if end and end[:2] == piece[:2] else len(data)
            start = max(0, stop - room)
            if start:  # Begin at a line, unless one line fills the window.
                start = data.find(b"\n", start, stop - 1) + 1 or (stop if lines else start)
            lines[:0] = _lines(piece, data, start, stop, slice(-most - 1, None))
            room -= stop - start
            if start or len(lines) > most:
                lines = lines[-most:]
                return Window(lines, lines[0].place, end)
        return Window(lines, None, end)

    def after(self, start: Place) -> Window:
        lines: list[Line] = []
        room, earlier = MAX_BYTES, start if any(start) else None
        for piece, data in self._pieces(start, backwards=False):
            first = min(start.offset, len(data)) if start[:2] == piece[:2] else 0
            stop = min(first + room, len(data))
            if stop < len(data):
                stop = data.rfind(b"\n", first, stop) + 1 or (first if lines else stop)
            lines += _lines(piece, data, first, stop, slice(MAX_LINES + 1))
            room -= stop - first
            if len(lines) > MAX_LINES:
                return Window(lines[:MAX_LINES], earlier, lines[MAX_LINES].place)
            if stop < len(data):
                return Window(lines, earlier, piece._replace(offset=stop))
        return Window(lines, earlier)

    def search(self, text: str, start: Place, seconds: float) -> Window:
        """Lines with the text, in which A to Z match either case. It stops when it has enough or its time is up."""
        wanted, deadline = text.encode().lower(), time.monotonic() + seconds
        hits: list[Line] = []
        for number, (piece, data) in enumerate(self._pieces(start, backwards=False)):
            if number and time.monotonic() > deadline:
                return Window(hits, later=piece)
            lowered, at = data.lower(), start.offset if start[:2] == piece[:2] else 0
            while (found := lowered.find(wanted, at)) >= 0:
                if len(hits) == MAX_HITS:
                    return Window(hits, later=piece._replace(offset=at))
                least, most = max(at, found - _AROUND_HIT), found + len(wanted) + _AROUND_HIT
                first = data.rfind(b"\n", least, found) + 1 or least
                at = data.find(b"\n", found, most) + 1 or min(most, len(data))
                hits.append(Line(piece._replace(offset=first), _text(data[first:at])))
        return Window(hits)

    def _pieces(self, since: Place | None, *, backwards: bool) -> Iterator[tuple[Place, bytes]]:
        order = log_chunk.c["stream", "position"]
        query = select(*order, log_chunk.c.path, log_chunk.c.text).where(*self._its).limit(_PIECES_AT_ONCE)
        query, key = query.order_by(*(each.desc() if backwards else each for each in order)), tuple_(*order)
        bound = since and (since.stream, since.position)
        while True:
            bounded = query.where(key <= bound if backwards else key >= bound) if bound else query
            rows = self._connection.execute(bounded).all()
            for row in rows:
                yield Place(row.stream, row.position), self._files.read(row.path) if row.path else row.text.encode()
            if len(rows) < _PIECES_AT_ONCE:
                return
            bound = rows[-1].stream, rows[-1].position + (-1 if backwards else 1)


def _lines(piece: Place, data: bytes, start: int, stop: int, kept: slice) -> list[Line]:
    found = []
    for line in data[start:stop].splitlines(keepends=True):
        found.append((start, line))
        start += len(line)
    return [Line(Place(piece.stream, piece.position, offset), _text(line)) for offset, line in found[kept]]


def _text(line: bytes) -> str:
    return line.decode(errors="replace").rstrip("\r\n")

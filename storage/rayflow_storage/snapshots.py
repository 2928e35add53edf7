"""A DAG folder as it was at one time, stored by content.

Contents go into packs, so that thousands of small files cost one write. The list of a folder's entries is cut into
pages that are stored like any other content, so that an edit stores one file and one page. `snapshots/DIGEST` says
where the pages are, and is written last.
"""

import hashlib
import json
import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import decode_source
from typing import Literal, NamedTuple

from rayflow.documents import is_document
from rayflow.errors import NotFound
from rayflow.protocol.work import Code
from rayflow_storage.files import Files

_PAGES = 64
_PACK_BYTES = 32 * 2**20


class Entry(NamedTuple):
    kind: Literal["file", "program", "folder", "link"]  # A program is an executable file.
    value: str = ""  # The digest of a file's content, or the path that a link points to.


class Place(NamedTuple):
    pack: str
    start: int
    end: int


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class SnapshotWriter:
    """Follows one folder. After a failure of the storage, any method may be called again."""

    def __init__(self, files: Files, previous: str | None = None) -> None:
        """What the snapshot `previous` holds is not stored again."""
        self._files = files
        self._places: dict[str, Place] = {}
        self._unstored: dict[str, bytes] = {}
        self._unstored_bytes = 0
        self._pages: list[dict[str, Entry]] = [{} for _ in range(_PAGES)]
        self._page_digests: dict[int, str] = {}  # Of the pages that have not changed since they were last saved.
        self._latest: str | None = None
        self.build_on(previous)

    def build_on(self, previous: str | None) -> None:
        """Take nothing for stored but what this snapshot holds. It must hold the contents of all entries set so far."""
        self._places, self._page_digests, self._unstored, self._unstored_bytes = {}, {}, {}, 0
        if previous:
            with suppress(FileNotFoundError):  # The storage is a new one.
                self._places = {entry.value: place for _, entry, place in listing(self._files, previous) if place}

    def keep(self, content: bytes) -> str:
        """Take the content of a file, and return the digest that its entry must have."""
        digest = digest_of(content)
        if digest not in self._places and digest not in self._unstored:
            self._unstored[digest] = content
            self._unstored_bytes += len(content)
            if self._unstored_bytes >= _PACK_BYTES:
                self._write_pack()
        return digest

    def size_of(self, digest: str) -> int | None:
        """That of a content that is stored already."""
        place = self._places.get(digest)
        return place.end - place.start if place else None

    def read(self, digest: str) -> bytes:
        """A content that is stored already."""
        return next(contents(self._files, [self._places[digest]]))[1]

    def set(self, path: str, entry: Entry | None) -> None:
        number = _page_of(path)
        self._page_digests.pop(number, None)
        if entry:
            self._pages[number][path] = entry
        else:
            self._pages[number].pop(path, None)

    def save(self) -> str:
        """Store the entries as they are now. The digest depends on them alone, not on where their contents lie."""
        changed = [number for number in range(_PAGES) if number not in self._page_digests]
        if self._latest and not changed:
            return self._latest
        self._latest = None
        self._write_pack()
        for number in changed:
            rows = sorted(self._pages[number].items())
            digest = digest_of(json.dumps(rows).encode())
            if rows and digest not in self._places:
                placed = [(path, *entry, self._places.get(entry.value)) for path, entry in rows]
                self._unstored[digest] = json.dumps(placed).encode()
            self._page_digests[number] = digest
        pages = [self._page_digests[number] for number in range(_PAGES) if self._pages[number]]
        snapshot = digest_of("".join(pages).encode())
        if not self._files.exists(f"snapshots/{snapshot}"):
            self._write_pack()
            self._files.write(f"snapshots/{snapshot}", [json.dumps([self._places[page] for page in pages]).encode()])
        self._latest = snapshot
        return snapshot

    def _write_pack(self) -> None:
        if not self._unstored:
            return
        name = hashlib.sha256()
        for content in self._unstored.values():
            name.update(content)
        pack, start = name.hexdigest(), 0
        self._files.write(f"packs/{pack}", self._unstored.values())
        for digest, content in self._unstored.items():
            self._places[digest] = Place(pack, start, start + len(content))
            start += len(content)
        self._unstored, self._unstored_bytes = {}, 0


def contents(files: Files, places: Iterable[Place]) -> Iterator[tuple[Place, bytes]]:
    """With one read for each pack."""
    by_pack: defaultdict[str, list[Place]] = defaultdict(list)
    for place in places:
        by_pack[place.pack].append(place)
    for pack, wanted in by_pack.items():
        first = min(place.start for place in wanted)
        span = files.read(f"packs/{pack}", first, max(place.end for place in wanted))
        yield from ((place, span[place.start - first : place.end - first]) for place in wanted)


def _page_of(path: str) -> int:
    return zlib.crc32(os.fsencode(path)) % _PAGES


def _pages(files: Files, snapshot: str) -> list[Place]:
    return [Place(*place) for place in json.loads(files.read(f"snapshots/{snapshot}"))]


def _rows(page: bytes) -> Iterator[tuple[str, Entry, Place | None]]:
    for path, kind, value, place in json.loads(page):
        yield path, Entry(kind, value), Place(*place) if place else None


def listing(files: Files, snapshot: str, near: str | None = None) -> Iterator[tuple[str, Entry, Place | None]]:
    """All entries, or at least that of the path `near`."""
    pages = _pages(files, snapshot)
    if near and len(pages) == _PAGES:  # Empty pages are left out, so only a large folder's have fixed positions.
        pages = [pages[_page_of(near)]]
    for _, page in contents(files, pages):
        yield from _rows(page)


def read_file(files: Files, code: Code) -> bytes:
    """The source of a DAG file, with no checkout."""
    with suppress(FileNotFoundError):
        for path, _, place in listing(files, code.snapshot, near=code.file):
            if path == code.file and place:
                return files.read(f"packs/{place.pack}", place.start, place.end)
    raise NotFound(f"The storage does not have this version of {code.file}.")


def source_text(files: Files, code: Code) -> str:
    """The source of a DAG file, decoded as it is when it is loaded."""
    content = read_file(files, code)
    return content.decode("utf-8-sig") if is_document(code.file) else decode_source(content)


class Stock:
    """Which snapshots are stored, and which packs they need. It reads each snapshot and each page only once."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._pages: dict[str, list[Place]] = {}
        self._packs: dict[Place, set[str]] = {}

    def snapshots(self) -> dict[str, int]:
        """Sizes by name."""
        return self._sizes("snapshots")

    def packs_beside(self, kept: Iterable[str]) -> dict[str, int]:
        """The sizes, by name, of the packs that none of these snapshots needs."""
        pages: set[Place] = set()
        for snapshot in kept:
            with suppress(FileNotFoundError):  # Another cleaning has removed it.
                if snapshot not in self._pages and not snapshot.startswith("."):  # Or it is a draft.
                    self._pages[snapshot] = _pages(self._files, snapshot)
                pages.update(self._pages.get(snapshot, ()))
        for at, page in contents(self._files, pages - self._packs.keys()):
            self._packs[at] = {at.pack, *(place.pack for _, _, place in _rows(page) if place)}
        needed = set().union(*(self._packs[page] for page in pages))
        return {name: size for name, size in self._sizes("packs").items() if name not in needed}

    def _sizes(self, folder: str) -> dict[str, int]:
        return {path.removeprefix(f"{folder}/"): size for path, size, _ in self._files.walk(folder)}

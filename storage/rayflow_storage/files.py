"""Files under the storage URL: a local folder, or anything that fsspec reaches."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from rayflow.errors import BadInput, Unavailable
from rayflow.syncing import make_synced_folder, sync

_STRIDE = 4 * 2**20


@cache
def file_system(url: str) -> tuple[Any, str]:
    """With the URL's path in it. A process keeps the credentials and the endpoint that its first call finds."""
    import fsspec  # Workers on a local folder never need it.

    filesystem, root = fsspec.url_to_fs(url, use_listings_cache=False)
    if "s3" in filesystem.protocol:
        filesystem.connect()  # Or it would read the environment at its first request.
    return filesystem, root.rstrip("/")


os.register_at_fork(after_in_child=file_system.cache_clear)  # fsspec's event loop does not come along.


class Files:
    """A file is written once, and is whole or absent."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._folder = Path(url.removeprefix("file://")) if url.startswith("file://") or "://" not in url else None

    @property
    def is_folder(self) -> bool:
        return self._folder is not None

    @property
    def _remote(self) -> tuple[Any, str]:
        return file_system(self.url)

    def write(self, path: str, frames: Iterable[bytes | memoryview]) -> None:
        """Store the frames, joined, and return once they would survive a loss of power."""
        if self._folder:
            _write_synced(self._folder / path, frames)
            return
        filesystem, root = self._remote
        with filesystem.open(f"{root}/{path}", "wb") as file:
            for frame in frames:
                file.write(frame)

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        if self._folder:
            with open(self._folder / path, "rb") as file:
                file.seek(start)
                return file.read(-1 if end is None else end - start)
        if start == end:
            return b""  # HTTP has no empty range.
        filesystem, root = self._remote
        return bytes(filesystem.cat_file(f"{root}/{path}", start=start or None, end=end))

    def exists(self, path: str) -> bool:
        if self._folder:
            return (self._folder / path).exists()
        filesystem, root = self._remote
        return bool(filesystem.exists(f"{root}/{path}"))

    def remove(self, path: str) -> None:
        """Delete a file, or a folder with all in it. It need not exist."""
        with suppress(FileNotFoundError):
            if not self._folder:
                filesystem, root = self._remote
                filesystem.rm(f"{root}/{path.rstrip('/')}", recursive=True)
            elif (self._folder / path).is_dir():
                shutil.rmtree(self._folder / path)
            else:
                (self._folder / path).unlink()

    def walk(self, folder: str) -> Iterator[tuple[str, int, datetime]]:
        """The path, size and time of writing of each file under a folder."""
        filesystem, root = self._remote
        for name, entry in filesystem.find(f"{root}/{folder.rstrip('/')}", detail=True).items():
            # Listings name the time differently for each back end. S3's and the local one's save a request.
            listed = entry.get("LastModified") or entry.get("mtime")
            written = datetime.fromtimestamp(listed, UTC) if isinstance(listed, float) else listed
            yield (
                name.removeprefix(f"{root}/"),
                entry["size"],
                written if isinstance(written, datetime) else filesystem.modified(name),
            )

    def check(self) -> None:
        """Fail now, and clearly, if tasks could not store anything here."""
        try:
            self.write("rayflow-storage", [b"Rayflow keeps DAG snapshots, large values and logs here.\n"])
        except (ValueError, ImportError) as error:
            raise BadInput(f"Cannot use storage_url {self.url}: {error}") from error
        except Exception as error:  # Each fsspec back end has errors of its own.
            raise Unavailable(f"Cannot write to the storage at {self.url}: {error}") from error


def _write_synced(target: Path, frames: Iterable[bytes | memoryview]) -> None:
    # fsspec's local files are never synced, hence this.
    make_synced_folder(target.parent)
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with open(draft, "wb") as file:
            for frame in frames:
                for start in range(0, len(frame), _STRIDE):
                    if file.write(memoryview(frame)[start : start + _STRIDE]) == _STRIDE and sys.platform == "linux":
                        # The disk then works while the rest is copied, and the cache reuses its pages: twice as fast.
                        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    sync(target.parent)

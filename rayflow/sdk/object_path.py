"""`ObjectStoragePath`: a path on any fsspec file system, with credentials from a connection."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from upath import UPath

from rayflow.sdk.context import get_current_context

# What needs no file system, and so no connection. DAG files use these at their top level.
_PURE = frozenset(
    """anchor as_posix as_uri drive is_absolute is_relative_to joinpath match name parent parents parts path protocol
    relative_to root stem suffix suffixes with_name with_stem with_suffix""".split()  # noqa: SIM905
)


class ObjectStoragePath:
    """Has the methods of `UPath`. The connection is `conn_id`, or the user part of "s3://conn_id@bucket/key".

    It holds only the connection's id, so no secret goes with it into an XCom.
    """

    def __init__(self, path: Any, *parts: Any, conn_id: str | None = None, **options: Any) -> None:
        if isinstance(path, ObjectStoragePath):
            conn_id, path = conn_id or path.conn_id, path._path
        elif isinstance(path, str) and "://" in path:
            user, at, _ = urlsplit(path).netloc.rpartition("@")
            conn_id, path = conn_id or user or None, path.replace(user + at, "", 1)
        self.conn_id: str | None = conn_id
        self._path: UPath = UPath(path, *parts, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(type(self._path), name):
            raise AttributeError(f"ObjectStoragePath has no attribute {name!r}")
        value = getattr(self._path if name in _PURE else self._connected(), name)
        if not callable(value) or name == "fs":
            return self._wrap(value)

        def call(*args: Any, **kwargs: Any) -> Any:
            def unwrap(arg: Any) -> Any:
                return (arg._path if name in _PURE else arg._connected()) if isinstance(arg, ObjectStoragePath) else arg

            result = value(*map(unwrap, args), **{key: unwrap(arg) for key, arg in kwargs.items()})
            return result if name == "open" else self._wrap(result)

        return call

    def _connected(self) -> Any:
        if self._path.protocol in ("", "file", "local"):
            return self._path
        path: Any = UPath(str(self._path), **self._options())
        path._fs_cached = _file_system(path, self.conn_id)  # UPath has no public way to be given one.
        return path

    def _options(self) -> Mapping[str, Any]:
        return self._path.storage_options

    def _wrap(self, value: Any) -> Any:
        if isinstance(value, UPath):
            return ObjectStoragePath(str(value), conn_id=self.conn_id, **self._options())
        return map(self._wrap, value) if isinstance(value, Iterator) else value

    @property
    def bucket(self) -> str:
        return urlsplit(str(self._path)).netloc

    container = bucket

    @property
    def key(self) -> str:
        return str(self._path.path).lstrip("/").removeprefix(self.bucket).lstrip("/")

    def size(self) -> int:
        return int(self.stat().st_size)

    def sign(self, expiration: int = 100, **kwargs: Any) -> str:
        """A URL from which anyone can read the object for so many seconds."""
        return str(self.fs.sign(self.path, expiration=expiration, **kwargs))

    def checksum(self) -> int:
        return int(self.fs.checksum(self.path))

    def ukey(self) -> str:
        return str(self.fs.ukey(self.path))

    def read_block(self, offset: int, length: int, delimiter: bytes | None = None) -> bytes:
        return bytes(self.fs.read_block(self.path, offset, length, delimiter))

    def copy(self, dst: Any, recursive: bool = False) -> None:
        """Also to another store. A file that is copied to a folder goes into it."""
        target = ObjectStoragePath(dst)
        if self.is_dir():
            if not recursive:
                raise IsADirectoryError(f"{self} is a folder. Give recursive=True.")
            for name in self.fs.find(self.path):
                inside = name.removeprefix(self.path.rstrip("/")).lstrip("/")
                (self / inside)._copy_file(target / inside)
        else:
            self._copy_file(target / self.name if target.is_dir() else target)

    def move(self, path: Any, recursive: bool = False) -> None:
        target = ObjectStoragePath(path)
        if f"{target._path}/".startswith(f"{str(self._path).rstrip('/')}/") and target.conn_id == self.conn_id:
            raise ValueError(f"Cannot move {self} into itself.")
        self.copy(target, recursive)
        self.fs.rm(self.path, recursive=recursive)

    def _copy_file(self, target: ObjectStoragePath) -> None:
        if target == self:
            raise shutil.SameFileError(f"Cannot copy {self} onto itself.")
        if target.protocol in ("", "file", "local"):
            target.parent.mkdir(parents=True, exist_ok=True)
        if target.fs is self.fs:
            self.fs.cp_file(self.path, target.path)
        else:
            with self.open("rb") as source, target.open("wb") as sink:
                shutil.copyfileobj(source, sink)

    def with_rendered_text(self, render: Callable[[str], Any]) -> ObjectStoragePath:
        return ObjectStoragePath(str(render(str(self._path))), conn_id=self.conn_id, **self._options())

    def __truediv__(self, other: Any) -> ObjectStoragePath:
        return ObjectStoragePath(self._path / other, conn_id=self.conn_id)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ObjectStoragePath) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __str__(self) -> str:
        return str(self._path).replace("://", f"://{self.conn_id}@" if self.conn_id else "://", 1)

    def __repr__(self) -> str:
        return f"ObjectStoragePath({str(self)!r})"


_OPEN: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()


def _file_system(path: UPath, conn_id: str | None) -> Any:
    """One for each attempt, since a file system remembers its credentials and the listings that it has read."""
    try:
        owner = get_current_context()["ti"]
    except (RuntimeError, KeyError):
        owner = ObjectStoragePath
    known = _OPEN.setdefault(owner, {})
    key = repr((path.protocol, conn_id, dict(path.storage_options)))
    if key not in known:
        if conn_id is None:
            known[key] = path.fs
        else:
            known[key] = _file_system_maker(path.protocol)(conn_id, dict(path.storage_options))
            # Or fsspec would keep each one for ever. The others stay: checkpoints find Rayflow's own among them.
            type(known[key])._cache.pop(known[key]._fs_token, None)
        known[key].invalidate_cache()
    return known[key]


@cache
def _file_system_maker(protocol: str) -> Any:
    from rayflow.sdk.providers import declared, install_command

    for module in map(import_module, declared("filesystems")):
        if protocol in module.schemes:
            return module.get_fs
    provider = {"s3": "amazon", "gs": "google", "gcs": "google", "abfs": "microsoft.azure", "sftp": "sftp"}.get(
        protocol
    )
    advice = f"Run `{install_command(provider)}`." if provider else "Install one that does."
    raise ValueError(f"No installed provider turns a connection into a {protocol!r} file system. {advice}")

"""`ObjectStoragePath`: a path on any fsspec file system, with credentials from a connection."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from upath import UPath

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
        if self.conn_id is None or self._path.protocol in ("", "file", "local"):
            return self._path
        options = {**_file_system_maker(self._path.protocol)(self.conn_id).storage_options, **self._options()}
        return UPath(str(self._path), **options)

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


@functools.cache
def _file_system_maker(protocol: str) -> Any:
    from rayflow.sdk.providers import declared

    for module in map(import_module, declared("filesystems")):
        if protocol in module.schemes:
            return module.get_fs
    raise ValueError(
        f"No installed provider turns a connection into a {protocol!r} file system. Install one that does."
    )

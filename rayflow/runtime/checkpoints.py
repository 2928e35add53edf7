"""`checkpoint_dir`: a durable folder that the tries of one task instance share."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

from rayflow.sdk.context import BuiltIn
from rayflow.syncing import make_synced_folder, sync

_SAVED = re.compile(r"checkpoint-(\d+)")
_DRAFT = ".draft-"


class CheckpointDir(BuiltIn):
    """Has the methods of a `Path`, or on an object store those of a `UPath`. Nothing happens until it is used."""

    def __init__(self, find_url: Callable[[], str]) -> None:
        self._find_url = find_url

    @cached_property
    def _path(self) -> Any:
        url = self._find_url().removeprefix("file://")
        if "://" in url:
            from upath import UPath

            return UPath(url, use_listings_cache=False)  # Another node may have written since.
        make_synced_folder(folder := Path(url))
        return folder

    @contextmanager
    def save(self, *, keep: int = 2) -> Iterator[IO[bytes]]:
        """A file to write a checkpoint to. If the block ends well it is durable and the latest; if not, it never was.

        Then all but the latest `keep` are deleted.
        """
        if keep < 1:
            raise ValueError(f"keep must be at least 1, not {keep}.")
        is_local = isinstance(self._path, Path)
        with NamedTemporaryFile(prefix=_DRAFT, dir=self._path if is_local else None, delete=False) as file:
            try:
                yield file.file
                file.close()  # The caller may have done so already.
                saved = self._saved()
                target = self._path / f"checkpoint-{max(saved, default=0) + 1:08}"
                if is_local:
                    sync(file.name)
                    os.replace(file.name, target)
                    sync(self._path)
                else:
                    target.fs.put_file(file.name, target.path)  # An upload is whole or absent.
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(file.name)
        for number in sorted(saved, reverse=True)[keep - 1 :]:
            saved[number].unlink(missing_ok=True)

    def latest(self) -> Any:
        """The path of what `save` last stored, in this try or an earlier one, or None."""
        saved = self._saved()
        return saved[max(saved)] if saved else None

    def _saved(self) -> dict[int, Any]:
        try:
            return {int(match[1]): path for path in self._path.iterdir() if (match := _SAVED.fullmatch(path.name))}
        except (FileNotFoundError, NotADirectoryError):  # An object store has no empty folders.
            return {}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Path, name):
            raise AttributeError(f"checkpoint_dir has no attribute {name!r}")
        return getattr(self._path, name)

    def __truediv__(self, name: Any) -> Any:
        return self._path / name

    def __fspath__(self) -> str:
        if not isinstance(self._path, Path):
            raise TypeError(f"checkpoint_dir is {self}, not a local folder. Use its save(), or open files through `/`.")
        return str(self._path)

    def __str__(self) -> str:
        return str(self._path)

    def __repr__(self) -> str:
        return "<checkpoint_dir>"

    def __reduce__(self) -> tuple[Any, ...]:
        """For the processes that a task starts, such as Ray Train's."""
        return CheckpointDir, (partial(str, str(self)),)

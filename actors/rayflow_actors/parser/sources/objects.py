"""A folder at an fsspec URL, such as a prefix in S3."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from rayflow.errors import Unavailable
from rayflow.settings import Settings
from rayflow_actors.parser.sources.base import Mirror

_DOWNLOADS = 16
# What the various back ends tell a changed file by.
_STAMP = ("size", "ETag", "etag", "generation", "LastModified", "last_modified", "updated", "mtime", "modify")


class ObjectMirror(Mirror):
    def __init__(self, url: str, settings: Settings) -> None:
        super().__init__(url, "", settings)
        self._url = url
        self._staging = self._place / "staging"
        self._stamps: dict[str, list[Any]] = {}
        self._new: list[str] = []

    @cached_property
    def _remote(self) -> tuple[Any, str]:
        import fsspec

        filesystem, root = fsspec.url_to_fs(self._url, use_listings_cache=False)
        return filesystem, root.rstrip("/")

    def _fetch(self) -> bool:
        stamps = self._listing()
        if stamps == self._stamps:
            return False
        new = [name for name, stamp in stamps.items() if stamp != self._stamps.get(name)]
        shutil.rmtree(self._staging, ignore_errors=True)
        with ThreadPoolExecutor(_DOWNLOADS) as downloads:
            list(downloads.map(self._download, new))
        self._stamps, self._new = stamps, new
        return True

    def _listing(self) -> dict[str, list[Any]]:
        filesystem, root = self._remote
        try:  # `find` would pass over a folder that it cannot list, whose DAGs would then seem to be gone.
            walked = list(filesystem.walk(root, detail=True, on_error="raise"))
        except FileNotFoundError as error:
            raise Unavailable(f"Not found: {error}") from None
        found = {about["name"]: about for _, _, files in walked for about in files.values()}
        names = {path.removeprefix(f"{root}/"): about for path, about in found.items() if path.startswith(f"{root}/")}
        # An object's name may be anything, such as "../a", "a/", or "a" beside "a/b".
        names = {name: about for name, about in names.items() if {"", ".", ".."}.isdisjoint(name.split("/"))}
        folders = {str(folder) for name in names for folder in PurePosixPath(name).parents}
        stamps = {name: [about.get(key) for key in _STAMP] for name, about in names.items() if name not in folders}
        if not stamps:  # An object store does not tell this from a mistyped name.
            raise Unavailable("There are no files.")
        return stamps

    def _download(self, name: str) -> None:
        filesystem, root = self._remote
        (self._staging / name).parent.mkdir(parents=True, exist_ok=True)
        filesystem.get_file(f"{root}/{name}", str(self._staging / name))

    def _apply(self) -> None:
        for path in sorted(self._files.rglob("*"), reverse=True):  # What is in a folder comes before it.
            if not path.is_dir():
                if str(path.relative_to(self._files)) not in self._stamps:
                    path.unlink()
            elif not any(path.iterdir()):
                path.rmdir()
        for name in self._new:
            (self._files / name).parent.mkdir(parents=True, exist_ok=True)
            (self._staging / name).replace(self._files / name)

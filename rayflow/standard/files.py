"""Waiting for files. The triggers look from the triggerer's machine, which must see the same folders as the workers."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Sequence
from functools import cached_property
from glob import iglob
from typing import TYPE_CHECKING, Any

from rayflow.sdk.triggers import BaseEventTrigger, BaseTrigger, TriggerEvent, classpath_of
from rayflow.standard.hooks import FSHook
from rayflow.standard.waiting import DeferringSensor, poll

if TYPE_CHECKING:
    from rayflow.sdk.context import Context


def _any_file(pattern: str, recursive: bool) -> bool:
    """Whether the pattern matches a file, or a folder with a file somewhere in it."""
    return any(
        os.path.isfile(path) or any(files for _, _, files in os.walk(path))
        for path in iglob(pattern, recursive=recursive)
    )


def _took(path: str) -> bool:
    """Delete a file. Of several who try, one is told True."""
    if not os.path.isfile(path):
        return False
    try:
        os.unlink(path)
    except FileNotFoundError:
        return False
    return True


class FileTrigger(BaseTrigger):
    def __init__(self, filepath: str, recursive: bool = False, poke_interval: float = 5.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filepath = filepath
        self.recursive = recursive
        self.poke_interval = poke_interval

    def serialize(self) -> tuple[str, dict[str, Any]]:
        kwargs = {"filepath": self.filepath, "recursive": self.recursive, "poke_interval": self.poke_interval}
        return classpath_of(self), kwargs

    async def run(self) -> AsyncIterator[TriggerEvent]:
        yield TriggerEvent(await poll(lambda: _any_file(self.filepath, self.recursive), self.poke_interval))


class FileDeleteTrigger(BaseEventTrigger):
    """Fires when a file appears, and deletes it so that the next one is a new event."""

    def __init__(self, filepath: str, poke_interval: float = 5.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filepath = filepath
        self.poke_interval = poke_interval

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return classpath_of(self), {"filepath": self.filepath, "poke_interval": self.poke_interval}

    def _payload(self) -> Any:
        return True

    async def run(self) -> AsyncIterator[TriggerEvent]:
        while True:
            await poll(lambda: os.path.isfile(self.filepath), self.poke_interval)
            # Not in a thread: a cancellation between deleting and yielding would lose the event.
            if _took(self.filepath):
                yield TriggerEvent(self._payload())
                return


class DirectoryFileDeleteTrigger(FileDeleteTrigger):
    def __init__(self, *, directory: str, filename: str, poke_interval: float = 5.0) -> None:
        super().__init__(os.path.join(directory, filename), poke_interval)
        self.directory = directory
        self.filename = filename

    def serialize(self) -> tuple[str, dict[str, Any]]:
        kwargs = {"directory": self.directory, "filename": self.filename, "poke_interval": self.poke_interval}
        return classpath_of(self), kwargs

    def _payload(self) -> Any:
        return {"filepath": self.filepath}


class FileSensor(DeferringSensor):
    """Wait for a file that matches a glob pattern, or for a matching folder to hold one.

    `start_from_trigger` needs no doing: the task reaches its trigger within milliseconds anyway.
    """

    template_fields: Sequence[str] = ("filepath", "fs_conn_id")

    def __init__(
        self,
        *,
        filepath: str,
        fs_conn_id: str = FSHook.default_conn_name,
        recursive: bool = False,
        start_from_trigger: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filepath = filepath
        self.fs_conn_id = fs_conn_id
        self.recursive = recursive

    @cached_property
    def path(self) -> str:
        return os.path.join(FSHook(self.fs_conn_id).get_path(), self.filepath)

    def poke(self, context: Context) -> bool:
        return _any_file(self.path, self.recursive)

    def _trigger(self, context: Context) -> BaseTrigger:
        self.log.info("Waiting for %s", self.path)
        return FileTrigger(os.path.abspath(self.path), self.recursive, self.poke_interval)

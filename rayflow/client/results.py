"""Turns a task's stored values into objects as they arrive, so that a large one is in memory only once."""

import io
import json
import pickle
import struct
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

from rayflow import airflow_names
from rayflow.errors import NotFound, Unavailable
from rayflow.loading import module_name
from rayflow.protocol.submissions import DAG_FILE
from rayflow.runtime import items, pickling, tagged_json

_SCRIPT = module_name(DAG_FILE)  # What workers call the module of all that a script has defined.


class Results:
    """Iterate over it once, for each value with its map index. `classes` are those that the script submitted."""

    def __init__(self, chunks: Iterator[bytes], task_id: str, classes: Mapping[str, type | None]) -> None:
        self._stream = io.BufferedReader(_Chunks(chunks))
        self._task_id, self._classes = task_id, classes
        self.head = self._line()

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        for _ in range(self.head["values"]):
            about = self._line()
            if about["size"] is None:
                cause = " It was made with scratch=True, so only tasks can read it." if about["is_scratch"] else ""
                raise NotFound(f"The value of task {self._task_id!r} is not in the storage.{cause}")
            read = {"json": self._json, "pickle": self._pickle, "items": self._items}[about["format"]]
            yield about["map_index"], read(_Part(self._stream, about["size"]))

    def _line(self) -> dict[str, Any]:
        if not (line := self._stream.readline()):
            raise Unavailable(f"The values of task {self._task_id!r} changed while they were read.")
        return dict(json.loads(line))

    def _json(self, part: "_Part") -> Any:
        return tagged_json.loads(memoryview(part.take(part.left)))

    def _items(self, part: "_Part") -> Any:
        table = items.ItemTable(lambda start, end: memoryview(part.take(end - start)))
        found = []
        for start, end in table:
            read = self._json if part.take(1) == b"j" else self._pickle
            found.append(read(_Part(part, end - start - 1)))
        return table.kind(found)

    def _pickle(self, part: "_Part") -> Any:
        size = part.left
        head = part.take(8)
        head += part.take(8 * struct.unpack("<Q", head)[0])
        (start, end), *spans = pickling.spans(lambda start, end: memoryview(head)[start:end])

        def take(start: int, end: int) -> bytearray:
            part.take(start - (size - part.left))
            return part.take(end - start)

        if spans:  # The pickle needs its buffers, which come after it.
            stream: Any = io.BytesIO(take(start, end))
        else:
            take(start, start)
            stream = io.BufferedReader(part)
        value = _Unpickler(stream, [take(*span) for span in spans], self._classes).load()
        part.take(part.left)
        return value


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: Any, buffers: list[bytearray], classes: Mapping[str, type | None]) -> None:
        super().__init__(stream, buffers=buffers)
        self._classes = classes

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "airflow":
            airflow_names.install()
        found = super().find_class(module, name)
        return self._resolve if found is pickling._resolve else found

    def _resolve(self, module: str, name: str, copy: bytes | None) -> Any:
        """The caller's own class, so that `isinstance` holds, or else the copy that came with the value."""
        found: Any = self._classes.get(name) if module == _SCRIPT else None
        if found is None:
            try:
                found = sys.modules["__main__"] if module == _SCRIPT else import_module(module)
                for attribute in name.split("."):
                    found = getattr(found, attribute)
            except (ImportError, AttributeError):
                found = None
        if found is not None and getattr(found, "__qualname__", None) == name:
            return found
        if copy is None:
            raise pickle.UnpicklingError(f"This value needs {name}, which is not defined here.")
        return _Unpickler(io.BytesIO(copy), [], self._classes).load()


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(target), len(self._rest))
        target[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


class _Part(io.RawIOBase):
    """The next `left` bytes of a stream."""

    def __init__(self, stream: Any, left: int) -> None:
        self._stream, self.left = stream, left

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        size: int = self._stream.readinto(memoryview(target)[: self.left])
        self.left -= size
        return size

    def take(self, size: int) -> bytearray:
        if self.readinto(data := bytearray(size)) < size:
            raise Unavailable("The server's answer was cut short.")
        return data

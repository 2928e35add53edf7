"""Pickles whose large buffers are neither copied when written nor copied twice when read.

The layout is: the number of parts, the length of each, then the parts, each aligned. The first part is the pickle, and
the rest are its out-of-band buffers.
"""

import mmap
import pickle
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import FunctionType, SimpleNamespace
from typing import Any

import cloudpickle

from rayflow.runtime import usercode
from rayflow.runtime.items import Frames
from rayflow.runtime.tagged_json import is_lazy

_ALIGNMENT = 64
_OUT_OF_BAND = 16 * 1024
_READ_ALONE = 512 * 1024  # Parts that are smaller, on average, are not worth a request each.
_LARGE = 4 * 1024 * 1024


def dump(value: object) -> Frames:
    """The frames share memory with `value`, so write them before it can change."""
    usercode.active.adopt_imports()
    stream: list[Any] = []
    buffers: list[memoryview] = []

    def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes >= _OUT_OF_BAND:
            buffers.append(raw)
        return raw.nbytes < _OUT_OF_BAND

    _Pickler(SimpleNamespace(write=stream.append), protocol=5, buffer_callback=keep_in_band).dump(value)
    parts = [[pickle.PickleBuffer(chunk).raw() for chunk in stream], *([buffer] for buffer in buffers)]
    sizes = [sum(map(len, part)) for part in parts]
    frames: Frames = [struct.pack(f"<{len(sizes) + 1}Q", len(sizes), *sizes)]
    offset = len(frames[0])
    for part, size in zip(parts, sizes, strict=True):
        padding = -offset % _ALIGNMENT
        frames += [bytes(padding), *part]
        offset += padding + size
    return frames


def load(read: Callable[[int, int], memoryview], size: int, *, zero_copy: bool = False) -> Any:
    """`read(start, end)` gives a range of its `size` bytes. With `zero_copy`, large buffers are read-only views."""
    if size < _LARGE or size < _READ_ALONE * struct.unpack("<Q", read(0, 8))[0]:
        read = partial(_slice, read(0, size))
    stream, *buffers = spans(read)
    # Whoever holds a large value holds its buffers apart, and would have to copy them to hand over the whole.
    take = memoryview.toreadonly if zero_copy else _private_copy
    return pickle.loads(read(*stream), buffers=(take(read(*span)) for span in buffers))


def _private_copy(data: memoryview) -> bytearray | memoryview:
    if len(data) < _LARGE or sys.platform != "linux":
        return bytearray(data)
    # Most of a large copy's time goes on page faults, and huge pages have far fewer.
    memory = mmap.mmap(-1, len(data), flags=mmap.MAP_PRIVATE)
    with suppress(OSError):  # The kernel has none.
        memory.madvise(mmap.MADV_HUGEPAGE)
    memory[:] = data
    return memoryview(memory)


def spans(read: Callable[[int, int], memoryview]) -> list[tuple[int, int]]:
    """Where each part starts and ends."""
    (count,) = struct.unpack("<Q", read(0, 8))
    end, found = 8 * (count + 1), []
    for size in struct.unpack(f"<{count}Q", read(8, end)):
        end += -end % _ALIGNMENT + size
        found.append((end - size, end))
    return found


def _slice(data: memoryview, start: int, end: int) -> memoryview:
    return data[start:end]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if is_lazy(value):
            return list, (list(value),)
        if isinstance(value, type | FunctionType) and usercode.active.defines(value):
            return _reference(value) or super().reducer_override(value)
        numpy = sys.modules.get("numpy")
        if numpy and type(value) is numpy.ndarray and not value.flags.writeable:
            return value.copy(order="K").__reduce_ex__(5)  # Pickle would hand it to the reader as read-only.
        return super().reducer_override(value)


def _reference(definition: Any) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
    """Name a user's class or function, so that the reader gets its own and `isinstance` holds.

    A copy goes along for readers that do not have the file, such as a task of another DAG.
    """
    module, name = definition.__module__, definition.__qualname__
    if usercode.active.find(module, name) is not definition:
        return None
    homes = [home for key, home in usercode.active.modules.items() if sys.modules.get(key) is home]
    homes = [home for home in homes if home.__name__ not in cloudpickle.list_registry_pickle_by_value()]
    for home in homes:
        cloudpickle.register_pickle_by_value(home)
    try:
        copy = cloudpickle.dumps(definition)
    except Exception:
        copy = None  # It uses a global that has no pickle. The name still serves this DAG's own tasks.
    finally:
        for home in homes:
            cloudpickle.unregister_pickle_by_value(home)
    return _resolve, (module, name, copy)


def _resolve(module: str, name: str, copy: bytes | None) -> Any:
    if module not in usercode.active.modules and usercode.active.has_helper(module):
        import_module(module)
        usercode.active.adopt_imports()
    found = usercode.active.find(module, name)
    if found is not None:
        return found
    if copy is None:
        raise pickle.UnpicklingError(f"This value needs {name}, which only the DAG file that made it defines.")
    return pickle.loads(copy)

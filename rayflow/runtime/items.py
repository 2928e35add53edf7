"""A list, tuple or dict stored so that one item can be read without the rest.

The layout is: the container's kind, the number of items, where each item starts and where the last one ends, then the
items. A dict's items are its (key, value) pairs.
"""

import struct
from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, pairwise

Frames = list[bytes | memoryview]

_HEAD = struct.Struct("<QQ")
_KINDS = (list, tuple, dict)
_SMALL = 64 * 1024


def pack(container: object, items: Iterable[Frames]) -> Frames:
    sizes = []
    frames: Frames = []
    small = bytearray()  # A million items should not be a million writes.
    for item in items:
        sizes.append(size := sum(map(len, item)))
        if size < _SMALL:
            small += b"".join(item)
        else:
            frames += [memoryview(small), *item]
            small = bytearray()
    kind = next((number for number, kind in enumerate(_KINDS) if isinstance(container, kind)), 0)
    offsets = array("Q", accumulate(sizes, initial=_HEAD.size + 8 * (len(sizes) + 1)))
    return [_HEAD.pack(kind, len(sizes)), offsets.tobytes(), *frames, memoryview(small)]


class ItemTable:
    """Where each item is. `read(start, end)` gives a range of the packed bytes."""

    def __init__(self, read: Callable[[int, int], memoryview]) -> None:
        kind, count = _HEAD.unpack(read(0, _HEAD.size))
        self.kind: type = _KINDS[kind]
        self._offsets = array("Q")
        self._offsets.frombytes(read(_HEAD.size, _HEAD.size + 8 * (count + 1)))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return pairwise(self._offsets)

    def span(self, index: int) -> tuple[int, int]:
        return self._offsets[index], self._offsets[index + 1]

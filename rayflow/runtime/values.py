"""XComs as bytes: JSON where Airflow supports the type, else a pickle. Large ones go to the spill."""

import reprlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rayflow.protocol.requests import Keep, Spill
from rayflow.protocol.work import Value
from rayflow.runtime import items, tagged_json
from rayflow.sdk.masking import known_secrets, mask_secret

INLINE_LIMIT = 32 * 1024

_JSON, _PICKLE = b"j", b"p"


class Unloaded:
    """A large value that a cached task may not have to load. Its preview, which has its digest, stands for it."""

    def __init__(self, stored: Value, load: Callable[[], Any]) -> None:
        self.stored, self.load = stored, load

    def __reduce__(self) -> tuple[Any, ...]:
        return Unloaded, (self.stored.format, self.stored.preview)


def encode(value: object, spill: Spill, *, expanded: bool = False, keep: Keep = "run") -> Value:
    """Store a value. If something is `expanded` over it, a large one is stored so that each item can be read alone."""
    if tagged_json.is_lazy(value):
        value = list(value)  # type: ignore[call-overload]
    try:
        data = tagged_json.dumps(value)
    except tagged_json.NotJson:
        encoded, frames = Value(format="pickle"), _pickle(value)
    else:
        if len(data) <= INLINE_LIMIT:
            return Value(format="json", data=data, size=len(data))
        encoded, frames = Value(format="json"), [data]
    size = sum(map(len, frames))
    if size <= INLINE_LIMIT:
        return Value(format="pickle", data=b"".join(frames), size=size, preview=preview(value))
    if expanded and length(value) >= 0:
        encoded, frames = Value(format="items"), pack_items(value, as_json=encoded.format == "json")
    path = spill.write(frames, keep)
    return Value(format=encoded.format, path=path, size=sum(map(len, frames)), preview=preview(value))


def decode(value: Value, spill: Spill, *, zero_copy: bool = False) -> Any:
    """A copy of the value that belongs to the caller, or with `zero_copy` one whose large arrays are only views."""
    if value.format == "json":
        return tagged_json.loads(value.data or _stored(value, spill))
    if value.format == "pickle":
        if value.path is None:
            return loads(value.data or b"", zero_copy=zero_copy)
        return _unpickle(partial(spill.read, value.path), value.size, zero_copy)
    kind, decoded = _each_item(_stored(value, spill), partial(decode_item, zero_copy=zero_copy))
    return kind(decoded)


def plain(value: Value, spill: Spill, *, masked: bool = True) -> Any:
    """The value as plain JSON, or its preview if it is a pickle. This never unpickles."""
    if value.format == "json":
        return tagged_json.plain(_stored(value, spill), masked)
    if value.format == "pickle":
        return value.preview
    kind, stored = _each_item(_stored(value, spill), lambda item: item)
    if any(item[:1] == _PICKLE for item in stored):
        return value.preview
    flat = [tagged_json.plain(item[1:], masked) for item in stored]
    return dict(flat) if kind is dict else flat


def dumps(value: object) -> bytes:
    """Bytes that the engine only keeps: a trigger's arguments, its event, what a task needs to resume."""
    data = b"".join(_pickle(value))
    # Whichever process loads them must mask the secrets among them, though it never looked those up.
    inside = sorted(secret for secret in known_secrets() if secret.encode(errors="replace") in data)
    return b"".join(_pickle(_WithSecrets(inside, value))) if inside else data


class _WithSecrets:
    def __init__(self, secrets: list[str], value: object) -> None:
        self._arguments = secrets, value

    def __reduce__(self) -> tuple[Any, ...]:
        return _masking, self._arguments


def _masking(secrets: list[str], value: object) -> object:
    mask_secret(secrets)
    return value


def loads(data: bytes | memoryview, *, zero_copy: bool = False) -> Any:
    view = memoryview(data)
    return _unpickle(lambda start, end: view[start:end], len(view), zero_copy)


def length(value: object) -> int:
    """How many instances a task would get from expanding over the value, or -1 if it cannot."""
    if isinstance(value, Sequence | dict) and not isinstance(value, str | bytes | bytearray):
        return len(value)
    return -1


def preview(value: Any) -> str:
    """Type and shape. It shows no content, which may be secret."""
    kind = type(value)
    if kind is Unloaded:
        return str(value.stored.preview)
    shape = getattr(value, "shape", None) if hasattr(kind, "shape") else None
    if isinstance(shape, tuple):
        dtype = f" {value.dtype}" if hasattr(kind, "dtype") else ""
        return f"<{kind.__name__}{dtype} of shape {reprlib.repr(tuple(shape))}>"
    if isinstance(value, list | tuple | dict | set | frozenset | str | bytes):
        return f"<{kind.__name__} of length {len(value)}>"
    return f"<{kind.__name__}>"


def pack_items(value: Any, *, as_json: bool) -> list[bytes | memoryview]:
    """Items come back as they would in the whole value, so that its size makes no difference to them."""
    each = value.items() if isinstance(value, dict) else value
    if not as_json:
        return items.pack(value, ([_PICKLE, *_pickle(item)] for item in each))
    if isinstance(value, dict):
        each = ((str(key), item) for key, item in each)
    return items.pack(value, ([_JSON, tagged_json.dumps(item)] for item in each))


def decode_item(data: memoryview, *, zero_copy: bool = False) -> Any:
    return tagged_json.loads(data[1:]) if data[:1] == _JSON else loads(data[1:], zero_copy=zero_copy)


def _each_item(data: memoryview, convert: Callable[[memoryview], Any]) -> tuple[type, list[Any]]:
    table = items.ItemTable(lambda start, end: data[start:end])
    return table.kind, [convert(data[start:end]) for start, end in table]


def _stored(value: Value, spill: Spill) -> memoryview:
    return spill.read(value.path) if value.path is not None else memoryview(value.data or b"")


def _pickle(value: object) -> list[bytes | memoryview]:
    from rayflow.runtime import pickling  # Most workers, and the API, never need cloudpickle.

    return pickling.dump(value)


def _unpickle(read: Callable[[int, int], memoryview], size: int, zero_copy: bool) -> Any:
    from rayflow.runtime import pickling

    return pickling.load(read, size, zero_copy=zero_copy)

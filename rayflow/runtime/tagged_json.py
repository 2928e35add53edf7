"""JSON for the types that Airflow's XComs support. What JSON has no word for travels as `{TAG: kind, "value": ...}`.

As in Airflow, keys come back as text, subclasses of list, tuple and dict as their base, and datetimes as pendulum's.
"""

import re
from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from math import isfinite
from typing import Any
from uuid import UUID

import msgspec
from lazy_object_proxy import Proxy

from rayflow.sdk.masking import MASK, known_secrets, mask_secret

TAG = "__rayflow__"
_has_tags = re.compile(TAG.encode()).search
_ATOMS = frozenset({str, int, bool, type(None)})


class NotJson(Exception):
    """The value would not come back as Airflow gives it back, or Airflow would refuse it."""


def is_lazy(value: object) -> bool:
    """Whether this is one of our views of other XComs, which is only good inside its attempt."""
    kind = type(value)
    return kind.__module__.startswith("rayflow.") and issubclass(kind, Sequence) and not issubclass(kind, str | tuple)


def dumps(value: object) -> bytes:
    try:
        data = msgspec.json.encode(_tag(value))
    except (RecursionError, ValueError) as error:  # A cycle, a lone surrogate, or a number with too many digits.
        raise NotJson from error
    # The value stays whole for tasks, who learn to mask the secrets in it. People get it without them.
    inside = [secret for secret in known_secrets() if _as_in_json(secret) in data]
    return msgspec.json.encode(_tagged("secret", [inside, msgspec.Raw(data)])) if inside else data


def _as_in_json(secret: str) -> bytes:
    return msgspec.json.encode(secret.encode(errors="replace").decode())[1:-1]


def loads(data: bytes | memoryview) -> Any:
    return _read(data, _REVIVE)


def plain(data: bytes | memoryview, masked: bool = True) -> Any:
    """The value as plain JSON, for the API and for people."""
    return _read(data, _FLATTEN if masked else _FLATTEN | {"secret": lambda parts: parts[1]})


def _tag(value: Any) -> Any:
    kind = type(value)
    if kind in _ATOMS:
        return value
    if kind is float:
        return value if isfinite(value) else _tagged("float", repr(value))
    if kind is Proxy:
        return _tag(value.__wrapped__)
    if isinstance(value, dict):
        fields = {key if type(key) is str else str(key): _tag(item) for key, item in value.items()}
        if len(fields) < len(value):
            raise NotJson  # Two keys with the same text: one value would be lost.
        return _tagged("dict", [list(pair) for pair in fields.items()]) if TAG in fields else fields
    if isinstance(value, list):
        return _tag_each(value)
    for container in (tuple, set, frozenset):
        if isinstance(value, container):
            return _tagged(container.__name__, _tag_each(list(value)))
    return _tag_each(list(value)) if is_lazy(value) else _tag_scalar(value)


def _tag_each(items: list[Any]) -> list[Any]:
    if type(items) is list and _ATOMS.issuperset(map(type, items)):
        return items
    return [_tag(item) for item in items]


def _tag_scalar(value: Any) -> Any:
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    if isinstance(value, Enum) and isinstance(value, str | int | float):
        return _tag(value.value)
    if package in ("datetime", "pendulum"):  # Others' subclasses, such as pandas' Timestamp, hold more.
        if isinstance(value, datetime):
            return _tagged("datetime", [value.isoformat(), getattr(value.tzinfo, "key", None)])
        if isinstance(value, date):
            return _tagged("date", value.isoformat())
        if isinstance(value, timedelta) and not (getattr(value, "years", 0) or getattr(value, "months", 0)):
            parts = (timedelta.days, timedelta.seconds, timedelta.microseconds)
            return _tagged("timedelta", [part.__get__(value) for part in parts])
    if kind is Decimal or kind is UUID:
        return _tagged(kind.__name__.lower(), str(value))
    if package == "numpy" and kind.__name__.startswith(("int", "uint", "float", "bool")) and value.itemsize <= 8:
        return _tagged("numpy", [value.dtype.name, _tag(value.item())])
    if package == "markupsafe":
        return str.__str__(value)
    raise NotJson


def _tagged(kind: str, value: object) -> dict[str, object]:
    return {TAG: kind, "value": value}


def _read(data: bytes | memoryview, readers: dict[str, Callable[[Any], Any]]) -> Any:
    def untag(node: Any) -> Any:
        if type(node) is list:
            return [untag(item) for item in node]
        if type(node) is not dict:
            return node
        if TAG in node:
            return readers[node[TAG]](untag(node["value"]))
        return {key: untag(item) for key, item in node.items()}

    tree = msgspec.json.decode(data)
    return untag(tree) if _has_tags(data) else tree


def _datetime(parts: list[Any]) -> datetime:
    import pendulum

    moment = datetime.fromisoformat(parts[0])
    if moment.tzinfo is None:
        return moment
    return pendulum.instance(moment).in_timezone(parts[1]) if parts[1] else pendulum.instance(moment)


def _numpy(parts: list[Any]) -> Any:
    import numpy

    return numpy.dtype(parts[0]).type(parts[1])


def _learning(parts: list[Any]) -> Any:
    mask_secret(parts[0])
    return parts[1]


def _without(secrets: list[str], node: Any) -> Any:
    if type(node) is list:
        return [_without(secrets, item) for item in node]
    if type(node) is dict:
        return {_without(secrets, key): _without(secrets, item) for key, item in node.items()}
    if type(node) is not str:
        return MASK if str(node) in secrets else node
    for secret in secrets:
        node = node.replace(secret, MASK)
    return node


def _in_order(items: list[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=repr)


_REVIVE: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "dict": dict,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "datetime": _datetime,
    "date": date.fromisoformat,
    "timedelta": lambda parts: timedelta(*parts),
    "decimal": Decimal,
    "uuid": UUID,
    "numpy": _numpy,
    "secret": _learning,
}
_FLATTEN: dict[str, Callable[[Any], Any]] = {
    "float": str,
    "dict": dict,
    "tuple": list,
    "set": _in_order,
    "frozenset": _in_order,
    "datetime": lambda parts: parts[0],
    "date": str,
    "timedelta": lambda parts: timedelta(*parts).total_seconds(),
    "decimal": str,
    "uuid": str,
    "numpy": lambda parts: parts[1],
    "secret": lambda parts: _without(*parts),
}

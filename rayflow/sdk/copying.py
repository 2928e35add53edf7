"""Private copies of a task's arguments, so that what one attempt does to them never reaches the next."""

from __future__ import annotations

import copy
from datetime import date, timedelta
from enum import Enum
from logging import Logger
from types import FunctionType, MethodType, ModuleType
from typing import Any

from rayflow.sdk.types import Resolvable

# A bare `object()` is a sentinel, known by its identity.
UNCHANGING = frozenset({type(None), bool, int, float, str, bytes, frozenset, timedelta, FunctionType, type, object})
_SHARED = (Resolvable, Enum, date, ModuleType, Logger)


def private_copy(value: Any, memo: dict[int, Any]) -> Any:
    """Like `copy.deepcopy`, but much faster on plain data. Callables, and what cannot be copied, are shared."""
    kind = type(value)
    if kind in UNCHANGING:
        return value
    if id(value) in memo:
        return memo[id(value)]
    if kind is list:
        items = memo[id(value)] = []
        if value:
            items += [private_copy(item, memo) for item in value]
        return items
    if kind is dict:
        entries = memo[id(value)] = {}
        for key, item in value.items():
            entries[key] = private_copy(item, memo)
        return entries
    if kind is tuple:
        return tuple([private_copy(item, memo) for item in value])
    if kind is MethodType and id(value.__self__) in memo:
        return MethodType(value.__func__, memo[id(value.__self__)])
    if isinstance(value, _SHARED) or callable(value):
        return value
    known = len(memo)
    try:
        return copy.deepcopy(value, memo)
    except Exception:  # It holds a lock, a socket or the like.
        while len(memo) > known:  # Forget the half-made copies.
            memo.popitem()
        return memo.setdefault(id(value), copy.copy(value) if hasattr(value, "template_fields") else value)

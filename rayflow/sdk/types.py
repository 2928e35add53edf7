"""Small types that the rest of the SDK shares."""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import Enum, StrEnum
from typing import TYPE_CHECKING, Any, Final

if TYPE_CHECKING:
    from rayflow.sdk.context import Context
    from rayflow.sdk.node import TaskNode

XCOM_RETURN_KEY: Final = "return_value"

_KEY = re.compile(r"[\w.-]+")


class ArgNotSet(Enum):
    """Stands for an argument that was left out, where None has a meaning of its own."""

    NOTSET = "NOTSET"


NOTSET: Final = ArgNotSet.NOTSET


class WeightRule(StrEnum):
    DOWNSTREAM = "downstream"
    UPSTREAM = "upstream"
    ABSOLUTE = "absolute"


class Resolvable:
    """An argument whose value is known only when the task runs. It never changes, so copies may share it."""

    def iter_references(self) -> Iterable[tuple[TaskNode, str]]:
        """The tasks and XCom keys that the value comes from."""
        return ()

    def resolve(self, context: Context) -> Any:
        raise NotImplementedError

    def __deepcopy__(self, memo: dict[int, Any]) -> Resolvable:
        return self


def is_arg_set(value: object) -> bool:
    return value is not NOTSET


def validate_key(k: str, max_length: int = 250) -> None:
    """Check the id of a DAG, task or group."""
    if not isinstance(k, str):
        raise TypeError(f"An id must be a string, not {k!r}.")
    if len(k) > max_length:
        raise ValueError(f"The id {k[:40]!r}... has {len(k)} characters; the limit is {max_length}.")
    if not _KEY.fullmatch(k):
        raise ValueError(f"The id {k!r} may hold only letters, digits, dashes, dots and underscores.")


def as_list(value: Any) -> list[Any]:
    """Many arguments take nothing, one thing, or several."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def unknown_arguments(owner: str, names: Iterable[str], known: Iterable[str]) -> TypeError:
    from difflib import get_close_matches

    known = sorted(known)
    described = [
        f"{name!r} (did you mean {close[0]!r}?)" if (close := get_close_matches(name, known, 1, 0.75)) else repr(name)
        for name in sorted(names)
    ]
    return TypeError(f"{owner} takes no argument {', '.join(described)}.")

"""Small utilities that DAG files and providers import from `airflow.utils`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rayflow.sdk.types import NOTSET
from rayflow.states import FAILURES, FINISHED, TaskInstanceState

VERSION = "3.4.1"  # The Airflow whose behaviour Rayflow follows. Providers branch on it.
TRUE = True


class State:
    """The states of runs and task instances in one class."""

    NONE = None
    task_states = (None, *TaskInstanceState)
    finished = FINISHED
    unfinished = frozenset(task_states) - FINISHED
    failed_states = FAILURES
    success_states = FINISHED - FAILURES


for _state in TaskInstanceState:
    setattr(State, _state.name, _state)


def exactly_one(*args: Any) -> bool:
    return sum(map(bool, args)) == 1


def at_most_one(*args: Any) -> bool:
    return sum(arg is not NOTSET and bool(arg) for arg in args) <= 1


def is_container(obj: object) -> bool:
    return isinstance(obj, Iterable) and not isinstance(obj, str)


def as_flattened_list(iterable: Iterable[Iterable[Any]]) -> list[Any]:
    return [item for items in iterable for item in items]


def chunks(items: Sequence[Any], chunk_size: int) -> Iterator[Sequence[Any]]:
    if chunk_size < 1:
        raise ValueError(f"chunk_size must be at least 1, not {chunk_size}.")
    return (items[start : start + chunk_size] for start in range(0, len(items), chunk_size))


def convert_camel_to_snake(camel_str: str) -> str:
    return re.sub(r"(?<=.)([A-Z]+)", r"_\1", camel_str).lower()


def merge_dicts(dict1: Mapping[Any, Any], dict2: Mapping[Any, Any]) -> dict[Any, Any]:
    """Nested dicts are merged too. Elsewhere the second wins."""
    both = {key for key in dict1 if isinstance(dict1[key], dict) and isinstance(dict2.get(key), dict)}
    return {**dict1, **dict2, **{key: merge_dicts(dict1[key], dict2[key]) for key in both}}


def prune_dict(val: Any, mode: str = "strict") -> Any:
    """Drop None (or, with mode="truthy", everything false) from nested dicts and lists."""
    if mode not in ("strict", "truthy"):
        raise ValueError(f"mode must be 'strict' or 'truthy', not {mode!r}.")
    if not isinstance(val, dict | list):
        return val
    kept = {}
    for key, item in val.items() if isinstance(val, dict) else enumerate(val):
        pruned = prune_dict(item, mode)
        if bool(pruned) if mode == "truthy" else pruned is not None:
            kept[key] = pruned
    return kept if isinstance(val, dict) else list(kept.values())


def to_boolean(astring: str | None) -> bool:
    return astring is not None and astring.strip().lower() in ("on", "t", "true", "y", "yes", "1")


def qualname(o: Any) -> str:
    named = o if hasattr(o, "__qualname__") else type(o)
    return named.__qualname__ if named.__module__ == "builtins" else f"{named.__module__}.{named.__qualname__}"


def import_string(dotted_path: str) -> Any:
    from pkgutil import resolve_name

    try:
        return resolve_name(":".join(dotted_path.rsplit(".", 1)))
    except (AttributeError, ValueError) as error:
        raise ImportError(f"Cannot import {dotted_path!r}: {error}") from error


@contextmanager
def patch_environ(new_env_variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in new_env_variables if name in os.environ}
    os.environ.update(new_env_variables)
    try:
        yield
    finally:
        for name in new_env_variables:
            os.environ.pop(name, None)
        os.environ.update(before)

"""`keep_warm`: what a loader returns stays in a warm process, though the DAG file is executed afresh.

It is held here, not by the file's objects, so the checks of what a task has changed never meet it.
"""

from __future__ import annotations

import functools
import gc
import inspect
import secrets
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from rayflow.runtime import leftovers, reports
from rayflow.runtime.fingerprint import Unsure, fingerprint
from rayflow.runtime.reads import Reads
from rayflow.sdk.context import running_instance
from rayflow.sdk.settings import whole_number


@dataclass
class _Result:
    value: Any = None
    reads: Reads = field(default_factory=Reads)  # What the loader looked up, beside its arguments.
    good_for: WeakSet[Any] = field(default_factory=WeakSet)  # The attempts for which those are known to be the same.


@dataclass
class _Shelf:
    """What one loader has returned, by its arguments, with the most recently used last."""

    code: str
    modules: set[str] = field(default_factory=set)  # Those that the code imports as it runs.
    results: dict[str, _Result] = field(default_factory=dict)


_lock = threading.RLock()
_shelves: dict[tuple[str, str], _Shelf] = {}
# For each attempt: the shelves that it has used. If its task is not warm, nothing else holds them.
_in_use: WeakKeyDictionary[Any, dict[Loader, _Shelf]] = WeakKeyDictionary()


def keep_warm(function: Callable[..., Any] | None = None, /, *, maxsize: int = 1) -> Any:
    """Decorate a function that loads a model. `maxsize` is for how many different arguments the result is kept."""
    size = whole_number(1)("maxsize", maxsize)
    return functools.partial(Loader, maxsize=size) if function is None else Loader(function, size)


class Loader:
    def __init__(self, function: Callable[..., Any], maxsize: int) -> None:
        if not inspect.isfunction(function) or inspect.iscoroutinefunction(function):
            raise TypeError(f"@keep_warm decorates a plain function, not {function!r}.")
        functools.update_wrapper(self, function, assigned=("__name__", "__doc__"), updated=())
        self._function, self._maxsize = function, maxsize

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (ti := running_instance()) is None:
            return self._function(*args, **kwargs)
        key = self._key(args, kwargs)
        is_warm = bool(ti.task._resource_requests.get("warm"))
        with _lock:
            used = _in_use.setdefault(ti, {})
            if self not in used:
                used[self] = self._shelf() if is_warm else _Shelf("")
            results = used[self].results
            if key in results and ti not in results[key].good_for and not results[key].reads.still_hold(ti):
                reports.log(f"{self._function.__name__}() is loaded again, because what it reads has changed.")
                del results[key]
                _give_memory_back()
            if key not in results:
                if len(results) >= self._maxsize:
                    del results[next(iter(results))]
                    _give_memory_back()
                load = functools.partial(self._function, *args, **kwargs)
                results[key] = _watch(load, ti, used[self].modules) if is_warm else _Result(load())
            result = results[key] = results.pop(key)
            result.good_for.add(ti)
            result.reads.pass_on()  # A cached task depends on them, whether or not it did the loading.
        return result.value

    def _key(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        bound = inspect.signature(self._function).bind(*args, **kwargs)
        bound.apply_defaults()
        try:
            return fingerprint(bound.arguments)
        except Unsure as error:
            raise TypeError(f"{self._function.__name__}() is kept by its arguments, but {error}.") from None

    def _shelf(self) -> _Shelf:
        function, modules = self._function, set[str]()
        try:
            code = fingerprint(function, modules)
        except Unsure as error:
            reports.log(f"{function.__name__}() is loaded again for each attempt, because {error}.")
            code = secrets.token_hex()
        name = function.__module__, function.__qualname__
        old = _shelves.get(name)
        if old is None or old.code != code:
            _shelves[name] = _Shelf(code, modules)
            if old is not None:
                old.results.clear()
                _give_memory_back()
        return _shelves[name]


def _watch(load: Callable[[], Any], ti: Any, modules: set[str]) -> _Result:
    result = _Result()
    with leftovers.sparing(), result.reads.watching(ti.context, modules):
        result.value = load()
    return result


def _give_memory_back() -> None:
    """Before the next model is loaded, since a card may not have room for both."""
    gc.collect()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()

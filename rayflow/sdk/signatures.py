"""What arguments a function takes. `inspect.signature` alone would cost more than all else in making a task."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from types import FunctionType
from typing import Any, NamedTuple

from rayflow.sdk.context import OWN_CONTEXT_KEYS, BuiltIn
from rayflow.sdk.types import unknown_arguments


class Parameters(NamedTuple):
    positional: tuple[str, ...]
    keywords: frozenset[str]
    required: frozenset[str]
    any_positional: bool
    any_keyword: bool

    def check_names(self, owner: str, names: Collection[str]) -> None:
        if not self.any_keyword and not self.keywords.issuperset(names):
            raise unknown_arguments(owner, set(names) - self.keywords, self.keywords)

    def check_call(self, owner: str, count: int, names: Collection[str], filled_later: frozenset[str]) -> None:
        """Fail now, in the DAG file, if a call with `count` positional arguments and these names would fail."""
        if count > len(self.positional) and not self.any_positional:
            raise TypeError(f"{owner} takes {len(self.positional)} positional arguments, but got {count}.")
        self.check_names(owner, names)
        filled = self.positional[:count]
        if names and (twice := self.keywords.intersection(filled, names)):
            raise TypeError(f"{owner} got two values for {min(twice)!r}.")
        if missing := self.required.difference(filled, names) - filled_later:
            raise TypeError(f"{owner} is missing the argument {', '.join(map(repr, sorted(missing)))}.")


_known: dict[object, Parameters] = {}


def parameters_of(function: Callable[..., Any]) -> Parameters:
    if type(function) is not FunctionType or function.__dict__:  # It may say that it wraps another function.
        return _inspect(function)
    code = function.__code__
    key = (code.co_varnames, code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags)
    shape = (key, len(function.__defaults__ or ()), tuple(function.__kwdefaults__ or ()))
    if shape not in _known:
        _known[shape] = _inspect(function)
    return _known[shape]


def _inspect(function: Callable[..., Any]) -> Parameters:
    try:
        every = list(inspect.signature(function).parameters.values())
    except ValueError:  # Some built-ins have no signature.
        return Parameters((), frozenset(), frozenset(), any_positional=True, any_keyword=False)
    named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return Parameters(
        positional=tuple(p.name for p in named if p.kind is not p.KEYWORD_ONLY),
        keywords=frozenset(p.name for p in named if p.kind is not p.POSITIONAL_ONLY),
        required=frozenset(p.name for p in named if p.default is p.empty),
        any_positional=any(p.kind is p.VAR_POSITIONAL for p in every),
        any_keyword=any(p.kind is p.VAR_KEYWORD for p in every),
    )


def determine_kwargs(func: Callable[..., Any], args: Collection[Any], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
    """Those of `kwargs`, usually a context, that `func` takes beside `args`."""
    parameters = parameters_of(func)
    filled = parameters.positional[: len(args)]
    left_out = [
        name
        for name in OWN_CONTEXT_KEYS & parameters.keywords
        if (name in filled or name not in parameters.required) and isinstance(kwargs.get(name), BuiltIn)
    ]
    for name in filled:
        if name not in left_out and name in kwargs:
            raise ValueError(f"The parameter {name!r} is filled from the context, so it cannot be given by position.")
    if parameters.any_keyword and not left_out:
        return kwargs
    names = kwargs if parameters.any_keyword else parameters.keywords
    return {name: kwargs[name] for name in names if name not in left_out and name in kwargs}


class KeywordParameters:
    """`determine_kwargs`, as providers spell it."""

    def __init__(self, kwargs: Mapping[str, Any]) -> None:
        self._kwargs = kwargs

    @classmethod
    def determine(cls, func: Callable[..., Any], args: Collection[Any], kwargs: Mapping[str, Any]) -> KeywordParameters:
        return cls(determine_kwargs(func, args, kwargs))

    def unpacking(self) -> Mapping[str, Any]:
        return self._kwargs


def is_async_callable(func: Any) -> bool:
    while isinstance(func, functools.partial):
        func = func.func
    candidates = (func, inspect.unwrap(func), getattr(type(func), "__call__", None))  # noqa: B004
    return any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in candidates)

"""Fills in an operator's arguments from `default_args`, in the `__init__` of every class that it derives from."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from rayflow.sdk.building import building
from rayflow.sdk.params import ParamsDict
from rayflow.sdk.postponing import postpone
from rayflow.sdk.signatures import parameters_of

if TYPE_CHECKING:
    from rayflow.sdk.operator import BaseOperator


class MergedDefaults(dict[str, Any]):
    """The DAG's, the group's and the task's `default_args` in one. The type says that the merging is done."""


def place_task(kwargs: dict[str, Any]) -> MergedDefaults:
    """Settle `dag`, `task_group` and `default_args` in a new task's arguments."""
    dag, group = building.place(kwargs.get("dag"), kwargs.get("task_group"))
    own = kwargs.get("default_args")
    if own is not None and not isinstance(own, Mapping):
        raise TypeError(f"default_args must be a dict, not {type(own).__name__}.")
    defaults = MergedDefaults()
    if dag is not None and group is not None:
        defaults.update(dag.default_args)
        defaults.update(group.default_args)
        kwargs["dag"], kwargs["task_group"] = dag, group
    if own:
        defaults.update(own)
    if inherited := defaults.pop("params", None):
        params = ParamsDict(kwargs.get("params"))
        params.update(ParamsDict(inherited))  # As in Airflow, and unlike any other default, these win.
        kwargs["params"] = params
    kwargs["default_args"] = defaults
    return defaults


def with_defaults(init: Callable[..., None]) -> Callable[..., None]:
    parameters = parameters_of(init)
    names = parameters.keywords - {"self"}
    required = parameters.required - {"self"}

    @functools.wraps(init)
    def __init__(self: BaseOperator, *args: Any, **kwargs: Any) -> None:
        if args:
            raise TypeError(f"{type(self).__name__} takes keyword arguments only.")
        defaults = kwargs.get("default_args")
        if type(defaults) is not MergedDefaults:
            defaults = place_task(kwargs)
            if building.only is not None and type(self).__init__ is __init__ and postpone(self, kwargs):
                return
        if defaults:
            for name in names.intersection(defaults):
                kwargs.setdefault(name, defaults[name])
        if not kwargs.keys() >= required:
            missing = ", ".join(map(repr, sorted(required - kwargs.keys())))
            raise TypeError(f"{type(self).__name__} is missing the argument {missing}.")
        init(self, **kwargs)
        if type(self).__init__ is __init__:
            self._finish_init()

    __init__.argument_names = names  # type: ignore[attr-defined]
    return __init__


def apply_defaults(init: Callable[..., None]) -> Callable[..., None]:
    """Old operators carry this decorator. Every operator's `__init__` gets its defaults without it."""
    return init

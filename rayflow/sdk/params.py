"""Params: the inputs of a run, with defaults and JSON schemas."""

from __future__ import annotations

import copy
import json
from collections.abc import ItemsView, Iterator, Mapping, MutableMapping, ValuesView
from typing import TYPE_CHECKING, Any

from rayflow.conf import violation
from rayflow.exceptions import ParamValidationError
from rayflow.sdk.types import NOTSET, Resolvable

if TYPE_CHECKING:
    from rayflow.sdk.context import Context
    from rayflow.sdk.dag import DAG
    from rayflow.sdk.node import TaskNode


class Param:
    """A default value and, as further keyword arguments, the JSON schema that every value must fit."""

    def __init__(
        self, default: Any = NOTSET, description: str | None = None, source: str | None = None, **kwargs: Any
    ) -> None:
        self.value = default
        self.description = description
        self.source = source
        self.schema: dict[str, Any] = kwargs.get("schema", kwargs)

    @property
    def has_value(self) -> bool:
        return self.value is not NOTSET and self.value is not None

    def resolve(self, value: Any = NOTSET, suppress_exception: bool = False) -> Any:
        """Check `value` and keep it, or check the default."""
        chosen = self.value if value is NOTSET else value
        problem = "it has no default and no value was given" if chosen is NOTSET else violation(chosen, self.schema)
        if problem is None:
            self.value = chosen
            return chosen
        if suppress_exception:
            return None
        raise ParamValidationError(problem)

    def serialize(self) -> dict[str, Any]:
        value = None if self.value is NOTSET else self.value
        return {"value": value, "description": self.description, "schema": self.schema, "source": self.source}

    dump = serialize


class ParamsDict(MutableMapping[str, Any]):
    """Params by name. Indexing gives a checked value; `items` and `values` give the `Param` objects."""

    def __init__(self, dict_obj: Mapping[str, Any] | None = None, suppress_exception: bool = False) -> None:
        if dict_obj is not None and not isinstance(dict_obj, Mapping):
            raise TypeError(f"params must be a dict, not {type(dict_obj).__name__}.")
        self.suppress_exception = suppress_exception
        self._params = {name: _as_param(name, value) for name, value in (dict_obj or {}).items()}

    def __len__(self) -> int:
        return len(self._params)

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __contains__(self, key: object) -> bool:
        return key in self._params

    def __getitem__(self, key: str) -> Any:
        return self._resolve(key, NOTSET)

    def __setitem__(self, key: str, value: Any) -> None:
        if isinstance(value, Param) or key not in self._params:
            self._params[key] = _as_param(key, value)
        else:
            self._params[key] = copy.copy(self._params[key])  # Other tasks and DAGs may hold the same Param.
            self._resolve(key, value)

    def __delitem__(self, key: str) -> None:
        del self._params[key]

    def __eq__(self, other: object) -> bool:
        return self.dump() == (other.dump() if isinstance(other, ParamsDict) else other)

    def __repr__(self) -> str:
        return repr(self.dump())

    def __copy__(self) -> ParamsDict:
        return ParamsDict(self, self.suppress_exception)

    def _resolve(self, key: str, value: Any) -> Any:
        try:
            return self._params[key].resolve(value, self.suppress_exception)
        except ParamValidationError as error:
            raise ParamValidationError(f"Invalid param {key!r}: {error}") from None

    def get_param(self, key: str) -> Param:
        return self._params[key]

    def items(self) -> ItemsView[str, Param]:
        return self._params.items()

    def values(self) -> ValuesView[Param]:
        return self._params.values()

    def update(self, other: Any = (), /, **kwargs: Any) -> None:
        super().update(other._params if isinstance(other, ParamsDict) else other, **kwargs)

    def dump(self) -> dict[str, Any]:
        return {name: param.resolve(suppress_exception=True) for name, param in self.items()}

    def validate(self) -> dict[str, Any]:
        return {name: self[name] for name in self}


def _as_param(name: str, value: Any) -> Param:
    param = value if isinstance(value, Param) else Param(value)
    try:
        json.dumps([None if param.value is NOTSET else param.value, param.schema])
    except (TypeError, ValueError) as error:
        raise ParamValidationError(f"Param {name!r} must be JSON: {error}.") from None
    return param


class DagParam(Resolvable):
    """A param used as a task's argument, such as an argument of a `@dag` function."""

    def __init__(self, current_dag: DAG, name: str, default: Any = NOTSET) -> None:
        if default is not NOTSET:
            current_dag.params[name] = default
        self.name = name

    def resolve(self, context: Context) -> Any:
        if self.name not in context["params"]:
            raise ParamValidationError(f"Param {self.name!r} has no default, and the run's conf gives no value.")
        return context["params"][self.name]


def process_params(
    dag: DAG, task: TaskNode | None, dagrun_conf: Mapping[str, Any] | None, *, suppress_exception: bool = False
) -> dict[str, Any]:
    """The `params` of a context, as a private copy: the run's conf over the task's params over the DAG's."""
    own = None if task is None else task.own_params
    if not (dag.params or own):
        return copy.deepcopy(dict(dagrun_conf)) if dagrun_conf else {}
    params = ParamsDict(suppress_exception=suppress_exception)
    for layer in (dag.params, own, dagrun_conf):
        params.update(layer or {})
    return copy.deepcopy(params.validate())

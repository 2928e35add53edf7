"""Variables: settings that DAG files, tasks and templates read by name."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from rayflow.exceptions import AirflowException, AirflowNotFoundException
from rayflow.sdk.masking import mask_secret

_PREFIX = "AIRFLOW_VAR_"
_UNSET: Any = object()


class VariableNotFound(AirflowNotFoundException, KeyError):
    """Also a `KeyError`, which is what Airflow 2 files catch."""

    __str__ = BaseException.__str__  # KeyError's would quote the message.


def _from_environment(key: str) -> str | None:
    return os.environ.get(_PREFIX + key.upper())


# Where variables come from. The first that has the key wins.
SOURCES: list[Callable[[str], str | None]] = [_from_environment]


@dataclass
class Variable:
    key: str
    value: Any = None
    description: str | None = None

    @classmethod
    def get(cls, key: str, default: Any = _UNSET, deserialize_json: bool = False, *, default_var: Any = _UNSET) -> Any:
        """The variable's text, or its parsed JSON. `default_var` is Airflow 2's name for `default`."""
        text = next((found for source in SOURCES if (found := source(key)) is not None), None)
        if text is None:
            value = default_var if default is _UNSET else default
            if value is _UNSET:
                raise VariableNotFound(f"Variable {key!r} is not defined. Set {_PREFIX}{key.upper()}.")
        elif deserialize_json:
            try:
                value = json.loads(text)
            except json.JSONDecodeError as error:
                raise json.JSONDecodeError(f"Variable {key!r} is not JSON: {error.msg}", "", error.pos) from None
        else:
            value = text
        mask_secret(value, key)
        return value

    @classmethod
    async def aget(cls, key: str, default: Any = _UNSET, deserialize_json: bool = False) -> Any:
        return cls.get(key, default, deserialize_json)

    @classmethod
    def set(cls, key: str, value: Any, description: str | None = None, serialize_json: bool = False) -> NoReturn:
        _refuse("set", key)

    @classmethod
    def delete(cls, key: str) -> NoReturn:
        _refuse("delete", key)


def _refuse(action: str, key: str) -> NoReturn:
    raise AirflowException(
        f"Variable.{action} is not supported: variables are read from the environment ({_PREFIX}{key.upper()}). "
        "To hand a value to another task, use an XCom."
    )

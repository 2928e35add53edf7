"""Variables: settings that DAG files, tasks and templates read by name."""

import json
from dataclasses import dataclass
from typing import Any

from rayflow.exceptions import AirflowNotFoundException
from rayflow.sdk.masking import mask_secret
from rayflow.secrets import sources

_UNSET: Any = object()


class VariableNotFound(AirflowNotFoundException, KeyError):
    """Also a `KeyError`, which is what Airflow 2 files catch."""

    __str__ = BaseException.__str__  # KeyError's would quote the message.


@dataclass
class Variable:
    key: str
    value: Any = None
    description: str | None = None

    @classmethod
    def get(cls, key: str, default: Any = _UNSET, deserialize_json: bool = False, *, default_var: Any = _UNSET) -> Any:
        """The variable's text, or its parsed JSON. `default_var` is Airflow 2's name for `default`."""
        text = sources.variable(key)
        mask_secret(text, key)
        if text is None:
            value = default_var if default is _UNSET else default
            if value is _UNSET:
                name = sources.environment_name("VAR", key)
                raise VariableNotFound(f"Variable {key!r} is not defined. Add it to Rayflow, or set {name}.")
        elif not (deserialize_json and isinstance(text, str)):
            return text
        else:
            try:
                value = json.loads(text)
            except json.JSONDecodeError as error:
                raise json.JSONDecodeError(f"Variable {key!r} is not JSON: {error.msg}", "", error.pos) from None
        mask_secret(value, key)
        return value

    @classmethod
    def set(cls, key: str, value: Any, description: str | None = None, serialize_json: bool = False) -> None:
        """It is committed when this returns."""
        text = json.dumps(value, indent=2) if serialize_json else str(value)
        mask_secret([value, text], key)
        sources.set_variable(key, text, description)

    @classmethod
    def setdefault(cls, key: str, default: Any, description: str | None = None, deserialize_json: bool = False) -> Any:
        try:
            return cls.get(key, deserialize_json=deserialize_json)
        except VariableNotFound:
            cls.set(key, default, description, deserialize_json)
            return default

    @classmethod
    def update(cls, key: str, value: Any, serialize_json: bool = False) -> None:
        cls.get(key)
        cls.set(key, value, serialize_json=serialize_json)

    @classmethod
    def delete(cls, key: str) -> None:
        sources.set_variable(key, None, None)

    @classmethod
    def keys(cls, prefix: str | None = None) -> list[str]:
        """Those that Rayflow stores. Back ends and the environment cannot be listed."""
        return sources.variable_keys(prefix or "")

    @classmethod
    async def aget(cls, key: str, default: Any = _UNSET, deserialize_json: bool = False) -> Any:
        return await sources.off_the_loop(cls.get, key, default, deserialize_json)

    @classmethod
    async def aset(cls, key: str, value: Any, description: str | None = None, serialize_json: bool = False) -> None:
        await sources.off_the_loop(cls.set, key, value, description, serialize_json)

    @classmethod
    async def adelete(cls, key: str) -> None:
        await sources.off_the_loop(cls.delete, key)

    @classmethod
    async def akeys(cls, prefix: str | None = None) -> list[str]:
        return await sources.off_the_loop(cls.keys, prefix)

"""Fields made from params' JSON schemas. The engine checks the values, as it does those from the API."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from typing import Any

from rayflow.errors import BadInput
from rayflow_ui.inputs import parse_json
from rayflow_ui.web.forms import Field, Kind, Values

_KINDS: dict[str, Kind] = {"boolean": "flag", "integer": "number", "number": "number", "string": "text"}
_FORMATS: dict[str, Kind] = {"date": "date", "date-time": "time", "multiline": "lines", "password": "password"}
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}


@dataclass(frozen=True)
class ParamField:
    name: str
    default: Any
    schema: Mapping[str, Any]
    field: Field

    def read(self, values: Values) -> Any:
        name, kind = self.field.name, self.field.kind
        if kind == "flag":
            return values.flag(name)
        if kind != "time" and self._is_untouched(values):
            return self.default
        if kind in ("select", "choices"):
            if not set(values.some(name)) <= self.field.options.keys():
                raise BadInput(f"{self.field.label} has no such option.")
            chosen = [json.loads(each) for each in values.some(name)]
            return chosen if kind == "choices" else next(iter(chosen), None)
        if kind == "number":
            return _number(values.text(name), self.field.label)
        if kind == "json":
            return values.json(name)
        if kind == "time":
            given = values.time(name)
            first = self.field.value and datetime.fromisoformat(str(self.field.value))
            return given and (self.default if given.replace(tzinfo=None) == first else given.isoformat())
        return values.exact(name) or (None if self.default is None or "null" in _types(self.schema) else "")

    def _is_untouched(self, values: Values) -> bool:
        """A field cannot show all that there is to a value, such as a list's order, or whether nothing is null."""
        if self.field.kind == "choices":
            return set(values.some(self.field.name)) == set(self.field.initial)
        return values.exact(self.field.name) == "".join(self.field.initial)


def fields_for(params: Mapping[str, Any], given: Mapping[str, Any], zone: tzinfo) -> list[ParamField]:
    """`params` is as the API shows them. What is `given` takes the place of a default."""
    found = []
    for name, param in params.items():
        schema, value = param["schema"], given.get(name, param["value"])
        kind, options = _kind(schema, value)
        if kind in ("date", "time") and value:
            try:
                shown: Any = date.fromisoformat(value).isoformat() if kind == "date" else _local(value, zone)
            except (ValueError, OverflowError):
                kind, shown = "text", value
        elif kind == "choices":
            shown = list(map(json.dumps, value or ()))
        elif kind == "select":
            shown = json.dumps(value)
        else:
            shown = json.dumps(value, indent=2, ensure_ascii=False) if kind == "json" and value is not None else value
        limits = {"min": schema.get("minimum"), "max": schema.get("maximum")} if kind == "number" else {}
        field = Field(
            f"param-{name}",
            str(schema.get("title") or name),
            kind,
            shown,
            hint=param["description"] or schema.get("description_md"),
            options=options,
            attributes=limits,
            is_required=value is None and kind != "flag" and bool(types := _types(schema)) and "null" not in types,
        )
        found.append(ParamField(name, value, schema, field))
    return found


def read(fields: list[ParamField], values: Values) -> dict[str, Any]:
    return {each.name: each.read(values) for each in fields}


def suggested(text: str, param: Mapping[str, Any]) -> Any:
    """A value that was written into an address. If it is not of the param's type, the default."""
    if "string" in _types(param["schema"]) or (not _types(param["schema"]) and isinstance(param["value"], str | None)):
        return text
    with suppress(BadInput):
        return parse_json(text.lower() if text in ("True", "False") else text, "")
    return param["value"]


def _local(time: str, zone: tzinfo) -> str:
    return datetime.fromisoformat(time).astimezone(zone).replace(tzinfo=None).isoformat(timespec="seconds")


def _kind(schema: Mapping[str, Any], value: Any) -> tuple[Kind, dict[str, str]]:
    types = _types(schema) - {"null"} or {_TYPES.get(type(value), "string" if value is None else "object")}
    items, labels = schema.get("items"), schema.get("values_display")
    several = (items.get("enum") if isinstance(items, dict) else None) or schema.get("examples")
    is_several = types == {"array"} and isinstance(several, list) and isinstance(value, list | None)
    is_several = is_several and _are_among(value or [], several or [])
    if isinstance(listed := several if is_several else schema.get("enum"), list):
        listed = listed if is_several or _are_among([value], listed) else [value, *listed]
        names = labels if isinstance(labels, dict) else {}
        options = {json.dumps(each): str(names.get(str(each), "" if each is None else each)) for each in listed}
        return "choices" if is_several else "select", options
    kind = _KINDS.get(min(types), "json") if len(types) == 1 else "json"
    if value is not None and kind != _KINDS.get(_TYPES.get(type(value), "")):
        return "json", {}  # Such as an old run's value, from before the param's type was changed.
    if kind == "flag" and "null" in _types(schema):
        return "select", {"null": "", "true": "Yes", "false": "No"}
    if kind == "text":
        kind = "lines" if {"\n", "\r"} & set(str(value)) else _FORMATS.get(str(schema.get("format")), "text")
    return kind, {}


def _are_among(values: list[Any], options: list[Any]) -> bool:
    """As the browser compares them, to which 2.0 is not 2."""
    return set(map(json.dumps, values)) <= set(map(json.dumps, options))


def _types(schema: Mapping[str, Any]) -> set[str]:
    named = schema.get("type", [])
    return {named} if isinstance(named, str) else set(named)


def _number(text: str | None, label: str) -> float | None:
    if text is None:
        return None
    try:
        number = int(text) if text.removeprefix("-").isdecimal() else float(text)
    except ValueError:
        raise BadInput(f"{label} must be a number.") from None
    parse_json(json.dumps(number), label)  # For the API's limits.
    return number

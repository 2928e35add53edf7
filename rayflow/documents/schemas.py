"""JSON Schemas: of a document, for editors, and of each operator's arguments, for forms."""

import inspect
from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Any

from rayflow.documents import kinds
from rayflow.documents.kinds import Kind, Parameter
from rayflow.sdk.settings import OWN_ARGUMENTS

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_NAME: Schema = {"type": ["string", "integer"]}
_TYPED: Schema = {"type": "object", "required": ["__type__"]}
_OF_ATOMS: dict[str, list[Schema]] = {
    "str": [_TEXT],
    "int": [{"type": "integer"}],
    "float": [{"type": "number"}],
    "bool": [{"type": "boolean"}],
    "datetime": [_TEXT | {"x-kind": "datetime"}, _TYPED],
    "date": [_TEXT | {"x-kind": "date"}, _TYPED],
    "time": [_TEXT | {"x-kind": "time"}, _TYPED],
    "timedelta": [{"type": ["string", "number"], "x-kind": "duration"}, _TYPED],
    "Callable": [{"type": ["string", "object"], "x-kind": "function"}],
    "Assets": [{"type": ["array", "object"], "x-kind": "assets"}],
    "Schedule": [{"type": ["string", "array", "object"], "x-kind": "schedule"}],
    "Typed": [_TYPED],
    "None": [{"type": "null"}],
}


def document_schema() -> Schema:
    """Of one DAG in dag-factory's format. What an operator takes beyond the common arguments is left open."""
    links = {"dependencies": {"anyOf": [{"type": "array", "items": _NAME}, _NAME, {"type": "null"}]}}
    defaults = {"default_args": {"$ref": "#/$defs/defaults"}}
    own = {"task_id": _NAME, "operator": _TEXT, "decorator": _TEXT, "task_group_name": _NAME}
    mapping = {name: {"type": "object"} for name in ("expand", "partial")}
    # An operator may have an argument of such a name for ends of its own.
    common = {name: each for name, each in common_schema()["properties"].items() if name not in OWN_ARGUMENTS}
    task = {
        "type": "object",
        "properties": own | links | mapping | defaults | common,
        "oneOf": [{"required": ["operator"]}, {"required": ["decorator"]}],
    }
    group: Schema = _object(kinds.GROUP) | {"type": ["object", "null"], "additionalProperties": False}
    group["properties"] |= {"group_name": _NAME, "parent_group_name": _NAME} | links | defaults
    dag = _object(kinds.DAG, hidden=kinds.ONLY_UNLIMITED)
    dag["properties"] |= {"$schema": _TEXT, "dag_id": _TEXT} | defaults
    dag["properties"] |= {"tasks": _several("task", "task_id"), "task_groups": _several("group", "group_name")}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A Rayflow pipeline",
        **dag,
        "required": ["tasks"],
        "patternProperties": {r"^(x-|\.)|_secs?$": {}},
        "additionalProperties": False,
        "$defs": {"task": task, "group": group, "defaults": {"type": ["object", "null"], "properties": common}},
    }


def common_schema() -> Schema:
    return _object(kinds.OFFERED_TASK, hidden=kinds.ONLY_UNLIMITED)


def describe_operator(name: str, operator: Any) -> dict[str, Any]:
    own = kinds.parameters(operator)
    hidden = {"task_id", "dag", "task_group", "default_args", "context", *kinds.ONLY_UNLIMITED}
    hidden |= kinds.TASK.keys() - OWN_ARGUMENTS
    schema = _object(own, hidden)
    # A subclass may fill in what its base requires, and only to make one would tell.
    filled = {word for base in operator.__mro__ for word in _words_in(vars(base).get("__init__"))}
    schema["required"] = [key for key in schema["properties"] if own[key].is_required and key not in filled]
    schema["properties"] = {
        key: each for key, each in schema["properties"].items() if key not in filled or not own[key].is_required
    }
    fields = operator.template_fields if isinstance(operator.template_fields, Collection) else ()
    return {
        "name": name,
        "label": operator.__name__,
        "description": (inspect.cleandoc(operator.__doc__ or "")).partition("\n\n")[0],
        "template_fields": [each for each in fields if each in schema["properties"]],
        "arguments": schema,
    }


def _words_in(init: Any) -> set[str]:
    """The keywords that a constructor passes on without taking them itself."""
    code = getattr(init and inspect.unwrap(init), "__code__", None)
    if code is None:
        return set()
    constants = [part for each in code.co_consts for part in (each if isinstance(each, tuple) else [each])]
    return {each for each in constants if isinstance(each, str)} - set(code.co_varnames)


def _several(what: str, key: str) -> Schema:
    one = {"$ref": f"#/$defs/{what}"}
    return {"type": ["array", "object"], "items": one | {"required": [key]}, "additionalProperties": one}


def _object(known: Mapping[str, Parameter], hidden: Collection[str] = ()) -> Schema:
    properties = {name: _schema(each.kind) | _default(each) for name, each in known.items() if name not in hidden}
    return {"type": "object", "properties": properties}


def _default(parameter: Parameter) -> Schema:
    if isinstance(value := parameter.default, timedelta):
        return {"default": value.total_seconds()}
    return {"default": value} if isinstance(value, str | int | float) else {}


def _schema(kind: Kind) -> Schema:
    if "any" in kind.atoms:
        return {}
    options: list[Schema] = [{"enum": list(kind.choices)}] if kind.choices else []
    if kind.item:
        options.append({"type": "array", "items": _schema(kind.item)})
    if kind.value:
        options.append({"type": "object", "additionalProperties": _schema(kind.value)})
    options = [
        each for atom, own in _OF_ATOMS.items() if atom in kind.atoms and atom != "None" for each in own
    ] + options
    options += _OF_ATOMS["None"] * ("None" in kind.atoms)
    return {"anyOf": options} if len(options) > 1 else dict(*options or [_TYPED])

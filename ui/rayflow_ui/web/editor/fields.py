"""Forms from JSON Schemas: what each argument's field holds, and what a text in it means."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rayflow.documents import reading
from rayflow.documents.faults import InvalidDocument
from rayflow_ui.web.editor.outline import AIRFLOWS, Outline, Step, as_mapping

Schema = Mapping[str, Any]
Sections = dict[str, list["Field"]]  # By heading. The one with none is always open.

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_MARKERS = {"__type__", "__join__", "$t", "$template", "$x", "$xcom", "$f", "$file", "$const"}
_EXAMPLES = {
    "schedule": "0 6 * * *, @daily, 2h or [an asset]",
    "datetime": "2026-03-10 or 2026-03-10T06:00",
    "date": "2026-03-10",
    "time": "06:30",
    "duration": "90s, 1h30m or 2 days",
    "function": "package.module.function",
    "assets": "[s3://bucket/key]",
    "array": "one, two",
    "object": "name: value",
}
_OF_DAG = ("description", "schedule", "start_date", "timezone", "catchup", "tags")
_MORE_OF_DAG = """dag_display_name end_date params max_active_runs max_active_tasks dagrun_timeout fail_fast
    max_consecutive_failed_dag_runs is_paused_upon_creation doc_md on_success_callback on_failure_callback"""
_USUAL = ("retries", "retry_delay", "execution_timeout", "trigger_rule", "pool", "queue", "num_cpus", "num_gpus")


@dataclass
class Field:
    path: tuple[str, ...]  # From the task, the group or the document.
    schema: Schema
    value: Any = None
    is_required: bool = False
    is_template: bool = False

    @property
    def _options(self) -> list[Schema]:
        return list(self.schema.get("anyOf", [self.schema]))

    @cached_property
    def _types(self) -> set[str]:
        """Without mappings that have a `__type__`, which any field takes."""
        found: set[str] = set()
        for option in self._options:
            given = option.get("type") or [_TYPES[type(each)] for each in option.get("enum", ()) if each is not None]
            if "required" not in option:
                found.update([given] if isinstance(given, str) else given or _TYPES.values())
        return found - {"null"} | ({"integer"} if "number" in found else set())

    @property
    def choices(self) -> list[str]:
        """Empty unless they are all that it takes."""
        if self._types == {"boolean"}:
            found = ["true", "false"]
        elif all("enum" in each or each.get("type") == "null" for each in self._options):
            found = [self._written(each) for option in self._options for each in option.get("enum", ())]
        else:
            return []
        return [each for each in dict.fromkeys([*found, self.text]) if each]

    @cached_property
    def text(self) -> str:
        return self._written(self.value)

    @property
    def placeholder(self) -> str:
        kinds = [each.get("x-kind") for each in self._options] + [*self._types] * ("string" not in self._types)
        example = next((text for kind, text in _EXAMPLES.items() if kind in kinds), "")
        return self._written(self.schema.get("default")) or example

    @property
    def is_mistyped(self) -> bool:
        """It looks like a list or a mapping, which would do here, and is only text."""
        is_bracketed = isinstance(self.value, str) and self.value.startswith(("[", "{"))
        return is_bracketed and not self.value.startswith(("{{", "{%")) and {"array", "string"} <= self._types

    def read(self, text: str) -> Any:
        """As YAML where that gives what the argument takes. Any other text stays text, for the check to judge."""
        if not text.strip():
            return None
        value, types = _as_yaml(text), self._types
        if isinstance(value, dict) and not _MARKERS.isdisjoint(value):
            return value
        if types == {"string"}:
            return text
        if isinstance(value, reading.Word) and "boolean" in types:
            return reading.TRUTHS[value.lower()]
        if isinstance(value, str) and "string" in types:
            return str(value) if text.startswith(("'", '"')) else text
        if _TYPES.get(type(value)) in types:
            return value
        if "array" in types and "string" not in types and not text.startswith(("[", "{")):
            return _as_yaml(f"[{text}]") or text
        return text

    def _written(self, value: Any) -> str:
        if value is None:
            return ""
        if isinstance(value, reading.Word) or (isinstance(value, str) and self.read(value) == value):
            return str(value)
        if isinstance(value, dict | list) and value:
            return reading.to_yaml(value).removesuffix("\n")
        return json.dumps(value, ensure_ascii=False)


def of_dag(outline: Outline, schema: Schema, common: Schema) -> Sections:
    document, known = outline.document, schema["properties"]
    more = _MORE_OF_DAG.split()
    drawn = {"tasks", "task_groups", "default_args", "$schema", "dag_id", *_OF_DAG}
    found = {
        "": _fields(document, (), _OF_DAG, known),
        "More settings": _fields(document, (), [*more, *(name for name in document if name not in drawn)], known),
    }
    if outline.keys is not AIRFLOWS:
        names = ["owner", *_USUAL, *as_mapping(document.get("default_args"))]
        found["Defaults for all tasks"] = _fields(document, ("default_args",), names, common["properties"])
    return found


def of_group(step: Step, schema: Schema) -> Sections:
    names = ["group_display_name", "tooltip", "prefix_group_id", *step.config]
    known = schema["$defs"]["group"]["properties"]
    return {"": _fields(step.config, (), (name for name in names if name not in step.keys), known)}


def of_task(step: Step, arguments: Schema, templated: Iterable[str], common: Schema) -> Sections:
    """`arguments` is its operator's schema, if there is such an operator."""
    config, own, required = step.config, arguments.get("properties", {}), arguments.get("required", [])
    inside, shared = ("with",) * (step.keys is AIRFLOWS), common["properties"]
    given = as_mapping(config.get("with")) if inside else config
    first = _fields(config, inside, [*required, *templated], own)
    for field in first:
        field.is_required, field.is_template = field.path[-1] in required, field.path[-1] in templated and not inside
    shown = {field.path[-1] for field in first}
    # What no form has a field for comes first, since it may well be the fault.
    strange = [name for name in config if name not in {*step.keys, *inside, *shared, *(() if inside else own)}]
    first += _fields(config, (), strange, {})
    first += _fields(config, inside, (name for name in given if inside and name not in own), {})
    others = [name for name in (*_USUAL, *sorted(shared)) if inside or name not in own]
    return {
        "": first,
        "More arguments": _fields(config, inside, (name for name in own if name not in shown), own),
        "Retries and resources": _fields(config, (), (name for name in others if name in _USUAL), shared),
        "Other settings": [
            *_fields(config, (), (name for name in others if name not in _USUAL), shared),
            *_fields(config, (), [step.keys.operator], {step.keys.operator: {"type": "string"}}),
        ],
    }


def _fields(config: dict[str, Any], inside: tuple[str, ...], names: Iterable[str], known: Schema) -> list[Field]:
    given = as_mapping(config.get(inside[0])) if inside else config
    return [Field((*inside, name), known.get(name, {}), given.get(name)) for name in dict.fromkeys(names)]


def _as_yaml(text: str) -> Any:
    try:
        documents = reading.read(text).documents
    except InvalidDocument:
        return None
    return documents[0] if len(documents) == 1 else None

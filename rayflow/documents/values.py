"""Turns a document's plain data into what each argument takes."""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta, tzinfo
from functools import partial
from pathlib import Path as File
from types import ModuleType
from typing import Any

from rayflow.documents import reading, times
from rayflow.documents.allowance import Allowance
from rayflow.documents.conditions import condition_of
from rayflow.documents.faults import InvalidDocument, Path, describe, fault
from rayflow.documents.kinds import ANY, Kind, parameters
from rayflow.documents.plans import Marked, Output
from rayflow.documents.reading import TRUTHS, Word
from rayflow.loading import module_name
from rayflow.sdk import timezone
from rayflow.sdk.assets import Asset, AssetAll, AssetAny, BaseAsset
from rayflow.sdk.params import Param
from rayflow.sdk.templating import literal
from rayflow.sdk.xcom_arg import XComArg

_WANTED = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "list": "a list",
    "dict": "a mapping",
    "datetime": "a date such as 2026-03-10 or 2026-03-10T06:00",
    "date": "a date such as 2026-03-10",
    "time": "a time such as 12:30",
    "timedelta": "a length of time such as 90s, 1h30m or 2 days",
    "Callable": "the full name of a function",
    "Typed": "a mapping with a __type__",
    "Assets": "a list of assets",
    "Schedule": "a cron expression, a length of time, a list of assets or a timetable",
}
_PLAIN = {str: "str", int: "int", float: "float", bool: "bool"}
_COMBINATIONS = {"__and__": AssetAll, "__or__": AssetAny}
# A shard checks each run's conf against a param's schema, and with these that could take for ever.
_SLOW_KEYWORDS = re.compile(r"'(pattern|patternProperties|\$ref|\$dynamicRef|\$recursiveRef)':")


class Values:
    """For one DAG. `folder` is where its document lies."""

    def __init__(self, allowance: Allowance, folder: str, *, is_checked: bool) -> None:
        self.allowance = allowance
        self.zone: tzinfo = timezone.default_timezone()
        self.tasks: dict[str, Any] = {}  # Those that have been made, by their names in the document.
        self.secrets: set[str] = set()  # Which of `var` and `conn` its templates use.
        self.is_rendered = False  # Whether the argument at hand is a template field.
        self.is_prose = False  # Whether it is known that it is never rendered.
        self.is_literal = False  # Whether text in it is a template only if it is marked as one.
        self._folder, self._is_checked = folder, is_checked
        self._modules: dict[str, ModuleType] = {}

    def convert(self, value: Any, kind: Kind, path: Path) -> Any:
        try:
            return self._convert(value, kind, path)
        except InvalidDocument:
            raise
        except Exception as error:
            raise fault(path, describe(error)) from error

    def file(self, name: Any) -> str:
        self.require_no_limits("Reading a file")
        return os.path.join(self._folder, os.path.expandvars(name))

    def function_in(self, file: Any, name: Any) -> Any:
        if (path := self.file(file)) not in self._modules:
            module = ModuleType(module_name(os.path.relpath(path, self._folder)))
            module.__file__ = path
            sys.modules[module.__name__] = module
            exec(compile(File(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))
            self._modules[path] = module
        if not hasattr(self._modules[path], name):
            raise ValueError(f"{file} has no function {name!r}.")
        return getattr(self._modules[path], name)

    def require_no_limits(self, what: str) -> None:
        if self.allowance.is_limited:
            raise ValueError(f"{what} is only for files in the DAG folder whose team has no list of operators.")

    def _convert(self, value: Any, kind: Kind, path: Path) -> Any:
        atoms = kind.atoms
        if isinstance(value, Output | Marked):
            return self._marked(value)
        if isinstance(value, dict) and "__type__" in value:
            return self._typed(value, kind, path)
        if isinstance(value, dict) and "__join__" in value:
            value = "".join(map(str, value["__join__"]))
        if value is None and not atoms.isdisjoint({"None", "any"}):
            return None
        if "Schedule" in atoms:
            return self._schedule(value, path)
        if "Assets" in atoms and isinstance(value, list | dict):
            return self._assets(value, path)
        if isinstance(value, str):
            return self._from_text(value, kind)
        if isinstance(value, list) and not atoms.isdisjoint({"list", "any"}):
            item = ANY if "any" in atoms else kind.item or ANY
            return [self.convert(each, item, (*path, at)) for at, each in enumerate(value)]
        if isinstance(value, dict) and "Callable" in atoms and "callback" in value:
            options = {key: self.convert(each, ANY, (*path, key)) for key, each in value.items() if key != "callback"}
            function = self.allowance.named(str(value["callback"]))
            return function(**options) if hasattr(function, "notify") else partial(function, **options)
        if isinstance(value, dict) and not atoms.isdisjoint({"dict", "any"}):
            item = ANY if "any" in atoms else kind.value or ANY
            return {key: self.convert(each, item, (*path, key)) for key, each in value.items()}
        own, is_number = _PLAIN.get(type(value)), type(value) in (int, float)
        if own and (own in atoms or "any" in atoms or value in kind.choices or (is_number and "float" in atoms)):
            return value
        if is_number and "timedelta" in atoms:
            return timedelta(seconds=value)
        raise _mismatch(value, kind)

    def _from_text(self, text: str, kind: Kind) -> Any:
        atoms = kind.atoms
        if "bool" in atoms and text.lower() in TRUTHS and (isinstance(text, Word) or "str" not in atoms):
            return TRUTHS[text.lower()]
        if isinstance(text, Word) and "any" in atoms and "str" not in atoms:
            truth = str(TRUTHS[text.lower()]).lower()
            raise ValueError(f'Here {text} could be text or a truth value. Write "{text}" or {truth}.')
        text = str(text)
        if "timedelta" in atoms and (span := times.span_of(text)) is not None:
            return span
        if "str" in atoms or text in kind.choices or (self.is_rendered and "{{" in text):
            return self._text(text)
        if "Callable" in atoms:
            return self.allowance.named(text)
        if "time" in atoms and (time := times.time_of(text)) is not None:
            return time
        if not atoms.isdisjoint({"datetime", "date"}) and (moment := times.moment_of(text, self.zone)):
            return moment if "datetime" in atoms else moment.date()
        if "any" in atoms:
            return self._text(text)
        raise _mismatch(text, kind)

    def _text(self, text: str) -> Any:
        if self.is_rendered:
            return literal(text) if self.is_literal else self._template(text)
        # A notifier renders its arguments too, and an operator may keep one in a field of another name.
        if "{" in text and not self.is_prose and self.allowance.is_limited:
            from rayflow.documents.templates import NoTemplate

            with suppress(NoTemplate):
                self._template(text)
        return text

    def _template(self, text: str) -> str:
        if re.search(r"\{[{%]", text) and (not self._is_checked or "var" in text or "conn" in text):
            from rayflow.documents.templates import secrets_in

            for name in secrets_in(text, not self.allowance.is_limited):
                if not self.allowance.has(name):
                    raise ValueError(f"This template reads `{name}`, which an admin has not allowed here.")
                self.secrets.add(name)
        return text

    def _marked(self, marked: Output | Marked) -> Any:
        if isinstance(marked, Output):
            if marked.task not in self.tasks:
                raise InvalidDocument([])  # That task's own fault says why.
            return XComArg(self.tasks[marked.task], *filter(None, [marked.key]))
        value = reading.decode(File(self.file(marked.value)).read_bytes()) if marked.is_file else marked.value
        if marked.is_template:
            return self._template(str(value))
        return literal(_plain(value)) if self.is_rendered else _plain(value)

    def _typed(self, given: dict[str, Any], kind: Kind, path: Path) -> Any:
        name = str(given["__type__"])
        if name == "builtins.list" and "items" in given:
            return self.convert(given["items"], kind, (*path, "items"))
        try:
            made = self.allowance.value_type(name)
        except (ValueError, ImportError) as error:
            raise fault((*path, "__type__"), str(error)) from None
        known = parameters(made)
        options = {
            key: self.convert(each, known[key].kind if key in known else ANY, (*path, key))
            for key, each in given.items()
            if key not in ("__type__", "__args__")
        }
        if not isinstance(listed := given.get("__args__", []), list):
            raise fault((*path, "__args__"), "This must be a list.")
        kinds = [each.kind for each in known.values() if each.is_positional]
        arguments = [
            self.convert(each, kinds[at] if at < len(kinds) else ANY, (*path, "__args__", at))
            for at, each in enumerate(listed)
        ]
        found = made(*arguments, **options)
        if isinstance(found, Param) and (slow := _SLOW_KEYWORDS.search(repr(found.schema))):
            self.require_no_limits(f"A param with `{slow[1]}`")
        return found

    def _schedule(self, value: Any, path: Path) -> Any:
        if isinstance(value, str):
            text = value.strip()
            return None if text.lower() == "none" else times.span_of(text) or str(text)
        if isinstance(value, list):
            return self._assets(value, path)
        if not isinstance(value, dict):
            raise _mismatch(value, Kind(frozenset({"Schedule"})))
        if "datasets" not in value:
            return self._condition(value, path, None)
        if other := value.keys() - {"datasets", "file", "timetable"}:
            raise fault((*path, min(other)), "Beside `datasets`, a schedule may have `file` and `timetable`.")
        condition = self._condition(value["datasets"], (*path, "datasets"), self._uris(value.get("file")))
        if "timetable" not in value:
            return condition
        from rayflow.timetables.assets import AssetOrTimeSchedule

        timetable = self.convert(value["timetable"], Kind(frozenset({"Typed"})), (*path, "timetable"))
        return AssetOrTimeSchedule(timetable=timetable, assets=condition)

    def _assets(self, value: list[Any] | dict[str, Any], path: Path) -> list[Any]:
        uris = None
        if isinstance(value, dict):
            if not isinstance(value.get("datasets"), list):
                raise _mismatch(value, Kind(frozenset({"Assets"})))
            value, uris, path = value["datasets"], self._uris(value.get("file")), (*path, "datasets")
        return [
            _asset(each.strip(), uris) if isinstance(each, str) else self._condition(each, (*path, at), uris)
            for at, each in enumerate(value)
        ]

    def _condition(self, value: Any, path: Path, uris: Mapping[str, str] | None) -> Any:
        if isinstance(value, str):
            return condition_of(value, partial(_asset, uris=uris))
        if isinstance(value, list) and value:
            return AssetAll(*(self._condition(each, (*path, at), uris) for at, each in enumerate(value)))
        for key, combine in _COMBINATIONS.items():
            if isinstance(value, dict) and value.keys() == {key} and isinstance(value[key], list) and value[key]:
                return combine(*(self._condition(each, (*path, key, at), uris) for at, each in enumerate(value[key])))
        if not isinstance(found := self.convert(value, ANY, path), BaseAsset | str):
            raise fault(path, "This must be an asset's URI, a mapping with a __type__, or __and__ or __or__ of those.")
        return _asset(found, uris) if isinstance(found, str) else found

    def _uris(self, file: Any) -> dict[str, str] | None:
        """By name, from dag-factory's file of datasets."""
        if file is None:
            return None
        listed = reading.read(reading.decode(File(self.file(file)).read_bytes())).documents[0]["datasets"]
        return {each["name"]: each["uri"] for each in listed}


def _asset(name: str, uris: Mapping[str, str] | None) -> Asset:
    if uris is not None and name not in uris:
        raise ValueError(f"The file of datasets has no {name!r}.")
    return Asset(str(name) if uris is None else uris[name])


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list) else str(value) if type(value) is Word else value


def _mismatch(value: Any, kind: Kind) -> TypeError:
    wanted = [words for atom, words in _WANTED.items() if atom in kind.atoms]
    wanted += [f"one of {', '.join(map(str, kind.choices))}"] * bool(kind.choices)
    shown = {list: "a list", dict: "a mapping", type(None): "empty"}.get(type(value)) or f"{value!r:.80}"
    advice = " If it is text, put it in quotes." * ("str" in kind.atoms and type(value) in _PLAIN)
    return TypeError(f"This must be {' or '.join(wanted) or _WANTED['Typed']}, not {shown}.{advice}")

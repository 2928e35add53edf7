"""A JSON, YAML or .env file as a mapping. Errors give a line and never quote it, because it may hold a secret."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import yaml
from dotenv.parser import parse_stream

MAX_SIZE = 16 * 2**20  # Of a file, and of what its aliases expand to.
MAX_DEPTH = 50

_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"
_PREFIXES = ("AIRFLOW_CONN_", "AIRFLOW_VAR_")
_NODE_SIZE = 4
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?")
_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Bare(str):
    """A YAML scalar without quotes. As a password, `0123` or `no` must stay as it was typed."""


def typed(value: Any) -> Any:
    """With bare scalars as the numbers and booleans that they spell."""
    if isinstance(value, dict):
        return {str(key): typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, Bare):
        return json.loads(value) if _NUMBER.fullmatch(value) else _WORDS.get(value.lower(), str(value))
    return value


def parse_json(text: str) -> Any:
    try:
        return json.loads(text if text.strip() else "{}", object_pairs_hook=_unique)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno} is not valid JSON: {error.msg}") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def parse_env(text: str, prefix: str) -> dict[str, Any]:
    """One file may hold both variables and connections. Those with the other kind's prefix are passed over."""
    entries = []
    for entry in parse_stream(io.StringIO(text, newline=None)):
        name, value, written = entry.key, entry.value, entry.original.string
        if entry.error or (name is not None and value is None):
            line = entry.original.line + written.count("\n", 0, len(written) - len(written.lstrip()))
            raise ValueError(f"line {line} is not NAME=VALUE")
        if name is None or (name.startswith(_PREFIXES) and not name.startswith(prefix)):
            continue
        if (rest := written.partition("=")[2].strip()).startswith(("{", "[")):
            with suppress(ValueError, RecursionError):  # Airflow writes JSON bare, and a # inside it is no comment.
                value = max(value or "", rest[: json.JSONDecoder().raw_decode(rest)[1]], key=len)
        entries.append((name.removeprefix(prefix).lower() if name.startswith(prefix) else name, value))
    return _unique(entries)


def parse_yaml(text: str) -> Any:
    try:
        events = iter(yaml.parse(text, yaml.CSafeLoader))
        builder = _Builder(events)
        documents = [builder.build(next(events), 0) for event in events if isinstance(event, yaml.DocumentStartEvent)]
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"{f'line {mark.line + 1}' if mark else 'it'} is not valid YAML") from None
    documents = [document for document in documents if document is not None]
    if len(documents) > 1:
        raise ValueError("it holds more than one YAML document")
    return documents[0] if documents else {}


class _Builder:
    """Builds from events, where an alias can be weighed without being expanded."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0

    def build(self, event: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise ValueError(f"line {line} has an unknown alias; put quotes round a value that starts with *")
            value, size = self._anchors[event.anchor]
            self._grow(size)
            return value
        if event.tag and event.tag != "tag:yaml.org,2002:str":
            raise ValueError(f"line {line} has a tag; put quotes round a value that starts with !")
        before = self._size
        self._grow(_NODE_SIZE + len(getattr(event, "value", "")))
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event, line)
        else:
            items = []
            while not isinstance(child := next(self._events), yaml.CollectionEndEvent):
                items.append(self.build(child, depth + 1))
            value = items if isinstance(event, yaml.SequenceStartEvent) else _mapping(items, line)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before
        return value

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > MAX_SIZE:
            raise ValueError(f"with its aliases expanded it is over the limit of {MAX_SIZE:,} characters")


def _scalar(event: Any, line: int) -> str | None:
    if event.style or event.tag:
        return str(event.value)
    if event.anchor and not event.value:
        raise ValueError(f"line {line} has an anchor and no value; put quotes round a value that starts with &")
    return None if event.value in ("", "~", "null", "Null", "NULL") else Bare(event.value)


def _mapping(items: list[Any], line: int) -> dict[str, Any]:
    if not all(isinstance(key, str) for key in items[::2]):
        raise ValueError(f"the mapping on line {line} has a key that is not text")
    own = _unique(zip(items[::2], items[1::2], strict=True))
    bases = own.pop("<<", [])
    merged: dict[str, Any] = {}
    for base in reversed(bases if isinstance(bases, list) else [bases]):
        if not isinstance(base, dict):
            raise ValueError(f"the mapping on line {line} merges something that is not a mapping")
        merged |= base
    return merged | own


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"{str(key)[:60]!r} is given twice")
        found[str(key)] = value
    return found

"""From YAML or JSON to plain data, within limits. It makes no objects, whatever tags the text has.

Scalars are read much as in YAML 1.2: `12:30`, `2026-01-01` and `007` are text, and the argument that gets one decides
what it means.
"""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml

from rayflow.documents.faults import Fault, InvalidDocument, Path, fault

MAX_TEXT = 8 * 2**20
MAX_DEPTH = 40
MAX_WEIGHT = 16 * 2**20  # With aliases and defaults written out: the characters, and `_NODE` for each value.
_NODE = 32

_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {None, *(_TAG + name for name in ("int", "float", "bool", "null", "timestamp", "map", "seq", "merge"))}
_JOINING_TAGS = {f"!{name}": f"__{name}__" for name in ("and", "or", "join")}  # dag-factory's, before its 1.0.
_CONSTANTS = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9_]{0,30})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")

TRUTHS = {"yes": True, "on": True, "no": False, "off": False}


class Word(str):
    """An unquoted `yes`, `no`, `on` or `off`, which is text to some programs and a truth value to others."""


@dataclass
class Stream:
    documents: list[Any] = field(default_factory=list)
    has_words: bool = False  # JSON could not tell those from text.
    anchored: set[str] = field(default_factory=set)  # Top-level keys whose values have anchors.
    places: dict[Path, tuple[int, int]] = field(default_factory=dict)  # Each path begins with a document's position.

    def rooted(self) -> list[tuple[Path, Any]]:
        """Paths begin with the document's position only if there are several."""
        return [((at,) if len(self.documents) > 1 else (), each) for at, each in enumerate(self.documents)]


def decode(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise fault((), "The text is not UTF-8.", content.count(b"\n", 0, error.start) + 1) from None


def read(text: str) -> Stream:
    if len(text) > MAX_TEXT:
        raise fault((), f"The text has {len(text):,} characters, and may have {MAX_TEXT:,}.")
    text = text.removeprefix("\ufeff")
    stream = _read_json(text) if text.lstrip().startswith("{") else _Composer().read(text)
    for path, document in stream.rooted():
        weigh(document, path)
    check_weight(sum(weigh(each) for each in stream.documents) if len(stream.documents) > 1 else 0, ())
    return stream


def located(faults: list[Fault], text: str) -> InvalidDocument:
    place = places_in(text)
    return InvalidDocument(each if each.line else Fault(each.path, each.message, *place(each.path)) for each in faults)


def places_in(text: str) -> Callable[[Path], tuple[int, int] | tuple[None, None]]:
    """Gives a path's line and column, or those of the nearest thing around it that the text spells out."""
    stream = Stream()
    with suppress(InvalidDocument):
        # JSON may be indented with tabs, which YAML refuses.
        stream = _Composer(with_places=True).read(text.removeprefix("\ufeff").replace("\t", " "))

    def place(path: Path) -> tuple[int, int] | tuple[None, None]:
        whole = path if len(stream.documents) > 1 else (0, *path)
        starts = (whole[:end] for end in range(len(whole), 0, -1))
        return next((stream.places[start] for start in starts if start in stream.places), (None, None))

    return place


def to_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def weigh(value: Any, path: Path = ()) -> int:
    """It refuses what is too large, too deep or cannot be stored. A part that is there often is looked at once."""
    known: dict[int, tuple[int, int]] = {}

    def measure(part: Any, path: Path, depth: int) -> tuple[int, int]:
        if not isinstance(part, dict | list):
            return _scalar_weight(part, path), 0
        if id(part) not in known and depth < MAX_DEPTH:
            weight = height = 0
            for key, item in part.items() if isinstance(part, dict) else enumerate(part):
                weight += _scalar_weight(key, path) - _NODE
                its_weight, its_height = measure(item, (*path, key), depth + 1)
                weight, height = weight + its_weight, max(height, its_height)
                check_weight(weight, path)
            known[id(part)] = weight + _NODE, height + 1
        if id(part) not in known or depth + known[id(part)][1] > MAX_DEPTH:
            raise fault(path, _TOO_DEEP)
        return known[id(part)]

    return measure(value, path, 0)[0]


def check_weight(weight: int, path: Path) -> None:
    if weight > MAX_WEIGHT:
        raise fault(path, f"With its aliases and defaults written out, this is larger than {MAX_WEIGHT // 2**20} MiB.")


_TOO_DEEP = f"This is nested more than {MAX_DEPTH} levels deep."


def _scalar_weight(value: Any, path: Path) -> int:
    if isinstance(value, str):
        if _UNSTORABLE.search(value):
            raise fault(path, "This holds a NUL character, or text that is not valid Unicode.")
        return _NODE + len(value)
    if value is not None and not (abs(value) < 2**63 if isinstance(value, int) else math.isfinite(value)):
        raise fault(path, "This number is too large, or not finite. If it is text, put it in quotes.")
    return _NODE


def _read_json(text: str) -> Stream:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError
        return found

    try:
        return Stream([json.loads(text, object_pairs_hook=without_repeats)])
    except json.JSONDecodeError as error:
        with suppress(InvalidDocument):  # YAML may begin with a brace too.
            return _Composer().read(text)
        raise fault((), f"This is not JSON: {error.msg}.", error.lineno, error.colno) from None
    except (ValueError, RecursionError):  # YAML's reader can say where.
        return _Composer().read(text.replace("\t", " "))


class _Composer:
    """Works on libyaml's events, since PyYAML's own composer has no limits and overflows the stack."""

    def __init__(self, with_places: bool = False) -> None:
        self._stream, self._with_places = Stream(), with_places
        self._anchors: dict[str, Any] = {}
        self._weight = 0

    def read(self, text: str) -> Stream:
        try:
            self._events = yaml.parse(text, Loader=yaml.CSafeLoader)
            for event in self._events:
                if isinstance(event, yaml.DocumentStartEvent):
                    self._anchors, first = {}, next(self._events)
                    self._note((), first)
                    if (document := self._value(first, ())) is not None:
                        self._stream.documents.append(document)
        except yaml.MarkedYAMLError as error:
            raise _syntax_fault(error, text) from None
        except (yaml.YAMLError, UnicodeError) as error:
            raise fault((), f"This is not YAML: {str(error).splitlines()[0]}.") from None
        return self._stream

    def _value(self, event: Any, path: Path) -> Any:
        self._spend(1, path)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _fault_at(event, path, f"No finished anchor &{event.anchor} comes before this alias.")
            return self._anchors[event.anchor]
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event, path)
            self._stream.has_words |= isinstance(value, Word)
        elif event.tag not in _PLAIN_TAGS and event.tag not in _JOINING_TAGS:
            raise _refused_tag(event, path)
        elif len(path) >= MAX_DEPTH:
            raise _fault_at(event, path, _TOO_DEEP)
        else:
            value = self._list(path) if isinstance(event, yaml.SequenceStartEvent) else self._map(path)
            if event.tag in _JOINING_TAGS:
                value = {_JOINING_TAGS[event.tag]: value}
        if event.anchor:
            self._anchors[event.anchor] = value
            if len(path) == 1:
                self._stream.anchored.add(str(path[0]))
        return value

    def _list(self, path: Path) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            self._note(place := (*path, len(items)), event)
            items.append(self._value(event, place))
        return items

    def _map(self, path: Path) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise _fault_at(event, path, "A key must be text. A value that begins with {{ needs quotes.")
            place = (*path, key := event.value)
            if key in own:
                raise _fault_at(event, place, f"The key {key!r} is there twice.")
            self._note(place, event)
            value = self._value(next(self._events), place)
            if key != "<<" or event.style:
                own[key] = value
                continue
            for base in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise _fault_at(event, place, "Only mappings can be merged with <<.")
                self._spend(len(base) + 1, path)
                merged |= base
        return merged | own if merged else own

    def _spend(self, nodes: int, path: Path) -> None:
        self._weight += nodes * _NODE
        check_weight(self._weight, path)

    def _note(self, path: Path, event: Any) -> None:
        if self._with_places:
            mark = event.start_mark
            self._stream.places[len(self._stream.documents), *path] = mark.line + 1, mark.column + 1


def _scalar(event: Any, path: Path) -> Any:
    text, tag = event.value, event.tag
    if tag in ("!", _TAG + "str") or (tag is None and event.style):
        return text
    if tag not in _PLAIN_TAGS:
        if tag.startswith(_TAG + "python/name:"):  # Only a name. Whether it is imported is the allowance's to say.
            return tag.partition("python/name:")[2]
        raise _refused_tag(event, path)
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if len(text) <= 3 and text.lower() in TRUTHS:
        return Word(text)
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    return float(text) if _FLOAT.fullmatch(text) else text


def _fault_at(event: Any, path: Path, message: str) -> InvalidDocument:
    return fault(path, message, event.start_mark.line + 1, event.start_mark.column + 1)


def _refused_tag(event: Any, path: Path) -> InvalidDocument:
    return _fault_at(event, path, f"The tag {event.tag.replace(_TAG, '!!')} is not supported.")


def _syntax_fault(error: Any, text: str) -> InvalidDocument:
    mark = error.problem_mark
    if "nesting depth" in error.problem:  # libyaml reads ahead, and may meet its own limit first.
        return fault((), _TOO_DEEP, mark.line + 1, mark.column + 1)
    line = "".join(text.splitlines()[mark.line : mark.line + 1])
    if "\t" in line[: len(line) - len(line.lstrip())]:
        cause = "This line is indented with a tab. YAML takes only spaces."
    else:
        context = f" ({error.context} on line {error.context_mark.line + 1})" if error.context_mark else ""
        advice = " A value that begins with *, @ or {{, or holds a colon and a space, needs quotes."
        cause = f"This is not YAML: {error.problem}{context}." + advice * bool(re.search(r": +([*@{]|.*: )", line))
    return fault((), cause, mark.line + 1, mark.column + 1)


class _Dumper(yaml.CSafeDumper):
    """It quotes all that either PyYAML or `read` would not take for text."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_implicit_resolver(_TAG + "float", re.compile(f"(?:{_FLOAT.pattern})$"), list("-+.0123456789"))
_Dumper.add_representer(Word, lambda dumper, word: dumper.represent_scalar(_TAG + "bool", str(word)))
_Dumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar(_TAG + "str", text, "|" if "\n" in text else None)
)

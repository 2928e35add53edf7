"""What people read about an attempt: its traceback and its rendered fields. Both are bounded, with secrets masked."""

import os
import sys
import traceback
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec

import rayflow
from rayflow.runtime.values import preview
from rayflow.sdk.masking import MASK, is_sensitive, redact

FIELD_LIMIT = 4096
ERROR_LIMIT = 32 * 1024

_OURS = (os.path.dirname(rayflow.__file__) + os.sep, "<frozen importlib")
_CUT = "... (cut short)"


def describe_error(error: BaseException, folder: str | None, origin: str) -> str:
    """The traceback without our own frames, with paths as the user knows them."""
    summary = traceback.TracebackException.from_exception(error)
    pending = [summary]
    while pending:
        link = pending.pop()
        theirs = [frame for frame in link.stack if not frame.filename.startswith(_OURS)]
        # With no frame of the user's, one of Python's own errors would not say where it came from.
        link.stack[:] = theirs or link.stack[-1:] * (link is summary and type(error).__module__ == "builtins")
        pending += filter(None, [link.__cause__, link.__context__, *(link.exceptions or ())])
    return for_people("".join(summary.format()), folder, origin)


def for_people(text: str, folder: str | None, origin: str) -> str:
    if folder is not None:
        text = text.replace(folder + os.sep, os.path.join(origin, ""))
    text = _encodable(redact(text))
    if len(text) > ERROR_LIMIT:
        text = f"{text[: ERROR_LIMIT // 2]}{_CUT}\n{text[-ERROR_LIMIT // 2 :]}"
    return text


def log(text: str) -> None:
    """Write to the attempt's log, whatever the task has done to `logging`."""
    if not sys.stderr.closed:
        flush_output()
        print(text.rstrip("\n"), file=sys.stderr, flush=True)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        if not stream.closed:
            stream.flush()


def rendered_fields(task: Any) -> bytes | None:
    fields = {name: _Budget().show(getattr(task, name, None), name) for name in task.template_fields}
    is_blank = all(value is None or value == [] or value == {} for value in fields.values())
    return None if is_blank else msgspec.json.encode(fields)


def masked_again(rendered: bytes) -> bytes:
    """For when the task has come by more secrets since."""
    return msgspec.json.encode(redact(msgspec.json.decode(rendered)))


class _Budget:
    """Turns one field into JSON, at a cost that does not grow with its size."""

    def __init__(self) -> None:
        self._left = FIELD_LIMIT

    def show(self, value: Any, name: str, depth: int = 0) -> Any:
        self._left -= 8
        kind = type(value)
        if kind is int and is_sensitive(name):
            return MASK
        if value is None or kind is bool or kind is float or (kind is int and abs(value) < 2**63):
            return value
        if depth < 20 and issubclass(kind, list | tuple | set | frozenset):
            shown: list[Any] = []
            for item in value:
                if self._left <= 0:
                    return [*shown, _CUT]
                shown.append(self.show(item, name, depth + 1))
            return shown
        if depth < 20 and issubclass(kind, Mapping):
            fields: dict[str, Any] = {}
            for key, item in value.items():
                if self._left <= 0:
                    return {**fields, _CUT: None}
                fields[self._text(str(key), None)] = self.show(item, f"{name}/{key}", depth + 1)
            return fields
        if issubclass(kind, str | date | time | timedelta | Decimal | UUID | PurePath | Enum):
            return self._text(str(value), name)
        return self._text(preview(value), None)

    def _text(self, text: str, name: str | None) -> str:
        text = redact(text, name)  # Before cutting, which could leave half a secret.
        room = max(self._left, 0)
        self._left -= len(text)
        return _encodable(text if len(text) <= room else text[:room] + _CUT)


def _encodable(text: str) -> str:
    """File names that are not UTF-8 reach Python as text that no message or database takes. Nor does one take NUL."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")

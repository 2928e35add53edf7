"""Attributes that users' own code assigns on installed modules and their classes, or on the DAG.

Libraries assign their own attributes too, and must keep them. So only names that the user's bytecode assigns are
watched, on the modules and classes that it could get hold of.
"""

import builtins
import sys
from collections.abc import Iterable
from functools import partial
from types import ModuleType
from typing import Any

from rayflow.runtime.process import Change
from rayflow.runtime.usercode import UserCode, Vocabulary, vocabulary
from rayflow.sdk.dag import DAG

_ABSENT = object()


class Patches:
    """Watches from its creation until `finish`."""

    def __init__(self, code: UserCode) -> None:
        self._code = code
        self._before: dict[tuple[int, str], tuple[Any, object]] = {}
        # A library that is first imported by the code that then patches it can only be seen in between.
        self._import = builtins.__import__
        builtins.__import__ = self._watch_import

    def watch(self, owners: Iterable[Any], words: Vocabulary) -> None:
        """Watch these modules and classes, and those that `words` lead to from them."""
        pending, seen = list(owners), set()
        while pending:
            owner = pending.pop()
            if id(owner) in seen or not issubclass(type(owner), ModuleType | type | DAG):
                continue
            seen.add(id(owner))
            fields = vars(owner)
            if self._code.holds(fields.get("__file__")):
                continue
            for name in words.assigned:
                self._before.setdefault((id(owner), name), (owner, fields.get(name, _ABSENT)))
            pending += [fields[name] for name in words.used if name in fields]

    def finish(self) -> list[Change]:
        builtins.__import__ = self._import
        changes = []
        for (_, name), (owner, before) in self._before.items():
            after = vars(owner).get(name, _ABSENT)
            imported = before is _ABSENT and issubclass(type(after), ModuleType)
            if after is not before and not imported:
                changes.append(Change(partial(_assign, owner, name), before, after))
        return changes

    def _watch_import(self, *args: Any, **kwargs: Any) -> Any:
        module = self._import(*args, **kwargs)
        caller = sys._getframe(1)
        if self._code.holds(caller.f_globals.get("__file__")) and (words := vocabulary(caller.f_code)).assigned:
            self.watch([module], words)
        return module


def _assign(owner: Any, name: str, _: object, value: object) -> None:
    if value is not _ABSENT:
        setattr(owner, name, value)
    elif name in vars(owner):
        delattr(owner, name)

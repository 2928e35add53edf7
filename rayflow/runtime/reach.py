"""The objects of a DAG file that a task could change, and whether it did.

Executing the file again for each attempt would cost as much as the DAG is large. Instead we follow what the task's code
can get hold of (globals that it names, closures, defaults, classes, attributes, contents), remember what each of those
objects refers to, and compare identities afterwards. An object whose state cannot be read counts as changed.
"""

from __future__ import annotations

import _thread
import collections
import copyreg
import datetime
import functools
import gc
import hashlib
import logging
import pickle
import re
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from decimal import Decimal
from enum import Enum
from itertools import chain
from operator import attrgetter, is_
from pathlib import PurePath
from typing import Any
from uuid import UUID

from rayflow.runtime.usercode import UserCode, Vocabulary, vocabulary
from rayflow.sdk.copying import private_copy
from rayflow.sdk.dag import DAG
from rayflow.sdk.operator import STRUCTURE
from rayflow.sdk.task_group import TaskGroup
from rayflow.sdk.templating import LiteralValue

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, datetime.timedelta, datetime.datetime})
_CONSTANT = (
    *(datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo, Decimal, UUID, PurePath, re.Pattern),
    *(types.CodeType, types.EllipsisType, types.GenericAlias, types.UnionType, weakref.ref),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType, types.WrapperDescriptorType),
    logging.Logger,  # Put back with the process's settings.
    *(DAG, TaskGroup),  # They lead to every task. `Loaded` says which of their parts to watch.
)
# Types written in C whose whole state is the objects that they refer to.
_TRANSPARENT = {
    *(object, tuple, frozenset, str, int, float, bytes, property, staticmethod, classmethod),
    *(types.CellType, types.MethodType, types.BuiltinMethodType, types.SimpleNamespace, types.MappingProxyType),
    *(functools.partial, type(functools.cache(len))),
}
_MAPPINGS = {dict, collections.OrderedDict, collections.defaultdict}
_COLLECTIONS = {list, set, collections.deque}
_FUNCTION_PARTS = attrgetter("__code__", "__defaults__", "__kwdefaults__", "__dict__")
_NAMES_ANY_GLOBAL = frozenset({"globals", "eval", "exec", "__globals__", "f_globals"})
_NAMES_ANY_MODULE = frozenset({"modules", "import_module", "__import__"})
# Type flags. A class written in Python has only the first of them.
_HEAP_TYPE, _IMMUTABLE_TYPE, _NO_CONSTRUCTOR = 1 << 9, 1 << 8, 1 << 7


class Reach:
    """Everything that `roots` lead to, as it is now.

    With `shared`, each of the user's functions and classes is followed once for all the tasks that use it.
    """

    def __init__(self, roots: Iterable[Any], code: UserCode, shared: dict[int, Reach] | None = None) -> None:
        self.used: set[str] = set()
        self.assigned: set[str] = set()
        self.installed: list[Any] = []  # Libraries' modules and classes, which are not followed.
        self._code, self._shared = code, shared
        self._parts: list[Reach] = []
        self._views: list[Any] = []  # Live views of contents.
        self._holders: list[Any] = []  # Objects whose references the garbage collector can list.
        self._functions: list[Any] = []
        self._namespaces: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._opaque: list[Any] = []
        self._walk(roots)
        self._before = self._references()
        self._sizes = list(map(len, self._views))
        self._fingerprints = list(map(_fingerprint, self._opaque))

    @property
    def words(self) -> Vocabulary:
        return Vocabulary(frozenset(self.used), frozenset(self.assigned))

    def changed(self) -> bool:
        now = self._references()
        if len(now) != len(self._before) or not all(map(is_, now, self._before)):
            return True
        if self._sizes != list(map(len, self._views)) or None in self._fingerprints:
            return True
        return self._fingerprints != list(map(_fingerprint, self._opaque)) or any(map(Reach.changed, self._parts))

    def _references(self) -> list[Any]:
        named = map(dict.get, self._namespaces, self._names)
        contents = chain.from_iterable([*self._views, *map(_FUNCTION_PARTS, self._functions)])
        return [*named, *contents, *gc.get_referents(*self._holders)]

    def _walk(self, roots: Iterable[Any]) -> None:
        seen: dict[int, object] = {}
        pending = list(roots)
        while pending:
            value = pending.pop()
            kind = type(value)
            if kind not in _ATOMS and id(value) not in seen:
                seen[id(value)] = value
                follow = _COMMON.get(kind) or self._code.followers.get(kind)
                if follow is None:
                    follow = self._code.followers[kind] = _follower(kind, self._code)
                children = follow(self, value)
                if children:
                    pending += [child for child in children if type(child) not in _ATOMS]

    # Each of these records one object and returns what it leads to.

    def _constant(self, value: Any) -> None:
        return None

    def _frozen(self, value: Any) -> Any:
        return value

    def _collection(self, value: Any) -> Any:
        self._views.append(value)
        return value

    def _mapping(self, value: Any) -> Any:
        self._views += (value.keys(), value.values())
        return value and [*value, *value.values()]

    def _unreadable(self, value: Any) -> None:
        self._opaque.append(value)

    def _instance(self, value: Any) -> Any:
        kind = type(value)
        if kind.__dictoffset__:
            # An object gets its dict when that is first asked for, which later would look like a change.
            fields = object.__getattribute__(value, "__dict__")
            if _is_installed(value, fields.get("__module__") or kind.__module__, self._code):
                return None
        self._holders.append(value)
        if issubclass(kind, dict):
            self._views.append(dict.keys(value))
        return gc.get_referents(value)

    def _own_instance(self, value: Any) -> Any:
        """One of our objects, such as an XComArg. The tasks that it names run as copies of their own."""
        if type(value).__dictoffset__:
            self._views.append(vars(value).values())
        return [child for child in attributes_of(value) if not is_task(child)]

    def _task(self, value: Any) -> Any:
        self._views.append(vars(value).values())
        return attributes_of(value)

    def _module(self, module: Any) -> Any:
        if self._code.modules.get(object.__getattribute__(module, "__dict__").get("__name__")) is not module:
            return self.installed.append(module)
        self._views += (vars(module).keys(), vars(module).values())
        return _public(vars(module))

    def _class(self, cls: Any) -> Any:
        if not self._code.defines(cls):
            return self.installed.append(cls)
        if self._shared is not None:
            return self._share(cls, self._shared)
        self._code.note_class(cls)
        copyreg._slotnames(cls)  # type: ignore[attr-defined]  # The first copy or pickle would add this to the class.
        self._views += (vars(cls).keys(), vars(cls).values())
        return [type(cls), *cls.__bases__, *_public(vars(cls))]

    def _function(self, function: Any) -> Any:
        namespace = function.__globals__
        if namespace.get("__name__") not in self._code.modules:
            # A library's decorator may have wrapped one of the user's functions.
            if function.__closure__ is None or _is_installed(function, function.__module__, self._code):
                return None
            return [*function.__closure__, vars(function)]
        if self._shared is not None:
            return self._share(function, self._shared)
        words = vocabulary(function.__code__)
        self.used |= words.used
        self.assigned |= words.assigned
        self._namespaces += [namespace] * len(words.used)
        self._names += words.used
        found = [*map(namespace.get, words.used), *(function.__closure__ or ())]
        found += (function.__defaults__, function.__kwdefaults__, vars(function))
        self._functions.append(function)
        if not _NAMES_ANY_GLOBAL.isdisjoint(words.used):
            found.append(self._code.modules[namespace["__name__"]])
        any_module = not _NAMES_ANY_MODULE.isdisjoint(words.used)
        found += [module for name, module in self._code.modules.items() if any_module or _may_import(words, name)]
        return found

    def _share(self, definition: Any, shared: dict[int, Reach]) -> None:
        part = shared.get(id(definition))
        if part is None:
            part = shared[id(definition)] = Reach([definition], self._code)
        self.include(part)

    def include(self, part: Reach) -> None:
        self._parts.append(part)
        self.used |= part.used
        self.assigned |= part.assigned
        self.installed += part.installed


Follower = Callable[[Reach, Any], Any]

_COMMON: dict[type, Follower] = {
    **dict.fromkeys((tuple, frozenset), Reach._frozen),
    **dict.fromkeys(_COLLECTIONS, Reach._collection),
    **dict.fromkeys(_MAPPINGS, Reach._mapping),
    **dict.fromkeys((DAG, TaskGroup), Reach._constant),
    types.FunctionType: Reach._function,
}


def is_task(value: object) -> bool:
    return hasattr(type(value), "for_attempt")


def attributes_of(value: Any) -> list[Any]:
    return list(vars(value).values()) if type(value).__dictoffset__ else gc.get_referents(value)


def shared_with_copies(task: Any) -> list[Any]:
    """What an attempt's copy of a task has in common with the task: its code, and objects that cannot be copied.

    Plain data is left out, so a task that expands over a long literal list has no more to check than any other.
    """
    shared: list[Any] = [task.operator_class]
    pending = [value for name, value in vars(task).items() if type(value) not in _ATOMS and name not in STRUCTURE]
    pending += [group.expand_input for group in task.mapped_groups]
    seen: set[int] = set()
    copyable: set[type] = set()
    while pending:
        value = pending.pop()
        kind = type(value)
        if kind in _ATOMS or id(value) in seen:
            continue
        seen.add(id(value))
        if kind is dict:
            pending += value.values()
        elif kind in (list, tuple, set):
            pending += value
        elif kind is types.FunctionType or kind is LiteralValue:
            shared.append(value)
        elif is_task(value) or issubclass(kind, _CONSTANT):
            continue
        elif kind.__module__.startswith("rayflow."):
            pending += attributes_of(value)
        elif kind in copyable or (not hasattr(kind, "template_fields") and private_copy(value, {}) is not value):
            copyable.add(kind)
            pending += [kind, *attributes_of(value)]
        else:
            shared.append(value)
    return shared


def _follower(kind: type, code: UserCode) -> Follower:
    package = kind.__module__.partition(".")[0]
    if issubclass(kind, type):
        return Reach._class
    if issubclass(kind, types.ModuleType):
        return Reach._module
    if issubclass(kind, _CONSTANT) or package in ("typing", "_abc", "pydantic_core", "__future__"):
        return Reach._constant
    if issubclass(kind, Enum) and not code.defines(kind):
        return Reach._constant
    if hasattr(kind, "for_attempt"):
        return lambda reach, task: [kind, *reach._task(task)]
    if package == "rayflow":
        return Reach._own_instance
    native = next(base for base in kind.__mro__ if _is_native(base))
    if native in _TRANSPARENT or native in _MAPPINGS or native in _COLLECTIONS or issubclass(native, BaseException):
        return Reach._instance
    return Reach._unreadable


def _is_native(cls: type) -> bool:
    flags = cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE | _NO_CONSTRUCTOR)
    return flags != _HEAP_TYPE or isinstance(vars(cls).get("__new__"), types.BuiltinMethodType)


def _is_installed(value: object, module: str, code: UserCode) -> bool:
    """Whether a library holds this as a global, such as `os.environ`. Executing the file again would not renew it."""
    home = None if module in code.modules else sys.modules.get(module)
    return home is not None and any(value is other for other in list(vars(home).values()))


def _public(namespace: Any) -> list[Any]:
    """Double underscores mark what Python and libraries keep about a class or module, apart from methods."""
    return [value for name, value in namespace.items() if not name.startswith("__") or callable(value)]


def _may_import(words: Vocabulary, module: str) -> bool:
    return module in words.used or module.rpartition(".")[2] in words.used


def _fingerprint(value: object) -> object:
    if isinstance(value, _thread.LockType | _thread.RLock):
        return repr(value)
    digest = hashlib.sha1(usedforsecurity=False)
    try:
        sink = types.SimpleNamespace(write=lambda chunk: digest.update(pickle.PickleBuffer(chunk).raw()))
        pickle.Pickler(sink, protocol=5).dump(value)
    except Exception:
        return None
    return digest.digest()

"""A digest of values and of the code that they lead to, which is the same in every process.

The user's functions, classes and modules count by their content: bytecode without its line numbers, and the globals,
closures and imports that it uses. Those of libraries count by name. Equal digests must mean equal behaviour, so what
cannot be read to the end raises `Unsure`. Equal things may now and then get different digests.
"""

from __future__ import annotations

import _thread
import copyreg
import hashlib
import marshal
import os
import pickle
import sys
from collections.abc import Iterable, Mapping
from enum import Enum
from importlib.machinery import ModuleSpec
from importlib.util import resolve_name
from operator import attrgetter
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from lazy_object_proxy import Proxy

from rayflow.runtime import origins
from rayflow.sdk.dag import DAG
from rayflow.sdk.decorators import Task
from rayflow.sdk.node import TaskNode
from rayflow.sdk.task_group import TaskGroup

_ATOMS = frozenset({type(None), type(...), bool, int, float, complex, str, bytes})
_MARSHAL = 2  # Later versions write a string differently once it is interned or shared.
_CODE = attrgetter(
    *("co_code", "co_exceptiontable", "co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars"),
    *("co_name", "co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_flags"),
)
_ANY_CODE = frozenset({"globals", "eval", "exec", "__import__", "import_module"})
_ANY_CODE_ATTRIBUTES = frozenset({"import_module", "__globals__", "f_globals", "spec_from_file_location", "run_path"})
# What Python and pydantic derive from the rest of a class, or note about its place in the file.
_DERIVED = frozenset(
    """__dict__ __weakref__ __firstlineno__ __slotnames__ __signature__ _abc_impl __pydantic_core_schema__
    __pydantic_validator__ __pydantic_serializer__ __pydantic_parent_namespace__
    __pydantic_setattr_handlers__""".split()  # noqa: SIM905
)
_OF_ANY_MODULE = frozenset({"__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__"})


class Unsure(Exception):
    """Its text goes on from "because"."""


def fingerprint(value: object, modules: set[str] | None = None) -> str:
    """The names of the user's modules that the code imports as it runs are added to `modules`."""
    walk = _Walk({}, set() if modules is None else modules)
    try:
        walk.add(value)
    except RecursionError:
        raise Unsure("something in it is nested too deeply") from None
    return walk.digest.hexdigest()


class _Walk:
    def __init__(self, seen: dict[object, tuple[int, object]], modules: set[str]) -> None:
        self.digest = hashlib.sha256()
        self._seen = seen  # It holds on to each object, so that no other can get its id.
        self._modules = modules

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind in _ATOMS:
            self.digest.update(marshal.dumps(value, _MARSHAL))
        elif kind is tuple:  # Whether equal tuples are one object is up to the compiler.
            self._each("tuple", value)
        elif kind is CodeType:
            self._each("code", _CODE(value))
        elif kind is pickle.PickleBuffer or kind is memoryview:
            view = memoryview(value)
            self._each("buffer", (view.format, view.shape, view.strides))
            self.digest.update(pickle.PickleBuffer(view).raw() if view.contiguous else view.tobytes())
        elif kind is frozenset or self._is_new(id(value), value):
            self._each(*self._parts(value, kind))

    def _each(self, label: str, parts: tuple[Any, ...] | list[Any]) -> None:
        self.digest.update(f"\0{label} {len(parts)}\0".encode())
        if _ATOMS.issuperset(map(type, parts)):
            self.digest.update(marshal.dumps(parts, _MARSHAL))
        else:
            for part in parts:
                self.add(part)

    def _is_new(self, key: object, value: object) -> bool:
        if key in self._seen:
            self._each("again", (self._seen[key][0],))
            return False
        self._seen[key] = len(self._seen), value
        return True

    def _parts(self, value: Any, kind: type) -> tuple[str, Any]:
        if kind is list:
            return "list", value
        if kind is dict or kind is MappingProxyType:
            return "dict", (tuple(value), tuple(value.values()))
        if kind is set or kind is frozenset:
            return kind.__name__, sorted(map(self._alone, value))
        if kind is Proxy:
            return "proxy", (value.__wrapped__,)
        if kind is FunctionType:
            return "function", self._function(value)
        if kind is MethodType:
            return "method", (value.__func__, value.__self__)
        if kind is CellType:
            return "cell", () if value == CellType() else (value.cell_contents,)
        if isinstance(value, type):
            return "class", _class(value)
        if isinstance(value, ModuleType):
            return "module", _module(value)
        return "object", _object(value, kind)

    def _alone(self, value: object) -> bytes:
        """For a member of a set, whose turn must make no difference."""
        if type(value) in _ATOMS:
            return marshal.dumps(value, _MARSHAL)  # type: ignore[arg-type]
        walk = _Walk(self._seen.copy(), self._modules)
        walk.add(value)
        return walk.digest.digest()

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        code, namespace = function.__code__, function.__globals__
        if _is_held_by_library(function):
            return function.__module__, function.__qualname__
        given = function.__defaults__, function.__kwdefaults__, function.__closure__, vars(function)
        if origins.is_installed(code.co_filename):  # A library's decorator made it, perhaps around the user's function.
            return namespace.get("__name__"), code.co_qualname, *given
        refers = _checked(code)
        named = tuple(_follow(namespace, path) for path in refers.globals)
        return code, *given, function.__annotations__, named, self._imported(refers, namespace.get("__package__"))

    def _imported(self, refers: origins.References, package: str | None) -> tuple[Any, ...]:
        found: list[object] = []
        for dots, module, names in refers.imports:
            if dots and not package:
                raise Unsure("it has a relative import outside a package")
            base = resolve_name("." * dots + module, package)
            for name in [f"{base}.{each}" for each in names] or [base]:
                found += map(self._import, origins.specs_of(name))
        return tuple(found)

    def _import(self, spec: ModuleSpec) -> object:
        """A module that is not imported yet counts by its source. Importing it could take seconds."""
        self._modules.add(spec.name)
        if spec.name in sys.modules:
            return sys.modules[spec.name]
        if spec.origin is None or not self._is_new(spec.name, None):
            return spec.name
        try:
            source = Path(spec.origin).read_bytes()
            if not spec.origin.endswith(".py"):
                return source
            code = compile(source, spec.origin, "exec", dont_inherit=True)
        except (OSError, SyntaxError, ValueError) as error:
            raise Unsure(f"the module {spec.name} cannot be read ({error})") from None
        refers = _checked(code)
        # With its own path it may read the files beside it. The path changes when any of those does.
        place = spec.origin if any(path[0] == "__file__" for path in refers.globals) else None
        return code, place, self._imported(refers, spec.parent)


def _checked(code: CodeType) -> origins.References:
    refers = origins.references(code)
    used = _ANY_CODE.intersection(path[0] for path in refers.globals) | _ANY_CODE_ATTRIBUTES & refers.attributes
    if used or any(path[:2] == ("sys", "modules") for path in refers.globals):
        raise Unsure(f"{code.co_name} uses {min(used, default='sys.modules')}, which could lead to any code")
    return refers


def _follow(namespace: Mapping[str, Any], path: Iterable[str]) -> tuple[Any, ...]:
    """What `helpers.scale` names, so that the rest of `helpers` does not count. Nothing, for a built-in."""
    found: tuple[Any, ...] = ()
    for name in path:
        if name not in namespace:
            break
        found = (value := namespace[name],)
        if type(value) is not ModuleType or origins.is_library(value.__name__):
            break
        namespace = vars(value)
    return found


def _is_held_by_library(definition: Any) -> bool:
    if not origins.is_library(module := getattr(definition, "__module__", None)):
        return False
    found: Any = sys.modules[str(module)]
    for name in definition.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is definition


def _class(cls: type) -> tuple[Any, ...]:
    is_native = not cls.__flags__ & 1 << 9 or cls.__flags__ & 1 << 8  # Not on the heap, or immutable.
    if is_native and cls.__module__ in sys.modules and not origins.is_library(cls.__module__):
        raise Unsure(f"{cls.__qualname__} is compiled, and not part of an installed package")
    if is_native or _is_held_by_library(cls):
        return cls.__module__, cls.__qualname__
    own = {name: value for name, value in vars(cls).items() if name not in _DERIVED}
    return cls.__qualname__, type(cls), cls.__bases__, own


def _module(module: ModuleType) -> tuple[Any, ...]:
    fields = object.__getattribute__(module, "__dict__")
    if origins.is_library(name := fields.get("__name__")) or origins.is_installed(fields.get("__file__") or ""):
        return (name,)
    return name, {key: value for key, value in fields.items() if key not in _OF_ANY_MODULE}


def _object(value: Any, kind: type) -> tuple[Any, ...]:
    if isinstance(value, DAG | TaskGroup | TaskNode):
        raise Unsure(f"it uses {value!r}, which leads to the whole DAG")
    if value is os.environ or isinstance(value, _thread.LockType | _thread.RLock):
        return (kind,)
    if isinstance(value, Task):
        return kind, value.function
    if isinstance(value, staticmethod | classmethod):
        return kind, value.__func__
    if isinstance(value, property):
        return kind, value.fget, value.fset, value.fdel
    if isinstance(value, Enum):  # Its pickle may have only its name.
        return kind, value.name, value.value
    try:
        return _reduced(value, kind)
    except Unsure:
        raise
    except Exception:
        raise Unsure(f"what a {kind.__module__}.{kind.__qualname__} holds cannot be read") from None


def _reduced(value: Any, kind: type) -> tuple[Any, ...]:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):  # Its pickle holds an address.
        data = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        return kind, str(value.dtype), str(value.device), tuple(value.shape), value.requires_grad, data, vars(value)
    reduce = copyreg.dispatch_table.get(kind)
    parts = reduce(value) if reduce else value.__reduce_ex__(5)
    if not isinstance(parts, str):
        return kind, *parts[:3], *(list(items or ()) for items in parts[3:5]), *parts[5:]
    if hasattr(value, "__wrapped__"):  # Such as a function under `functools.cache`.
        return kind, value.__wrapped__
    if origins.is_library(module := getattr(value, "__module__", None) or kind.__module__):
        return module, parts
    raise Unsure(f"only the name of {parts} can be read")

"""Pickles a DAG for `rayflow.runtime.submitted`. Equal code gives equal bytes, in any process."""

import functools
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any, NewType, TypeVar

import cloudpickle
from cloudpickle.cloudpickle import _dynamic_class_reduce

from rayflow.client.excerpts import Excerpts
from rayflow.client.helpers import Helpers, is_importable, nested
from rayflow.runtime import submitted
from rayflow.runtime.origins import is_installed, references
from rayflow.runtime.submitted import Loader
from rayflow.sdk.dag import DAG

_LOADER = object()
_CACHED = type(functools.cache(len))
_OF_THE_MODULE = frozenset({"__name__", "__file__", "__package__", "__builtins__", "__spec__", "__loader__"})
_ATTRIBUTES = ("__name__", "__qualname__", "__doc__", "__defaults__", "__kwdefaults__", "__annotations__", "__dict__")


class _Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


_HOME = _Call(Loader.name, _LOADER)


class DagPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: IO[bytes], buffer_callback: Callable[[pickle.PickleBuffer], bool] | None = None) -> None:
        super().__init__(stream, protocol=5, buffer_callback=buffer_callback)
        self.helpers = Helpers()
        self.excerpts = Excerpts()
        self.classes: dict[str, type | None] = {}  # Those that the script defines. None marks a shared name.
        self._stand_ins: dict[int, tuple[object, _Call]] = {}
        self._has_main = False

    def persistent_id(self, value: Any) -> Any:
        kind = type(value)
        if kind is set or kind is frozenset:
            if len(value) > 1 and all(isinstance(item, str) for item in value):  # Their order differs by process.
                return self._once(value, lambda: _Call(kind, sorted(value)))
        elif value is _LOADER:
            return submitted.LOADER
        return None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType:
            return NotImplemented if self._goes_by_name(value) else self._function(value)
        if issubclass(kind, type):
            return self._class(value)
        if issubclass(kind, ModuleType):
            if not is_importable(value.__name__):
                raise pickle.PicklingError(f"a worker cannot import the module {value.__name__}")
            self.helpers.add(value.__name__)
            return Loader.module, (_LOADER, value.__name__)
        if issubclass(kind, DAG):
            # A cell's name differs each time, and the rest is left by `dag.test()`.
            state = vars(value) | {"fileloc": "", "_environments": {}, "_is_extended": False}
            return object.__new__, (kind,), state
        if kind in (_CACHED, NewType, TypeVar) and not self._goes_by_name(value):
            return self._named_thing(value)
        # Some decorators give an object that pickles as the name of the function.
        if callable(value) and (module := getattr(value, "__dict__", {}).get("__module__")):
            if is_importable(module):
                self.helpers.add(module)
            elif isinstance(value.__reduce_ex__(5), str):
                raise pickle.PicklingError("it goes by its name, so define it in a module that the script imports")
        return NotImplemented

    def _goes_by_name(self, value: Any) -> bool:
        if not is_importable(value.__module__):
            return False
        found: Any = sys.modules[value.__module__]
        for name in getattr(value, "__qualname__", value.__name__).split("."):
            found = getattr(found, name, None)
        if found is value:
            self.helpers.add(value.__module__)
        return found is value

    def _function(self, function: Any) -> tuple[Any, ...]:
        namespace, code = function.__globals__, function.__code__
        variables, cells = variables_of(function)
        if module := _module_of(function):
            self.helpers.add(module)
            home = _Call(vars, _Call(Loader.module, _LOADER, module))
        else:
            home = self._once(namespace, lambda: self._namespace(namespace))
            self.helpers.add_imports(code, namespace.get("__package__"))
        closure = tuple(self._once(cell, lambda: _Call(submitted.make_cell)) for cell in function.__closure__ or ())
        attributes = {name: getattr(function, name) for name in _ATTRIBUTES} | {"__module__": _home_of(function)}
        state = variables, cells, attributes, list(_submodules(code, [*variables.values(), *cells.values()]))
        arguments = self._once(code, lambda: self._code(code)), home, closure
        return submitted.make_function, arguments, state, None, None, submitted.fill_function

    def _namespace(self, namespace: dict[str, Any]) -> _Call:
        is_main = namespace.get("__name__") == "__main__" and not self._has_main
        self._has_main |= is_main
        return _Call(Loader.namespace, _LOADER, is_main, namespace.get("__package__"))

    def _code(self, code: CodeType) -> _Call:
        file, bare = code.co_filename, submitted.relocated(code, "")
        if path := None if is_installed(file) else self.helpers.path_of(file) or self.excerpts.add(code):
            return _Call(Loader.code, _LOADER, bare, path)
        return _Call(submitted.relocated, bare, file)

    def _class(self, cls: Any) -> Any:
        if self._goes_by_name(cls):
            return NotImplemented
        if cls.__module__ == "builtins":
            return super().reducer_override(cls)
        home = _home_of(cls)
        if home is _HOME:
            self.classes[cls.__qualname__] = cls if self.classes.get(cls.__qualname__, cls) is cls else None
        # Without cloudpickle's random id, by which a worker would use one class for all runs.
        make, (*arguments, _, extra), (fields, slots), *rest = _dynamic_class_reduce(cls)
        arguments[-1] = home if issubclass(cls, Enum) else arguments[-1] | {"__module__": home}
        fields = {name: value for name, value in fields.items() if name not in ("__module__", "__slotnames__")}
        return Loader.define, (_LOADER, cls.__qualname__, make, (*arguments, None, extra)), (fields, slots), *rest

    def _named_thing(self, value: Any) -> tuple[Any, ...]:
        """These would pickle as their names, or with a random id."""
        if isinstance(value, NewType):
            return NewType, (value.__name__, value.__supertype__)
        if isinstance(value, TypeVar):
            make, (*arguments, _) = self.dispatch_table[TypeVar](value)
            return make, (*arguments, None)
        options = value.cache_parameters()
        return submitted.make_cached, (value.__wrapped__, options["maxsize"], options["typed"])

    def _once(self, value: object, make: Callable[[], _Call]) -> _Call:
        """One stand-in for one object, so that what was shared stays shared."""
        if id(value) not in self._stand_ins:
            self._stand_ins[id(value)] = value, make()
        return self._stand_ins[id(value)][1]


def variables_of(function: Any) -> tuple[dict[str, Any], dict[int, Any]]:
    """The globals that travel with a function, and the contents of its closure by position."""
    namespace, cells = function.__globals__, {}
    names = () if _module_of(function) else _global_names(function.__code__)
    for position, cell in enumerate(function.__closure__ or ()):
        with suppress(ValueError):  # It is empty.
            cells[position] = cell.cell_contents
    return {name: namespace[name] for name in names if name in namespace}, cells


def _module_of(function: Any) -> str | None:
    """The module whose globals it has, if a worker can import that."""
    name: str = function.__globals__.get("__name__")
    return name if is_importable(name) and vars(sys.modules[name]) is function.__globals__ else None


def _home_of(definition: Any) -> object:
    return definition.__module__ if is_importable(definition.__module__) else _HOME


def _global_names(code: CodeType) -> list[str]:
    return sorted({path[0] for path in references(code).globals} - _OF_THE_MODULE)


def _submodules(code: CodeType, values: Iterable[Any]) -> Iterator[ModuleType]:
    """After `import a.b`, a function names only `a`."""
    names = sorted({name for each in nested(code) for name in each.co_names})
    pending = [value.__name__ for value in values if issubclass(type(value), ModuleType)]
    for package in pending:
        for name in names:
            if getattr(module := sys.modules.get(f"{package}.{name}"), "__name__", None) == f"{package}.{name}":
                assert module is not None
                pending.append(module.__name__)
                yield module

"""A snapshot's modules, for the triggerer, where several versions of one module run side by side.

Each snapshot is imported as a package with a name of its own. Its modules get an `__import__` that sends `import
helpers` to that package, so imports find the right version whenever they happen, and on any thread.
"""

from __future__ import annotations

import builtins
import io
import itertools
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache, reduce
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_loader
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from rayflow import airflow_names
from rayflow.loading import module_name
from rayflow.runtime import pickling, values

_numbers = itertools.count()


class SnapshotModules:
    def __init__(self, folder: Path) -> None:
        airflow_names.install()
        self.folder = folder
        self._package = f"rayflow_snapshot_{next(_numbers)}"
        self._builtins = vars(builtins) | {"__import__": self._import}
        self._is_ours = cache(self._look_for)
        self._dag_file_lock = threading.RLock()
        root = ModuleSpec(self._package, None, is_package=True)
        root.submodule_search_locations = [str(folder)]
        sys.modules[self._package] = module_from_spec(root)
        sys.meta_path.insert(0, self)

    def unload(self) -> None:
        sys.meta_path.remove(self)
        for name in list(sys.modules):
            if name.partition(".")[0] == self._package:
                del sys.modules[name]

    def find(self, module: str, name: str, dag_file: str) -> Any:
        """This snapshot's version of what a worker knows as `name` in `module`."""
        if module == module_name(dag_file):
            home = self._dag_module(module, dag_file)
        else:
            home = import_module(f"{self._package}.{module}" if self._is_ours(module.partition(".")[0]) else module)
        return reduce(getattr, name.split("."), home)

    def loads(self, data: bytes, dag_file: str) -> Any:
        """As `values.loads`, with the user's classes taken from this snapshot."""

        def resolve(module: str, name: str, copy: bytes | None) -> Any:
            return pickle.loads(copy) if copy and "<locals>" in name else self.find(module, name, dag_file)

        spans = pickling.spans(lambda start, end: memoryview(data)[start:end])
        stream, *buffers = (bytearray(data[start:end]) for start, end in spans)
        return _Unpickler(stream, buffers, resolve).load()

    def dumps(self, value: object) -> bytes:
        """As `values.dumps`, with the user's classes under the names that a worker knows them by."""
        stream = io.BytesIO()
        _Pickler(stream, self._package).dump(value)
        return values.dumps(_Pickled(stream.getvalue()))

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{self._package}.") else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self._builtins)
        return spec

    def _look_for(self, top: str) -> bool:
        """As in a worker, an installed package comes before the folder's."""
        return PathFinder.find_spec(top, [str(self.folder)]) is not None and find_spec(top) is None

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or not self._is_ours(top):
            return builtins.__import__(name, globals, locals, fromlist or (), level)
        module = builtins.__import__(f"{self._package}.{name}", globals, locals, fromlist or ())
        return module if fromlist else import_module(f"{self._package}.{top}")

    def _dag_module(self, top: str, file: str) -> ModuleType:
        name = f"{self._package}.{top}"
        with self._dag_file_lock:
            if name not in sys.modules:
                loader = _Loader(name, str(self.folder / file), self._builtins)
                spec = spec_from_loader(name, loader)
                assert spec is not None
                sys.modules[name] = module_from_spec(spec)
                try:
                    loader.exec_module(sys.modules[name])
                except BaseException:
                    del sys.modules[name]
                    raise
            return sys.modules[name]


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, own_builtins: dict[str, Any]) -> None:
        super().__init__(name, path)
        self._builtins = own_builtins

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: bytearray, buffers: list[bytearray], resolve: Callable[..., Any]) -> None:
        super().__init__(io.BytesIO(stream), buffers=buffers)
        self._resolve = resolve

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._resolve if found is pickling._resolve else found


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO, package: str) -> None:
        super().__init__(stream)
        self._prefix = f"{package}."

    def reducer_override(self, value: Any) -> Any:
        is_ours = isinstance(value, type | FunctionType) and (value.__module__ or "").startswith(self._prefix)
        if is_ours and "<" not in value.__qualname__:
            return pickling._resolve, (value.__module__.removeprefix(self._prefix), value.__qualname__, None)
        return super().reducer_override(value)


class _Pickled:
    """Unpickles as the value inside it."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._data,)

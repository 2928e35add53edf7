"""The caller's own modules, which travel as source. Installed packages do not: the workers must have them."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType

from rayflow.runtime.origins import is_installed, references

_OURS = frozenset({"rayflow", "rayflow_actors", "rayflow_storage", "rayflow_ui", "airflow"})


def is_importable(name: object) -> bool:
    """Whether a worker can get at this module by its name. If not, what it defines travels in the pickle."""
    if not isinstance(name, str) or name in ("__main__", "__mp_main__") or name not in sys.modules:
        return False
    parent = name.rpartition(".")[0]
    spec = getattr(sys.modules[name], "__spec__", None)
    if spec is None:
        return is_importable(parent)  # Extension modules make their submodules so.
    # A module that submits while it is being imported would submit again in the worker.
    is_submitting = getattr(spec, "_initializing", False) and _is_local(name, spec)
    return not is_submitting and (parent not in sys.modules or is_importable(parent))


class Helpers:
    """Gathers modules with all that they import, at the top or inside functions."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self._paths: dict[str, str] = {}  # In the snapshot, by the path on this machine.
        self._specs: dict[str, ModuleSpec | None] = {}

    def path_of(self, file: str) -> str | None:
        return self._paths.get(file)

    def add(self, name: str) -> None:
        pending = [name]
        while pending:
            name = pending.pop()
            parent = name.rpartition(".")[0]
            if parent and parent not in self._specs:
                pending += [name, parent]
            elif name not in self._specs:
                spec = self._specs[name] = self._find(name)
                if spec and spec.has_location:
                    pending += self._take(name, spec)

    def add_imports(self, code: CodeType, package: str | None) -> None:
        for name in _imports(code, package):
            self.add(name)

    def _find(self, name: str) -> ModuleSpec | None:
        """Without importing anything."""
        parent, _, leaf = name.rpartition(".")
        above = self._specs.get(parent)
        if (parent and not above) or name in _OURS or name == "__main__":
            return None
        spec: ModuleSpec | None = getattr(sys.modules.get(name), "__spec__", None)
        if spec is None and above:
            spec = PathFinder.find_spec(leaf, list(above.submodule_search_locations or ()))
        elif spec is None and name not in sys.modules:
            spec = find_spec(name)
        return spec if spec and _is_local(name, spec) else None

    def _take(self, name: str, spec: ModuleSpec) -> tuple[str, ...]:
        file = str(spec.origin)
        stem = name.replace(".", "/") + ("" if spec.submodule_search_locations is None else "/__init__")
        path = self._paths[file] = f"{stem}.{os.path.basename(file).partition('.')[2]}"
        source = self.files[path] = Path(file).read_bytes()
        return _imports_in(source, stem.rpartition("/")[0].replace("/", ".")) if path.endswith(".py") else ()


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _imports(code: CodeType, package: str | None) -> tuple[str, ...]:
    """The modules that it may import. `from a import b` gives `a.b` too."""
    found = []
    for dots, name, names in references(code).imports:
        with suppress(ImportError):  # It is relative to nothing, and the task will say so.
            module = resolve_name("." * dots + name, package)
            found += [module, *(f"{module}.{each}" for each in names)]
    return tuple(found)


@lru_cache(maxsize=1024)
def _imports_in(source: bytes, package: str) -> tuple[str, ...]:
    try:
        return _imports(compile(source, "<helper>", "exec", dont_inherit=True), package)
    except (SyntaxError, ValueError):  # It fails only the task that imports it.
        return ()


def _is_local(name: str, spec: ModuleSpec) -> bool:
    places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
    is_ours = name.partition(".")[0] in _OURS
    return not is_ours and any(place and not is_installed(place) and os.path.exists(place) for place in places)

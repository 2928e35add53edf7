"""The import hook. All that it knows about Airflow is in `table`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from opcode import opmap
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from rayflow.airflow_names import table

PACKAGES = frozenset(
    name.rsplit(".", depth)[0] for name in (*table.MODULES, *table.WHOLE) for depth in range(1, name.count(".") + 1)
)
SERVED = PACKAGES | table.MODULES.keys() | table.WHOLE.keys() | set(table.GROUPS)


class AirflowModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        names = table.MODULES.get(self.__name__, {})
        whole = table.WHOLE.get(self.__name__)
        if name in names:
            value = resolve_name(names[name])
        elif f"{self.__name__}.{name}" in SERVED:
            value = import_module(f"{self.__name__}.{name}")
        elif name == "__all__":
            value = [key for key in [*names, *(dir(import_module(whole)) if whole else ())] if key[0] != "_"]
        elif whole and not name.startswith("__") and hasattr(import_module(whole), name):
            value = getattr(import_module(whole), name)
        else:
            # `from m import x` replaces an AttributeError's text with its own, and `hasattr` lets nothing else by.
            caller = sys._getframe(1)
            importing = caller.f_code.co_code[caller.f_lasti] == opmap["IMPORT_FROM"]
            raise (ImportError if importing else AttributeError)(_explain(f"{self.__name__}.{name}"))
        if name != "DAGS_FOLDER":  # It changes with the version that a worker runs.
            setattr(self, name, value)
        return value


class _FoldersOnPath:
    """The `__path__` of a package that others install into. It follows `sys.path` as that changes."""

    def __init__(self, package: str) -> None:
        self._parts = package.split(".")

    def __iter__(self) -> Iterator[str]:
        return filter(os.path.isdir, (os.path.join(entry, *self._parts) for entry in sys.path))


class Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "airflow" and not name.startswith("airflow."):
            return None
        if _within(name, table.INSTALLED) and not _within(name, table.REPLACED):
            parent = name.rpartition(".")[0]
            if found := PathFinder.find_spec(name, list(_FoldersOnPath(parent) if parent in SERVED else path or ())):
                return found
            if name not in SERVED and parent not in SERVED and getattr(sys.modules[parent], "__file__", None):
                return None  # The provider is there, and lacks this module.
        if name in SERVED:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        raise ModuleNotFoundError(_explain(name), name=name)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return AirflowModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "airflow.providers":
            module.__path__ = _FoldersOnPath(module.__name__)  # type: ignore[assignment]


def _within(name: str, prefixes: Sequence[str]) -> bool:
    return any(f"{name}.".startswith(prefix) for prefix in prefixes if f"{name}." != "airflow.providers.")


def _explain(name: str) -> str:
    parts = name.split(".")
    for key in (parts[-1], *(".".join(parts[:end]) for end in range(len(parts), 1, -1))):
        if key in table.ADVICE:
            return f"Rayflow does not support {name}: {table.ADVICE[key]}."
    if name.startswith("airflow.providers.") and not _within(name, table.REPLACED):
        provider = ".".join(parts[2 : 4 if ".".join(parts[:3]) in table.GROUPS else 3])
        return f"{name} is not installed. Run `rayflow providers install {provider}`."
    homes = [module for module, names in table.MODULES.items() if parts[-1] in names and module != "airflow"]
    if homes:
        return f"There is no {name}: import {parts[-1]} from {homes[0]}."
    return f"Rayflow does not provide {name}. docs/airflow.md lists what is missing and what to use instead."


FINDER = Finder()

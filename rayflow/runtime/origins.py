"""Where code comes from, and what its bytecode refers to. Nothing is imported to find that out."""

from __future__ import annotations

import dis
import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import CodeType
from typing import NamedTuple

from rayflow.sdk.building import PACKAGE_FOLDER

_STANDARD = (os.path.dirname(os.__file__) + os.sep, PACKAGE_FOLDER, "<frozen ")
_SITES = tuple(f"{os.sep}{name}{os.sep}" for name in ("site-packages", "dist-packages"))
_SERVED = {"rayflow", "airflow"}


def is_installed(path: str) -> bool:
    """Whether a version number stands for this file. It does not for one in an editable install or on PYTHONPATH."""
    return path.startswith(_STANDARD) or any(site in path for site in _SITES)


def is_library(name: object) -> bool:
    """Whether the module of this name has been imported, and is installed."""
    module = sys.modules.get(name) if isinstance(name, str) else None
    if module is None or name == "__main__":
        return False
    fields = object.__getattribute__(module, "__dict__")  # `getattr` would make a lazy module load itself.
    if path := fields.get("__file__"):
        return is_installed(path) or (os.sep not in path and _has_library_parent(str(name)))
    if str(name).partition(".")[0] in _SERVED or name in sys.builtin_module_names:
        return True
    folders = list(fields.get("__path__") or ())
    return all(is_installed(folder + os.sep) for folder in folders) if folders else _has_library_parent(str(name))


def _has_library_parent(name: str) -> bool:
    return "." in name and is_library(name.rpartition(".")[0])


def specs_of(name: str) -> Iterator[ModuleSpec]:
    """The user's own modules that importing `name` would run or has run, outermost first."""
    top, *rest = name.split(".")
    if top in _SERVED or top in sys.stdlib_module_names or is_library(top):
        return
    spec = None
    with suppress(ValueError):  # It is imported, and has no spec.
        spec = find_spec(top)
    while spec is not None and not is_installed(spec.origin or ""):
        yield spec
        if not (rest and spec.submodule_search_locations):
            return
        # Under its last name alone, because a namespace package would look for its parent among imported modules.
        full = f"{spec.name}.{rest[0]}"
        if spec := PathFinder.find_spec(rest.pop(0), list(spec.submodule_search_locations)):
            folders = spec.submodule_search_locations
            spec = ModuleSpec(full, None, origin=spec.origin)
            spec.submodule_search_locations = None if folders is None else list(folders)


def packages() -> list[str]:
    """The name and version of all that is installed. What a task uses through other packages cannot be told."""
    return sorted({name for folder in sys.path if is_installed(f"{folder}{os.sep}") for name in _packages_in(folder)})


@cache  # A process goes on with what it has imported, whatever is installed later.
def _packages_in(folder: str) -> list[str]:
    names = os.listdir(folder) if os.path.isdir(folder) and folder.endswith("-packages") else []
    return [name + _build(Path(folder, name)) for name in names if name.endswith((".dist-info", ".egg-info"))]


def _build(package: Path) -> str:
    """A package that came from a folder or a repository is often installed again under the same version."""
    if not (package / "direct_url.json").exists() or not (package / "RECORD").exists():
        return ""
    return hashlib.sha256((package / "RECORD").read_bytes()).hexdigest()


class References(NamedTuple):
    globals: tuple[tuple[str, ...], ...]  # Each name, with the attributes that are at once taken from it.
    imports: tuple[tuple[int, str, tuple[str, ...]], ...]  # The dots, the module and the names, as in `from`.
    attributes: frozenset[str]


@lru_cache(maxsize=4096)
def references(code: CodeType) -> References:
    """Of a piece of code, and all that is nested in it."""
    paths: list[list[str]] = []
    imports = []
    attributes = set()
    is_in_path = False
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for at, step in enumerate(steps):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            attributes.add(step.argval)
            is_in_path = is_in_path and not step.is_jump_target  # As in `(a if b else c).d`.
            if is_in_path:
                paths[-1].append(step.argval)
        elif is_in_path := step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            paths.append([step.argval])
        elif step.opname == "IMPORT_NAME":
            imports.append((steps[at - 2].argval, step.argval, steps[at - 1].argval or ()))
    found = list(map(tuple, paths))
    for nested in (references(const) for const in code.co_consts if isinstance(const, CodeType)):
        found += nested.globals
        imports += nested.imports
        attributes |= nested.attributes
    return References(tuple(dict.fromkeys(found)), tuple(dict.fromkeys(imports)), frozenset(attributes))

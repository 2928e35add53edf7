"""Imports the extensions that were found."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from traceback import extract_tb
from types import ModuleType

from pathspec import GitIgnoreSpec

from rayflow import airflow_names
from rayflow.exceptions import DefinitionError
from rayflow.extensions import Extensions, plugins, policies
from rayflow.extensions.discovery import LOCAL_SETTINGS, PLUGINS, POLICIES, Places
from rayflow.sdk.building import PACKAGE_FOLDER
from rayflow.sdk.masking import redact


def load(places: Places, into: Extensions) -> None:
    airflow_names.install()
    sys.path += [
        folder for folder in (places.config_folder, places.plugins_folder) if folder and folder not in sys.path
    ]
    rules, registry = policies.Registry(into), plugins.Registry(into)
    if PathFinder.find_spec(LOCAL_SETTINGS):
        with _blaming(LOCAL_SETTINGS):
            rules.add_local_settings(import_module(LOCAL_SETTINGS))
    for path in _plugin_files(Path(places.plugins_folder)) if places.plugins_folder else ():
        with _blaming(f"The plugin file {path}"):
            for value in list(vars(_import(path, Path(str(places.plugins_folder)))).values()):
                if plugins.is_plugin(value):
                    registry.add(value)
    for entry in places.entry_points:
        with _blaming(f"The entry point {entry.name!r} ({entry.value})"):
            if entry.group == POLICIES:
                rules.add(entry.load())
            elif entry.group == PLUGINS and entry.module.startswith("airflow.providers."):
                registry.add_providers(entry)
            else:
                registry.add(entry.load())


def _plugin_files(folder: Path) -> list[Path]:
    """Operators and hooks live there too. They are left until a DAG imports them, since some are slow to import."""
    rules = folder / ".airflowignore"
    ignored = GitIgnoreSpec.from_lines(rules.read_text("utf-8-sig").splitlines() if rules.is_file() else [])
    ignored += GitIgnoreSpec.from_lines([".*"])
    files = [path for path in sorted(folder.rglob("*.py")) if not ignored.match_file(path.relative_to(folder))]
    return [path for path in files if path.is_file() and b"Plugin" in path.read_bytes()]


def _import(path: Path, folder: Path) -> ModuleType:
    """Under the name that DAG files import it by, so that they get the same classes, if it can have that name."""
    parts = path.relative_to(folder).with_suffix("").parts
    parts = parts[:-1] if parts[-1] == "__init__" else parts
    if parts and all(map(str.isidentifier, parts)) and parts[0] not in sys.builtin_module_names:
        top = PathFinder.find_spec(parts[0])
        if top and Path(top.origin or next(iter(top.submodule_search_locations or [""]))).is_relative_to(folder):
            return import_module(".".join(parts))
    spec = spec_from_file_location("_".join(("rayflow_plugin", *parts)), path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def _blaming(source: str) -> Iterator[None]:
    try:
        yield
    except plugins.Unsupported as error:
        raise DefinitionError(f"{source} cannot be used: {error}") from None
    except (Exception, SystemExit) as error:
        theirs = [at for at in extract_tb(error.__traceback__) if not at.filename.startswith((PACKAGE_FOLDER, "<"))]
        place = "".join(f" ({at.filename}, line {at.lineno})" for at in theirs[-1:])
        raise DefinitionError(redact(f"{source} cannot be loaded: {type(error).__name__}: {error}{place}")) from None

"""What provider packages import from Airflow's insides, and DAG files do not."""

from __future__ import annotations

import hashlib
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from rayflow.airflow_names.helpers import import_string
from rayflow.exceptions import UnsupportedArgument

md5 = partial(hashlib.md5, usedforsecurity=False)


def iter_namespace(ns: ModuleType) -> Iterator[pkgutil.ModuleInfo]:
    return pkgutil.iter_modules(ns.__path__, f"{ns.__name__}.")


def add_deprecated_classes(module_imports: Mapping[str, Mapping[str, str]], package: str, *_: Any, **__: Any) -> None:
    """Keep the old names of what has moved. The name "*" stands for all that is in the module it points to."""
    for name, moved in module_imports.items():
        full_name = name if name == package else f"{package}.{name}"
        module = sys.modules.setdefault(full_name, ModuleType(full_name))
        vars(module)["__getattr__"] = partial(_find_moved, full_name, moved)


def _find_moved(module: str, moved: Mapping[str, str], name: str) -> Any:
    if name in moved:
        return import_string(moved[name])
    if "*" in moved and not name.startswith("__"):
        return getattr(pkgutil.resolve_name(moved["*"]), name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def context_to_airflow_vars(context: Any, in_env_var_format: bool = False) -> dict[str, str]:
    from rayflow.runtime.context import context_variables

    variables = context_variables(context["ti"], context)
    return variables if in_env_var_format else {name.lower().replace("_", ".", 2): x for name, x in variables.items()}


def clear_task_instances(*args: Any, **kwargs: Any) -> None:
    """Databricks' operators import this for a page of Airflow's, and do not call it."""
    raise UnsupportedArgument("clear_task_instances", "tasks have no access to the database; use the REST API")


def _drop(*args: Any, **kwargs: Any) -> None:
    pass


class Stats:
    """Providers' counters and timers. As on an Airflow that has no metrics server, they go nowhere."""

    incr = decr = gauge = timing = staticmethod(_drop)

    @staticmethod
    def timer(*args: Any, **kwargs: Any) -> AbstractContextManager[None]:
        return nullcontext()


class NoOpCollector:
    """Hooks report here what they read and write. As on an Airflow that has no lineage reader, nothing keeps it."""

    add_input_asset = add_output_asset = add_extra = create_asset = staticmethod(_drop)
    has_collected = False
    collected_assets = _extra = None  # Without these, the compat provider takes it for an old one and patches it.


get_hook_lineage_collector = NoOpCollector

# The arguments are the files of the input, the result, the string arguments and the error.
_SCRIPT = """\
from __future__ import annotations

import sys as _sys
import {pickling_library} as _pickling

{python_callable_source}

_call = {{"args": [], "kwargs": {{}}}}
if {has_arguments}:
    with open(_sys.argv[1], "rb") as _file:
        _call = _pickling.load(_file)
if {has_strings}:
    with open(_sys.argv[3]) as _file:
        virtualenv_string_args = [_line.strip() for _line in _file]
try:
    _result = {python_callable}(*_call["args"], **_call["kwargs"])
except Exception as _error:
    with open(_sys.argv[4], "w") as _file:
        _file.write(str(_error))
    raise
with open(_sys.argv[2], "wb") as _file:
    if _result is not None:
        _pickling.dump(_result, _file)
"""


def write_python_script(
    jinja_context: Mapping[str, Any], filename: str, render_template_as_native_obj: bool = False
) -> None:
    """The program with which `@task.docker` calls its function in the container."""
    has_arguments = bool(jinja_context.get("op_args") or jinja_context.get("op_kwargs"))
    has_strings = bool(jinja_context.get("string_args_global", True))
    script = _SCRIPT.format(**jinja_context, has_arguments=has_arguments, has_strings=has_strings)
    Path(filename).write_text(script, encoding="utf-8")

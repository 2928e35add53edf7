"""Brings a submitted DAG back to life, as if its file had defined it.

What the script or notebook defined becomes part of that file's module. So it counts as the user's code, and is made
anew with each execution of the file.
"""

import builtins
import functools
import itertools
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import IO, Any

from rayflow import extensions
from rayflow.errors import BadInput
from rayflow.protocol.submissions import PICKLE_FILE, PYTHON, buffer_file
from rayflow.sdk.building import building

LOADER = "loader"  # The persistent id by which a pickle refers to its `Loader`.

# Where, how often and how many at once: what a policy is there to govern, and a worker cannot.
_OF_DAGS = ("max_active_runs", "max_active_tasks", "dagrun_timeout")
_OF_TASKS = ("queue", "pools", "resources", "retry", "weight", "max_active_tis_per_dag", "max_active_tis_per_dagrun")


def load(namespace: dict[str, Any], python: str) -> None:
    if python != PYTHON:
        raise BadInput(f"The DAG was submitted from {python}, and this is {PYTHON}. Submit or deploy it again.")
    file = namespace["__file__"]
    folder = os.path.dirname(file)
    if folder in sys.path:  # The helpers that were submitted come before any that this machine has.
        sys.path.remove(folder)
        sys.path.insert(0, folder)
    # A helper may make DAGs as it is imported, this one among them. Those do not count.
    with open(os.path.join(folder, PICKLE_FILE), "rb") as stream, building.reading(file, building.only):
        dag = Loader(stream, namespace).load()
    dag.fileloc = file
    namespace["__dag__"] = dag
    vars(dag).pop("_is_extended", None)  # By the submitter's own extensions, in a `dag.test()`.
    if extensions.installed().policies:
        before = _in_the_engines_hands(dag)
        if extensions.apply(dag):
            _refuse_changes(dag, before)


def _in_the_engines_hands(dag: Any) -> dict[tuple[str, str], Any]:
    from rayflow.sdk.compile import to_spec

    spec = to_spec(dag)
    parts = [("the DAG", spec, _OF_DAGS), *((f"task {task.task_id!r}", task, _OF_TASKS) for task in spec.tasks)]
    return {(whose, name): getattr(part, name) for whose, part, names in parts for name in names}


def _refuse_changes(dag: Any, before: dict[tuple[str, str], Any]) -> None:
    """The engine has the structure that the client built, so it would go on as if there were no policy."""
    changes = [
        f"{name} of {whose} to {value!r}"
        for (whose, name), value in _in_the_engines_hands(dag).items()
        if (whose, name) not in before or before[whose, name] != value
    ]
    if changes:
        raise BadInput(
            f"A cluster policy sets {'; '.join(changes[:5])}. It cannot change that in a submitted DAG, "
            "so give the DAG what the policy asks for, and submit it again."
        )


class Loader(pickle.Unpickler):
    """The pickle calls its public methods, so DAGs that are deployed depend on their names."""

    def __init__(self, stream: IO[bytes], namespace: dict[str, Any]) -> None:
        self._folder = Path(namespace["__file__"]).parent
        buffers = (bytearray((self._folder / buffer_file(number)).read_bytes()) for number in itertools.count())
        super().__init__(stream, buffers=buffers)
        self._home = namespace
        # The triggerer gives each snapshot an `__import__` of its own.
        self._builtins = namespace.get("__builtins__", vars(builtins))

    def persistent_load(self, pid: Any) -> Any:
        return self if pid == LOADER else pid

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(self._import(module), name)

    def name(self) -> str:
        return str(self._home["__name__"])

    def module(self, name: str) -> ModuleType:
        return sys.modules[self._import(name)]

    def namespace(self, is_main: bool, package: str | None) -> dict[str, Any]:
        """The globals of functions whose module cannot be imported."""
        namespace = self._home if is_main else {name: self._home[name] for name in ("__name__", "__file__")}
        namespace.update(__package__=package, __builtins__=self._builtins)
        return namespace

    def code(self, code: CodeType, path: str) -> CodeType:
        """`path` is that of its source, within the snapshot."""
        return relocated(code, str(self._folder / path))

    def define(self, qualname: str, make: Callable[..., type], arguments: tuple[Any, ...]) -> type:
        cls = make(*arguments)
        cls.__qualname__ = qualname
        if cls.__module__ == self.name() and qualname.isidentifier():
            self._home.setdefault(qualname, cls)
        return cls

    def _import(self, name: str) -> str:
        """The name that the module has in `sys.modules`."""
        top = self._builtins["__import__"](name).__name__
        return str(top + name.removeprefix(name.partition(".")[0])) if top.startswith("rayflow_snapshot_") else name


def relocated(code: CodeType, file: str) -> CodeType:
    constants = tuple(relocated(each, file) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_filename=file, co_consts=constants)


def make_cell() -> CellType:
    return CellType()


def make_cached(function: Callable[..., Any], size: int | None, typed: bool) -> Any:
    return functools.lru_cache(size, typed)(function)


def make_function(code: CodeType, namespace: dict[str, Any], cells: tuple[CellType, ...]) -> FunctionType:
    return FunctionType(code, namespace, closure=cells)


def fill_function(function: Any, state: tuple[dict[str, Any], dict[int, Any], dict[str, Any], object]) -> None:
    """Apart from making it, since what a function refers to may refer to the function."""
    variables, cells, attributes, _submodules = state
    function.__globals__.update(variables)
    for position, value in cells.items():
        function.__closure__[position].cell_contents = value
    for name, value in attributes.items():
        setattr(function, name, value)

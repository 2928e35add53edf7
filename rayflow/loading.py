"""Executes a DAG file and collects its DAGs."""

from __future__ import annotations

import hashlib
import marshal
import os
import re
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from importlib.util import MAGIC_NUMBER, cache_from_source
from pathlib import Path
from traceback import TracebackException
from types import CodeType, ModuleType
from typing import NamedTuple, cast

from rayflow import airflow_names, extensions
from rayflow.documents import is_document
from rayflow.exceptions import DefinitionError, UnsupportedArgument
from rayflow.sdk.building import PACKAGE_FOLDER, building
from rayflow.sdk.configuration import conf
from rayflow.sdk.dag import DAG
from rayflow.sdk.masking import redact

MODULE_PREFIX = "rayflow_dag_"
_WORTH_SHARING = 2000  # Bytes of source.


class LoadError(DefinitionError):
    """A DAG file cannot be used. `traceback` has the frames of users' code only, and may be empty."""

    def __init__(self, message: str, file: str = "", line: int | None = None, traceback: str = "") -> None:
        super().__init__(message, file, line)
        self.traceback = traceback


class LoadedFile(NamedTuple):
    module: ModuleType
    dags: dict[str, DAG]


def load_file(path: Path, folder: Path, only: str | None = None, allowed: Collection[str] | None = None) -> LoadedFile:
    """Execute the file afresh. With `only`, just that DAG is built, and unchecked: the parser has checked it.

    A YAML file may name only what is `allowed`, if that is given.
    """
    airflow_names.install()
    file, root = os.path.abspath(path), os.path.abspath(folder)
    if root not in sys.path:
        sys.path.append(root)
    conf.use_folder(root)
    module = ModuleType(module_name(os.path.relpath(file, root)))
    module.__file__ = file
    sys.modules[module.__name__] = module
    try:
        extensions.installed()
        with building.reading(file, only) as registered:
            if is_document(file):
                from rayflow.documents.files import dags_in

                registered += dags_in(file, root, only, allowed)
            else:
                exec(_code(file, Path(file).read_bytes(), is_shared=only is not None), vars(module))
        found = [*registered, *(value for value in vars(module).values() if issubclass(type(value), DAG))]
        dags = _by_id([dag for dag in found if only in (None, dag.dag_id)], file)
        dags = {dag_id: dag for dag_id, dag in dags.items() if extensions.apply(dag)}
        if only is None:
            for dag in dags.values():
                dag.validate()
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        sys.modules.pop(module.__name__, None)
        raise _load_error(error, file) from error
    return LoadedFile(module, dags)


def module_name(relative_path: str) -> str:
    """The same in every process and version, so that a class from the file can be pickled by name."""
    stem = re.sub(r"\W", "_", os.path.basename(relative_path).removesuffix(".py"))
    return f"{MODULE_PREFIX}{hashlib.sha256(os.fsencode(relative_path)).hexdigest()[:12]}_{stem}"


@lru_cache(maxsize=256)
def _code(file: str, source: bytes, *, is_shared: bool) -> CodeType:
    """The workers of a node share a large file's bytecode. Python's own cache would take the source's age on trust."""
    if not is_shared or len(source) < _WORTH_SHARING:
        return compile(source, file, "exec", dont_inherit=True)
    cache = Path(cache_from_source(file, optimization=f"rayflow{sys.flags.optimize}"))
    key = hashlib.sha256(MAGIC_NUMBER + os.fsencode(file) + source).digest()
    with suppress(OSError, EOFError, ValueError):
        if (stored := cache.read_bytes()).startswith(key):
            return cast(CodeType, marshal.loads(stored[len(key) :]))
    code = compile(source, file, "exec", dont_inherit=True)
    if not sys.dont_write_bytecode:
        with suppress(OSError):
            cache.parent.mkdir(exist_ok=True)
            draft = cache.with_suffix(f".{os.getpid()}")
            draft.write_bytes(key + marshal.dumps(code))
            draft.replace(cache)
    return code


def _by_id(found: list[DAG], file: str) -> dict[str, DAG]:
    dags: dict[str, DAG] = {}
    for dag in found:
        first = dags.setdefault(dag.dag_id, dag)
        if first is not dag:
            lines = sorted(line for line in (first.line, dag.line) if line is not None)
            where = f", on line {lines[0]}" if lines else ""
            raise DefinitionError(f"The DAG id {dag.dag_id!r} is used already{where}.", file, max(lines, default=None))
    return dags


def _load_error(error: BaseException, file: str) -> LoadError:
    if isinstance(error, DefinitionError):
        return LoadError(redact(error.message), error.file or file, error.line)
    report = TracebackException.from_exception(error)
    _keep_user_frames(report)
    line = next((frame.lineno for frame in reversed(report.stack) if frame.filename == file), None)
    if isinstance(error, SyntaxError) and error.filename == file:
        line, message = error.lineno, f"{type(error).__name__}: {error.msg}"
    elif isinstance(error, SystemExit):
        message = f"The file exits while it is imported (sys.exit({error.code!r}))."
    elif isinstance(error, UnsupportedArgument):
        message = str(error)
    else:
        message = f"{type(error).__name__}: {error}"
    return LoadError(redact(message), file, line, redact("".join(report.format())))


def _keep_user_frames(report: TracebackException) -> None:
    link: TracebackException | None = report
    while link is not None:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith((PACKAGE_FOLDER, "<frozen "))]
        link = link.__cause__ or link.__context__

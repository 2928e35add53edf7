"""A live DAG as the files of a snapshot."""

import io
import os
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rayflow.client.blame import blame
from rayflow.client.pickler import DagPickler
from rayflow.errors import BadInput
from rayflow.protocol import submissions
from rayflow.sdk.compile import to_spec
from rayflow.sdk.dag import DAG
from rayflow.sdk.mapped import MappedOperator

_OWN_FILE = 64 * 1024  # An array of this size is not uploaded again when only the code around it has changed.
_LOADER = f'''"""This DAG was submitted from Python, as a pickle."""

from rayflow.runtime.submitted import load

load(globals(), python={submissions.PYTHON!r})
'''


@dataclass(frozen=True)
class Bundle:
    files: dict[str, bytes]
    classes: dict[str, type | None]  # Those that the script defines, by name.


def bundle(dag: DAG, include: Iterable[str | os.PathLike[str]] = ()) -> Bundle:
    spec = to_spec(dag).model_dump_json().encode()
    stream, buffers = io.BytesIO(), list[pickle.PickleBuffer]()

    def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes >= _OWN_FILE:
            buffers.append(buffer)
        return buffer.raw().nbytes < _OWN_FILE

    pickler = DagPickler(stream, keep_in_band)
    try:
        pickler.dump(dag)
    except Exception as error:
        raise blame(dag, error) from error
    _check_size(dag, "The variables that its tasks use", stream.tell() + sum(each.raw().nbytes for each in buffers))
    # A notebook's cells are in no folder.
    folder = Path(dag.folder if os.path.isfile(dag.fileloc) else "").absolute()
    excerpts = pickler.excerpts.files()
    files = {**dict(_templates(dag, folder)), **_included(dag, folder, include), **pickler.helpers.files}
    if submissions.DAG_FILE in files:
        raise BadInput(f"Rename {submissions.DAG_FILE}: Rayflow uses that name for the DAG's own file.")
    files |= {path: text.encode() for path, text in excerpts.items()}
    files |= {submissions.buffer_file(number): buffer.raw().tobytes() for number, buffer in enumerate(buffers)}
    files |= {submissions.PICKLE_FILE: stream.getvalue(), submissions.SPEC_FILE: spec}
    files[submissions.DAG_FILE] = (_LOADER + "".join(_as_comments(excerpts))).encode()
    _check_size(dag, "Its code, variables and files", sum(map(len, files.values())))
    return Bundle(files, pickler.classes)


def _check_size(dag: DAG, what: str, size: int) -> None:
    if size > submissions.MAX_BYTES:
        raise BadInput(
            f"DAG {dag.dag_id!r} is too large to submit. {what} take at least {size / 2**20:,.0f} MiB, and the limit "
            f"is {submissions.MAX_BYTES // 2**20} MiB. Have a task read large data from storage."
        )


def _as_comments(excerpts: dict[str, str]) -> Iterator[str]:
    """For the page that shows a DAG's code."""
    for path, text in excerpts.items():
        yield f"\n# From {os.path.basename(path)}:\n"
        yield from (f"#     {line}\n" for line in text.splitlines() if line)


def _included(dag: DAG, folder: Path, include: Iterable[str | os.PathLike[str]]) -> dict[str, bytes]:
    files, size = {}, 0
    for given in [include] if isinstance(include, str | os.PathLike) else include:
        top = Path(os.path.normpath(folder / given))
        if not (top.is_relative_to(folder) and top.exists()):
            raise BadInput(f"Cannot include {os.fspath(given)!r}: there is no such file or folder within {folder}.")
        for file in top.rglob("*") if top.is_dir() else [top]:
            is_hidden = any(part.startswith(".") or part == "__pycache__" for part in file.relative_to(top).parts)
            if file.is_file() and not is_hidden:
                _check_size(dag, "The files that it includes", size := size + file.stat().st_size)
                files[file.relative_to(folder).as_posix()] = file.read_bytes()
    return files


def _templates(dag: DAG, folder: Path) -> Iterator[tuple[str, bytes]]:
    """The files that tasks name in their template fields, and those that these include."""
    names, texts = list[str](), list[str]()
    for task in dag.tasks:
        extensions = tuple(task.operator_class.template_ext)
        for text in _texts(_templated(task)):
            if text.endswith(extensions):
                names.append(text)
            elif "{%" in text:
                texts.append(text)
    if not (names or texts):
        return
    import jinja2
    import jinja2.meta

    environment, seen = dag.get_template_env(), set()
    loader = jinja2.FileSystemLoader([folder, *(dag.template_searchpath or ())], encoding="utf-8-sig")
    while names or texts:
        try:
            if texts:
                names += filter(None, jinja2.meta.find_referenced_templates(environment.parse(texts.pop())))
            elif (name := names.pop()) not in seen:
                seen.add(name)
                texts.append(loader.get_source(environment, name)[0])
                yield "/".join(jinja2.loaders.split_template_path(name)), texts[-1].encode()
        except jinja2.TemplateError:  # The workers may have the file. If not, the task says what is wrong.
            continue


def _templated(task: Any) -> list[object]:
    if isinstance(task, MappedOperator):
        return [*map(task.partial_kwargs.get, task.template_fields), *task.expand_input.sources]
    return [getattr(task, name, None) for name in task.template_fields]


def _texts(root: object) -> Iterator[str]:
    pending, seen = [root], set()
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, list | tuple | set | dict) and id(value) not in seen:
            seen.add(id(value))
            pending += value.values() if isinstance(value, dict) else value

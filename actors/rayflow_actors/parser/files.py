"""Imports DAG files in child processes, and stores nothing."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from rayflow.errors import BadInput
from rayflow.protocol.work import RunPlan
from rayflow.settings import Settings
from rayflow.spec import DagSpec
from rayflow_actors.parser.messages import Preview, Problem, storable
from rayflow_actors.parser.pool import ParsedFile, Pool
from rayflow_actors.parser.tree import DISCOVERY, Tree

if TYPE_CHECKING:  # `check` and `schedule` seldom need SQLAlchemy.
    from rayflow_storage.ownership import Ownership
    from rayflow_storage.submissions import Holder

__all__ = ["ParsedFile", "dag_files", "inspect", "preview"]


def dag_files(folder: Path, settings: Settings) -> list[Path]:
    """The files that watching this folder would import."""
    tree = Tree(os.path.abspath(folder), settings, DISCOVERY)
    tree.refresh()
    return [Path(tree.folder, file) for file in tree.dag_files()]


def inspect(paths: Iterable[Path], folder: Path, settings: Settings) -> Iterator[ParsedFile]:
    """A result for each path, in their order. Of two files with the same DAG id, the first keeps it."""
    root = os.path.abspath(folder)
    files = list(dict.fromkeys(_checked(os.path.relpath(path, root)) for path in paths))
    owners: dict[str, str] = {}
    done: dict[str, ParsedFile] = {}
    with closing(Pool(_checked(root), settings, is_trial=True)) as pool:
        for file in files:
            pool.submit(file)
        for file in files:
            while file not in done:
                pool.wait()
                done |= {parsed.file: parsed for parsed in pool.results()}
            parsed = without_repeats(done.pop(file), root, owners)
            owners |= {spec.dag_id: file for spec in parsed.specs}
            yield parsed


def preview(path: Path, settings: Settings, dag_id: str | None, now: datetime, count: int) -> list[RunPlan]:
    """The first runs of a DAG that is new at `now`. Without an id, the file must have one DAG."""
    folder, file = split(path)
    with closing(Pool(folder, settings, is_trial=True)) as pool:
        parsed = import_one(pool, file, Preview(dag_id=dag_id, now=now, count=count))
    return list(parsed.runs)


def split(path: Path) -> tuple[str, str]:
    """The folder and the name of a file that is used by itself."""
    if not path.is_file():
        raise BadInput(f"{path}: There is no such file.")
    return os.path.split(_checked(os.path.abspath(path)))


def import_one(pool: Pool, file: str, wanted: Preview | None = None) -> ParsedFile:
    pool.submit(file, preview=wanted)
    while not (results := pool.results()):
        pool.wait()
    for problem in results[0].errors:
        # One frame only repeats the message.
        raise BadInput(f"{problem}\n{problem.traceback}" if problem.traceback.count('File "') > 1 else str(problem))
    return results[0]


def without_repeats(parsed: ParsedFile, folder: str, owners: dict[str, str]) -> ParsedFile:
    """Turn the DAGs whose ids belong to other files into an error."""
    repeats = {spec.dag_id: spec for spec in parsed.specs if owners.get(spec.dag_id, parsed.file) != parsed.file}
    if not repeats:
        return parsed
    first: DagSpec = next(iter(repeats.values()))
    message = f"The DAG id {first.dag_id!r} is used already, in {os.path.join(folder, owners[first.dag_id])}."
    if len(repeats) > 1:
        message += f" Other files also have {len(repeats) - 1} more of this file's DAG ids."
    problem = Problem(file=os.path.join(folder, parsed.file), line=first.line, message=message)
    return replace(parsed, specs=tuple(spec for spec in parsed.specs if spec.dag_id not in repeats), errors=(problem,))


def without_trespass(parsed: ParsedFile, folder: str, origin: str, ownership: "Ownership") -> ParsedFile:
    """Turn the use of another team's pool into an error."""
    for spec in parsed.specs:
        if found := ownership.trespass(spec, ownership.team_of(origin, parsed.file)):
            task, message = found
            return _refused(parsed, folder, task.line or spec.line, message)
    return parsed


def without_takeover(
    parsed: ParsedFile, folder: str, team: str | None, submitted: Mapping[str, "Holder"]
) -> ParsedFile:
    """A file of `team` may have the id of a submitted DAG, unless that is deployed or another team's."""
    for spec in parsed.specs:
        if (holder := submitted.get(spec.dag_id)) and not (holder.is_stale and holder.team in (None, team)):
            what = "another team has submitted" if holder.is_stale else "was deployed from Python or sent as a pipeline"
            message = f"The DAG id {spec.dag_id!r} is that of a DAG that {what}. Choose another, or delete that DAG."
            return _refused(parsed, folder, spec.line, message)
    return parsed


def without_private_ids(parsed: ParsedFile, folder: str, is_taken: Callable[[str], bool]) -> ParsedFile:
    """With a private team's DAG id would come that DAG's runs, logs and code, even after its file has gone."""
    for spec in parsed.specs:
        if is_taken(spec.dag_id):
            message = f"The DAG id {spec.dag_id!r} belongs to another team. Choose another, or have that DAG deleted."
            return _refused(parsed, folder, spec.line, message)
    return parsed


def _refused(parsed: ParsedFile, folder: str, line: int | None, message: str) -> ParsedFile:
    problem = Problem(file=os.path.join(folder, parsed.file), line=line, message=message)
    return replace(parsed, specs=(), errors=(problem,))


def _checked(path: str) -> str:
    if storable(path) != path:
        raise BadInput(f"{storable(path)}: The name is not UTF-8.")
    return path

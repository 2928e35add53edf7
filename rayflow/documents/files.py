"""The DAGs of a YAML file, for `rayflow.loading`."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from rayflow.documents import FILE_ENDINGS, SENT_ENDING, layouts, reading
from rayflow.documents.allowance import Allowance
from rayflow.documents.building import DocumentDAG, build
from rayflow.documents.faults import Faults, InvalidDocument
from rayflow.exceptions import DefinitionError


def dags_in(file: str, root: str, only: str | None, allowed: Collection[str] | None) -> list[DocumentDAG]:
    """With `only`, the file has been checked against what is `allowed`, and that is not done again."""
    text, is_sent = "", file.endswith(SENT_ENDING)
    try:
        text = reading.decode(Path(file).read_bytes())
        stream = reading.read(text)
        if is_sent and only:
            return [build(layouts.only_entry(stream, only), _AsChecked(), file, is_sent=True, is_checked=True)]
        if not layouts.holds_dags(stream):
            return []
        dags, faults = [], Faults()
        for entry in layouts.entries(stream, Path(file).stem, _defaults(file, root)):
            if only in (None, entry.dag_id):
                with faults.at(entry.path):
                    dags.append(build(entry, Allowance(allowed), file, is_sent=False, is_checked=bool(only)))
        faults.check()
    except InvalidDocument as error:
        first, *rest = reading.located(error.faults, text).faults
        message = "\n".join(map(str, [first._replace(line=None), *rest]))
        raise DefinitionError(message, file, first.line) from None
    if only is None:
        _note_lines(dags, text)
    return dags


class _AsChecked(Allowance):
    """Any name, since the list was asked when the document was stored. All else is as it was then."""

    def __init__(self) -> None:
        super().__init__(())

    def has(self, name: str) -> bool:
        return True


def _defaults(file: str, root: str) -> dict[str, Any]:
    """dag-factory's `defaults.yml` of each folder from the top one down to the file's."""
    found: dict[str, Any] = {}
    for folder in reversed(Path(os.path.relpath(file, root)).parents):
        for path in (Path(root, folder, f"defaults{ending}") for ending in FILE_ENDINGS):
            try:  # To open it, even in vain, tells the parser to watch for it.
                documents = reading.read(reading.decode(path.read_bytes())).documents
            except FileNotFoundError:
                continue
            except InvalidDocument as error:
                raise DefinitionError(error.faults[0].message, str(path), error.faults[0].line) from None
            for own in (each for each in documents if isinstance(each, dict)):
                tags = [each["tags"] for each in (found, own) if isinstance(each.get("tags"), list)]
                found = layouts.merged(found, own) | ({"tags": tags[0] + tags[1]} if len(tags) == 2 else {})
    return found


def _note_lines(dags: list[DocumentDAG], text: str) -> None:
    """For the faults that are found later, such as an unknown queue."""
    place = reading.places_in(text)
    for dag in dags:
        for task_id, path in dag.paths.items():
            vars(dag.task_dict[task_id])["_line_in_file"] = place(path)[0]

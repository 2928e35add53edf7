"""Which file defines which DAGs, and what a change to the folder or the result of an import does to that.

New runs get the folder's latest snapshot, so that an edit need not touch other files' rows. That is right only for
DAGs whose inputs are the same in it. The others are held at the snapshot they had, in the commit that brings the new
one, until their file has been imported again with success.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from posixpath import dirname

from sqlalchemy import Connection

from rayflow_actors.parser.files import without_repeats
from rayflow_actors.parser.messages import Problem
from rayflow_actors.parser.pool import ParsedFile
from rayflow_actors.parser.tree import Tree
from rayflow_actors.parser.versions import code_of, definitions
from rayflow_storage import catalog
from rayflow_storage.catalog import Definition, FileRecord

_NEW = FileRecord(None, {}, {})


@dataclass(slots=True)
class Update:
    """One commit, and the imports that it calls for."""

    origin: str
    snapshot: str
    held: set[str] = field(default_factory=set)
    broken: set[str] = field(default_factory=set)
    stale: set[str] = field(default_factory=set)
    published: list[Definition] = field(default_factory=list)
    records: dict[str, FileRecord | None] = field(default_factory=dict)
    errors: dict[str, tuple[Problem, ...]] = field(default_factory=dict)
    owed: set[str] = field(default_factory=set)
    worth_a_try: set[str] = field(default_factory=set)

    def write(self, connection: Connection, *, pause_new: bool) -> None:
        catalog.hold(connection, self.origin, self.held)
        catalog.hold(connection, self.origin, self.broken, has_import_errors=True)
        catalog.hold(connection, self.origin, self.stale, is_stale=True, has_import_errors=False)
        catalog.advance(connection, self.origin, self.snapshot)
        catalog.publish(connection, self.published, pause_new=pause_new)
        catalog.save_files(connection, self.origin, self.records)
        errors = {file: [self._row(file, problem) for problem in found] for file, found in self.errors.items()}
        catalog.save_errors(connection, self.origin, errors)

    def dag_ids(self) -> set[str]:
        return self.held | self.broken | self.stale | {each.spec.dag_id for each in self.published}

    def _row(self, file: str, problem: Problem) -> tuple[int | None, str, str]:
        if problem.file.endswith(f"/{file}"):
            return problem.line, problem.message, problem.traceback
        return None, str(problem), problem.traceback  # It lies in a helper.


class Ledger:
    """Does no I/O. `setup` stands for all besides the folder that decides what an import gives."""

    def __init__(self, tree: Tree, setup: str, records: dict[str, FileRecord]) -> None:
        self.records: dict[str, FileRecord] = {}
        self._tree = tree
        self._setup = setup
        self._readers: defaultdict[str, set[str]] = defaultdict(set)
        self._owners: dict[str, str] = {}
        self._contenders: defaultdict[str, set[str]] = defaultdict(set)
        self._errors: dict[str, tuple[Problem, ...]] = {}
        self._hanging: set[str] = set()
        self._owed: set[str] = set()
        for file, record in records.items():
            self._index(file, record)

    def is_current(self, file: str) -> bool:
        """Whether the stored result of the file is good, and nothing that it read has changed."""
        return self.records.get(file, _NEW).setup == self._setup

    def file_of(self, dag_id: str) -> str | None:
        return self._owners.get(dag_id)

    def concerned(self, changed: Iterable[str]) -> set[str]:
        """The files to review after a change to these paths."""
        found: set[str] = set()
        for path in changed:
            found.add(path)
            for read in (path, f"{path}/"):
                found.update(self._readers.get(read, ()))
        for folder in {dirname(path) or "." for path in changed}:
            found.update(self._readers.get(f"{folder}/", ()))
        return found

    def review(self, files: Iterable[str], update: Update) -> None:
        """Note which of these files are new, gone, or no longer what was imported."""
        for file in files:
            record = self.records.get(file)
            if not self._tree.is_dag_file(file):
                if record:
                    self._record(file, None, update)
                    self._set_errors(file, (), update)
                    self._hanging.discard(file)
                self._owed.discard(file)
            elif record is None or not self._matches(file, record):
                update.owed.add(file)
                self._owed.add(file)
                if record and record.setup:
                    update.held.update(record.specs)
                    self._record(file, replace(record, setup=None), update)

    def retry_broken(self, update: Update) -> None:
        """What a file lacked may have come. A module that was not found leaves no trace among its inputs."""
        update.worth_a_try.update(self._errors.keys() - self._hanging)

    def accept(self, parsed: ParsedFile, update: Update, unchanged: Iterable[str], lost: Collection[str]) -> None:
        """Take a result whose inputs are those of the tree.

        The DAGs in `unchanged` keep their versions. Those in `lost` are not in the database, whatever was stored.
        """
        file, old = parsed.file, self.records.get(parsed.file, _NEW)
        was_owed = file in self._owed
        self._owed.discard(file)
        update.owed.discard(file)
        update.worth_a_try.discard(file)
        (self._hanging.add if parsed.timed_out else self._hanging.discard)(file)
        if parsed.errors:
            if was_owed or parsed.errors != self._errors.get(file):
                update.broken.update(old.specs)
            self._record(file, FileRecord(None, parsed.inputs, old.specs), update)
            self._set_errors(file, parsed.errors, update)
            return
        for spec in parsed.specs:
            if self._owners.get(spec.dag_id, file) != file:
                self._contenders[spec.dag_id].add(file)
        parsed = without_repeats(parsed, self._tree.folder, self._owners)
        found = definitions(parsed, update.origin, update.snapshot)
        specs = {each.spec.dag_id: each.spec_digest for each in found} | {each: old.specs[each] for each in unchanged}
        settled = self.is_current(file) and code_of(file, old.inputs) == code_of(file, parsed.inputs)
        stored = {dag_id: digest for dag_id, digest in old.specs.items() if settled and dag_id not in lost}
        update.published += [each for each in found if specs[each.spec.dag_id] != stored.get(each.spec.dag_id)]
        self._record(file, FileRecord(self._setup, parsed.inputs, specs, bool(parsed.errors)), update)
        self._set_errors(file, parsed.errors, update)

    def _matches(self, file: str, record: FileRecord) -> bool:
        # A stored error is not trusted after a restart: a library may have been installed, or an id set free.
        known = file in self._errors or (record.setup == self._setup and not record.has_repeats)
        return known and file not in self._owed and not self._tree.differences(record.inputs)

    def _set_errors(self, file: str, errors: tuple[Problem, ...], update: Update) -> None:
        if errors != self._errors.get(file, ()) or file in update.records:
            update.errors[file] = errors
        if errors:
            self._errors[file] = errors
        else:
            self._errors.pop(file, None)

    def _record(self, file: str, record: FileRecord | None, update: Update) -> None:
        old = self.records.get(file)
        if record == old:
            return
        update.records[file] = record
        if old:
            del self.records[file]
            for path in old.inputs.keys() - {file}:
                self._readers[path].discard(file)
            for dag_id in old.specs.keys() - (record or _NEW).specs.keys():
                del self._owners[dag_id]
                update.stale.add(dag_id)
                update.worth_a_try.update(self._contenders.pop(dag_id, ()))
        if record:
            self._index(file, record)

    def _index(self, file: str, record: FileRecord) -> None:
        self.records[file] = record
        self._owners.update(dict.fromkeys(record.specs, file))
        for path in record.inputs.keys() - {file}:
            self._readers[path].add(file)

"""Keeps the database in step with a source of DAG files."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar

from rayflow.errors import Unavailable
from rayflow.settings import Settings
from rayflow.spec import DagSpec
from rayflow_actors.commands import DagsChanged
from rayflow_actors.gateway import Gateway
from rayflow_actors.parser.files import without_private_ids, without_takeover, without_trespass
from rayflow_actors.parser.ledger import Ledger, Update
from rayflow_actors.parser.pool import ParsedFile, Pool
from rayflow_actors.parser.pulse import Pulse
from rayflow_actors.parser.setup import setup_digest
from rayflow_actors.parser.sources.base import Source
from rayflow_actors.parser.timer import Timer
from rayflow_actors.parser.tree import WATCHED, Tree
from rayflow_actors.parser.versions import code_of, differs_only_by_noise
from rayflow_storage import catalog, dags, pipelines, schema, submissions, sweeps
from rayflow_storage.database import Database
from rayflow_storage.files import Files
from rayflow_storage.ownership import Ownership
from rayflow_storage.snapshots import SnapshotWriter

log = logging.getLogger(__name__)
T = TypeVar("T")

_GATHER = 0.25  # Seconds for which the results of a large batch are collected for one commit.
_URGENT_FILES = 8  # More files than this at once are not someone waiting for an edit.
_SECOND_LOOK = 1.5  # Seconds between the two imports that tell a change from noise.
_SCAN_INTERVAL, _SCAN_CPU_SHARE = 5, 0.005
_REQUEST_INTERVAL = 0.5
_TIMINGS_INTERVAL = 60  # Seconds for which imports that changed nothing wait to be noted in one commit.
_STRICT_TRIES = 3
_MAX_IDS_TOLD = 10_000


class Stopped(Exception):
    """Told to stop while it waited for the database or the storage."""


class _Circumstances(NamedTuple):
    """What others may have changed, as far as it bears on some DAGs that were just imported."""

    ownership: Ownership
    lost: set[str]  # Deleted, stale or submitted.
    submitted: dict[str, submissions.Holder]
    private: set[str]  # Teams.
    teams: dict[str, str | None]  # By DAG id.


class Parser:
    def __init__(
        self, source: Source, settings: Settings, database: Database, stop: threading.Event, interval: float
    ) -> None:
        self._source, self._settings, self._database, self._stop = source, settings, database, stop
        self._folder, self._origin = source.folder, source.origin
        self._timer = Timer(interval)
        self._doubted: dict[str, ParsedFile] = {}
        self._mismatches: Counter[str] = Counter()
        self._timings: dict[str, tuple[datetime, float]] = {}
        self._requested: set[str] = set()
        self._scan_at = self._requests_at = self._timings_at = 0.0
        self._snapshot: str | None = None
        self._sweeps: int | None = None  # How many there had been when the writer last learned what is stored.
        self._problem: str | None = ""  # What the database says of the source. At first that is not known.

    def run(self, caught_up: Callable[[], None]) -> None:
        """Until told to stop. `caught_up` is called whenever every import that was owed is stored."""
        with ExitStack() as stack:
            self._pool = Pool(
                self._folder, self._settings, origin=self._origin, background=True, allowed=self._operators
            )
            stack.callback(self._pool.close)
            self._gateway = stack.enter_context(closing(Gateway(self._database)))
            self._source.start(self._pool.news)
            stack.callback(self._source.close)
            schema.prepare(self._database)
            self._pulse = stack.enter_context(closing(Pulse(self._settings.home)))
            self._changes(caught_up)
            self._start()
            results: dict[str, ParsedFile] = {}
            commit_at = 0.0
            while not self._stop.is_set():
                results |= {parsed.file: parsed for parsed in self._pool.results()}
                paths, now = self._changes(caught_up), time.monotonic()
                if now >= self._scan_at:
                    paths.add("")
                if paths or (results and (now >= commit_at or not self._pool.has_backlog)):
                    self._step(paths, list(results.values()))
                    results, commit_at = {}, time.monotonic() + _GATHER
                if now >= self._requests_at:
                    self._take_requests()
                if not self._pool:
                    caught_up()
                wake_at = self._scan_at
                if not self._pool.has_backlog:
                    if (file := self._timer.take(now)) and file not in self._pool:
                        self._pool.submit(file)
                    wake_at = min(wake_at, self._timer.next_at())
                self._pool.wait(min(wake_at - time.monotonic(), 0.2))

    def _changes(self, caught_up: Callable[[], None]) -> set[str]:
        """The paths that may have changed. While the folder is not whole, this waits, and the DAGs stay as they are."""
        while True:
            self._pulse.beat()
            paths, problem = self._source.take(), self._source.problem
            if problem != self._problem and (problem or self._source.is_whole):
                self._report(problem)
            if self._source.is_whole:
                return paths
            if self._problem:
                caught_up()
            self._pool.news.wait(0.2)
            self._pool.news.clear()
            if self._stop.is_set():
                raise Stopped

    def _report(self, problem: str | None) -> None:
        if problem and self._snapshot is None:
            with self._database.read() as connection:
                if not catalog.is_watched(connection, self._origin):  # It has never worked.
                    raise Unavailable(problem)
        message = problem and f"{problem.rstrip('.')}. Its DAGs go on as they were last read."
        with suppress(Unavailable):  # The next turn tries again.
            with catalog.writing(self._database) as connection:
                catalog.save_errors(connection, self._origin, {"": [(None, message, "")] if message else []})
            if message:
                log.warning("%s", message)
            elif self._problem:
                log.info("%s can be read again.", self._origin)
            self._problem = problem

    def _start(self) -> None:
        files = Files(self._settings.storage_url)
        files.check()
        with catalog.writing(self._database) as connection:
            catalog.retire_other_sources(connection, self._origin)
        with self._database.read() as connection:
            records = catalog.file_records(connection, self._origin)
        self._writer = SnapshotWriter(files)
        self._tree = Tree(self._folder, self._settings, WATCHED, self._writer.keep)
        self._tree.require(path for file, record in records.items() for path in code_of(file, record.inputs))
        self._ledger = Ledger(self._tree, setup_digest(self._settings), records)
        for file in records:
            self._timer.add(file, time.monotonic())
        self._step({""}, [])

    def _step(self, paths: set[str], results: list[ParsedFile]) -> None:
        with ExitStack() as stack:
            so_far = self._patiently(lambda: stack.enter_context(sweeps.held_off(self._database)), Unavailable)
            if so_far != self._sweeps:
                self._patiently(self._recall, Exception)
                self._sweeps = so_far
            self._update(paths, results, so_far)

    def _recall(self) -> None:
        with self._database.read() as connection:
            self._writer.build_on(catalog.latest_snapshot(connection, self._origin))

    def _update(self, paths: set[str], results: list[ParsedFile], sweeps_so_far: int) -> None:
        """Bring the tree, then the storage, then the database, then the shards up to date."""
        first = self._snapshot is None
        self._patiently(lambda: self._look(paths, results), Exception)
        changes, self._tree.changes = self._tree.changes, {}
        for path, entry in changes.items():
            self._writer.set(path, entry)
        update = Update(self._origin, self._patiently(self._writer.save, Exception))
        if first or self._tree.ignores.changed:
            self._tree.ignores.changed = False
            self._ledger.review({*self._ledger.records, *self._tree.dag_files()}, update)
        else:
            self._ledger.review(self._ledger.concerned(changes), update)
        if any(entry and path.endswith(".py") for path, entry in changes.items()):
            self._ledger.retry_broken(update)
        if results:
            known = self._patiently(lambda: self._circumstances(results), Unavailable)
            for parsed in results:
                self._consider(self._allowed(parsed, known), update, known.lost)
        has_news = update.snapshot != self._snapshot or update.records or update.errors or update.dag_ids()
        if has_news or (self._timings and time.monotonic() >= self._timings_at):
            self._patiently(lambda: self._commit(update, first, sweeps_so_far), Unavailable)
            self._snapshot = update.snapshot
        for file, record in update.records.items():
            if record is None:
                self._timer.remove(file)
        for file in sorted(update.owed):
            self._pool.submit(file, urgent=not first and len(update.owed) <= _URGENT_FILES)
        for file in sorted(update.worth_a_try):
            if file not in self._pool and self._tree.is_dag_file(file):
                self._pool.submit(file)

    def _look(self, paths: set[str], results: list[ParsedFile]) -> None:
        started = time.thread_time()
        self._tree.refresh(paths)
        if "" in paths:
            cost = 0 if self._snapshot is None else time.thread_time() - started
            self._scan_at = time.monotonic() + max(_SCAN_INTERVAL, cost / _SCAN_CPU_SHARE)
        for parsed in results:
            self._tree.require(code_of(parsed.file, parsed.inputs))
            self._tree.refresh(self._tree.differences(parsed.inputs))

    def _take_requests(self) -> None:
        files: list[str] = []
        with suppress(Unavailable):  # They can wait.
            with self._database.read() as connection:
                is_asked = catalog.has_parse_requests(connection)
            if is_asked:
                with catalog.writing(self._database) as connection:
                    files = catalog.take_parse_requests(connection, self._origin)
        for file in filter(self._tree.is_dag_file, files):
            self._requested.add(file)
            self._pool.submit(file, urgent=len(files) <= _URGENT_FILES)
        self._requests_at = time.monotonic() + _REQUEST_INTERVAL

    def _operators(self, file: str) -> list[str] | None:
        def read() -> list[str] | None:
            with self._database.read() as connection:
                return pipelines.operators_of(connection, Ownership.read(connection).team_of(self._origin, file))

        return self._patiently(read, Unavailable)

    def _circumstances(self, results: list[ParsedFile]) -> _Circumstances:
        dag_ids = [spec.dag_id for parsed in results for spec in parsed.specs]
        with self._database.read() as connection:
            lost, private = catalog.unpublished(connection, dag_ids), catalog.private_teams(connection)
            teams = catalog.teams_of(connection, dag_ids) if private else {}
            submitted = submissions.among(connection, list(lost))
            return _Circumstances(Ownership.read(connection), lost, submitted, private, teams)

    def _allowed(self, parsed: ParsedFile, known: _Circumstances) -> ParsedFile:
        team = known.ownership.team_of(self._origin, parsed.file)

        def is_taken(dag_id: str) -> bool:
            file = self._ledger.file_of(dag_id)  # It may not be stored yet.
            holder = known.ownership.team_of(self._origin, file) if file else known.teams.get(dag_id)
            return holder != team and holder in known.private

        parsed = without_trespass(parsed, self._folder, self._origin, known.ownership)
        parsed = without_takeover(parsed, self._folder, team, known.submitted)
        return without_private_ids(parsed, self._folder, is_taken)

    def _consider(self, parsed: ParsedFile, update: Update, lost: Collection[str]) -> None:
        file, now = parsed.file, time.monotonic()
        earlier = self._doubted.pop(file, None)
        if not self._tree.is_dag_file(file):
            self._timer.remove(file)
            return
        self._timer.imported(file, now, parsed.cpu_seconds, timed_out=parsed.timed_out)
        self._timings[file] = datetime.now(UTC), parsed.seconds
        if file in self._requested:
            self._requested.remove(file)
            self._timings_at = now  # Someone is waiting to see it.
        if differences := self._tree.differences(parsed.inputs):
            self._mismatches[file] += 1
            if self._mismatches[file] <= _STRICT_TRIES or self._tree.differences(code_of(file, parsed.inputs)):
                update.owed.add(file)
                return
            # Data that is never the same twice must not keep the file from being stored.
            parsed = replace(parsed, inputs={path: parsed.inputs[path] for path in parsed.inputs.keys() - differences})
        del self._mismatches[file]
        drifted = [spec for spec in self._drifted(parsed) if spec.dag_id not in lost]
        if drifted and earlier is None:
            self._doubted[file] = parsed
            self._timer.look_again(file, now, _SECOND_LOOK)
        else:
            noise = self._patiently(lambda: self._noise(earlier, drifted), Unavailable) if earlier else []
            self._ledger.accept(parsed, update, unchanged=noise, lost=lost)

    def _drifted(self, parsed: ParsedFile) -> list[DagSpec]:
        """The specs that have changed though the code has not."""
        if not self._ledger.is_current(parsed.file):
            return []
        record = self._ledger.records[parsed.file]
        if code_of(parsed.file, record.inputs) != code_of(parsed.file, parsed.inputs):
            return []
        return [spec for spec in parsed.specs if record.specs.get(spec.dag_id) not in (None, spec.digest())]

    def _noise(self, earlier: ParsedFile, drifted: Iterable[DagSpec]) -> list[str]:
        before = {spec.dag_id: spec for spec in earlier.specs}
        with self._database.read() as connection:
            return [
                spec.dag_id
                for spec in drifted
                if spec.dag_id in before
                and differs_only_by_noise(
                    dags.get_spec(connection, self._ledger.records[earlier.file].specs[spec.dag_id]),
                    before[spec.dag_id],
                    spec,
                )
            ]

    def _commit(self, update: Update, first: bool, sweeps_so_far: int) -> None:
        with catalog.writing(self._database) as connection:
            sweeps.confirm(connection, sweeps_so_far)
            update.write(connection, pause_new=self._settings.dags_are_paused_at_creation)
            catalog.save_timings(connection, update.origin, self._timings)
        self._timings, self._timings_at = {}, time.monotonic() + _TIMINGS_INTERVAL
        dag_ids = update.dag_ids()
        self._gateway.tell_all(DagsChanged(dag_ids=None if first or len(dag_ids) > _MAX_IDS_TOLD else tuple(dag_ids)))
        for problems in update.errors.values():
            for problem in problems:
                log.warning("%s", problem)

    def _patiently(self, act: Callable[[], T], outage: type[Exception]) -> T:
        """Try until it works. Each storage back end has errors of its own, so for those any error is an outage."""
        delay = 0.0
        while True:
            try:
                return act()
            except outage as error:
                if not delay:
                    log.warning("Changes to DAG files must wait: %s", error, exc_info=outage is not Unavailable)
            delay = min(2 * delay + 0.1, 2)
            if self._stop.wait(delay):
                raise Stopped

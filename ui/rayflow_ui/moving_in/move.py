"""An import from first to last. DAGs are paused before anything else, and unpaused after everything else."""

from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Literal

from rayflow.errors import BadInput, NotFound
from rayflow.states import DagRunType
from rayflow_actors.commands import SetPaused
from rayflow_actors.imported import Fate, is_mark
from rayflow_storage import dags, moving_in
from rayflow_ui.moving_in import history, source
from rayflow_ui.moving_in.belongings import Belongings, Sorted
from rayflow_ui.operations import dags as dag_operations
from rayflow_ui.operations.caller import Caller, Role, changes


@dataclass(frozen=True)
class Options:
    patterns: Collection[str] = ()
    since: datetime | None = None
    cut_over: bool = False
    existing: Literal["keep", "overwrite"] | None = None
    fail_unfinished: bool = False
    despite: Collection[str] = ()
    jobs: int = 4
    dry_run: bool = False


@dataclass
class DagReport:
    dag_id: str
    active_in_airflow: bool
    active_here: bool = False
    is_decided: bool = False  # Whether it runs here is no longer for Airflow to say.
    runs: Counter[Fate] = field(default_factory=Counter)
    unfinished: list[str] = field(default_factory=list)
    tasks_lacking: list[str] = field(default_factory=list)
    error: str | None = None


@dataclass
class Report:
    belongings: dict[str, Sorted]
    dags: list[DagReport]
    dags_lacking: list[str]
    obstacles: list[str]  # To a cut-over that was asked for.
    left_behind: list[str]  # After a cut-over: DAGs that Airflow ran, and that nothing runs now.

    @property
    def is_good(self) -> bool:
        is_complete = all(each.is_complete for each in self.belongings.values())
        return is_complete and not (self.obstacles or self.left_behind or any(dag.error for dag in self.dags))


@changes(Role.ADMIN)
def pause_for_import(caller: Caller, dag_id: str) -> None:
    caller.send(dag_id, SetPaused(dag_id=dag_id, paused=True))


@changes(Role.ADMIN)
def cut_over(caller: Caller, dag_id: str) -> None:
    caller.send(dag_id, SetPaused(dag_id=dag_id, paused=False))


_DECISIONS = [each.__name__ for each in (dag_operations.patch_dag, dag_operations.patch_dags, cut_over)]


class Move:
    def __init__(self, caller: Caller, airflow: source.Airflow, options: Options) -> None:
        """Reads which DAGs there are, so that a wrong address, login or pattern is found before anything starts."""
        self._caller, self._airflow, self._options = caller, airflow, options
        self._theirs = _chosen(airflow.dags(), options.patterns)

    def carry_out(self, on_dag: Callable[[int, int], None]) -> Report:
        """`on_dag` is told how many DAGs are done, of how many."""
        options, ours = self._options, self._ours()
        reports = [self._hold(dag, ours[dag.dag_id]) for dag in self._theirs if dag.dag_id in ours]
        lacking = [dag for dag in self._theirs if dag.dag_id not in ours]
        overwrite = options.existing == "overwrite"
        belongings = Belongings(self._caller, self._airflow, overwrite=overwrite, dry_run=options.dry_run).bring()
        # Asked before the history is read, which is final only if the scheduler had stopped by then.
        obstacles = self._obstacles(belongings) if options.cut_over else []
        is_cutting_over = options.cut_over and not obstacles

        def bring(report: DagReport) -> None:
            self._bring(report, ours[report.dag_id], fail_unfinished=is_cutting_over and options.fail_unfinished)

        pool = ThreadPoolExecutor(options.jobs)
        try:
            for done, _ in enumerate(pool.map(bring, reports), 1):
                on_dag(done, len(reports))
        finally:
            pool.shutdown(cancel_futures=True)
        left_behind = []
        if is_cutting_over:
            left_behind = self._unpause(reports) + [dag.dag_id for dag in lacking if dag.is_active]
        return Report(belongings, reports, [dag.dag_id for dag in lacking], obstacles, sorted(left_behind))

    def _ours(self) -> dict[str, dags.Dag]:
        ids = [dag.dag_id for dag in self._theirs]
        with self._caller.read() as connection:
            pages = [dags.get_many(connection, ids[at : at + 1000]) for at in range(0, len(ids), 1000)]
        return {dag.dag_id: dag for page in pages for dag in page if not dag.is_stale}

    def _hold(self, theirs: source.Dag, ours: dags.Dag) -> DagReport:
        """A DAG that is active here only because it was born so is paused. One that has been moved is left alone."""
        report = DagReport(ours.dag_id, theirs.is_active, not ours.is_paused)
        with self._caller.read() as connection:
            report.is_decided = moving_in.has_event(connection, ours.dag_id, _DECISIONS)
            if report.active_here and not report.is_decided:
                runs = moving_in.runs_of(connection, ours.dag_id)
                report.is_decided = any(run.run_type != DagRunType.MANUAL and not is_mark(run.mark) for run in runs)
        if report.active_here and not report.is_decided:
            report.active_here = False
            if not self._options.dry_run:
                pause_for_import(self._caller, ours.dag_id)
        return report

    def _obstacles(self, belongings: dict[str, Sorted]) -> list[str]:
        options, found = self._options, []
        if "scheduler" not in options.despite and self._airflow.is_scheduling():
            found.append("Airflow's scheduler is alive, so both would run the DAGs. Stop it, and wait for 30 seconds.")
        if "secrets" not in options.despite and any(one.missing or not one.is_complete for one in belongings.values()):
            found.append("Variables, connections or pools are missing. Import them, or pass --despite secrets.")
        if options.existing is None and any(one.different for one in belongings.values()):
            found.append("Some values differ. Choose with --existing overwrite or --existing keep.")
        return found

    def _bring(self, report: DagReport, ours: dags.Dag, *, fail_unfinished: bool) -> None:
        caller, airflow, dag_id = self._caller, self._airflow, report.dag_id
        try:
            our_tasks = {task.task_id for task in caller.backend.spec(ours.version.spec_digest).tasks}
            report.tasks_lacking = sorted(airflow.task_ids(dag_id) - our_tasks)
            theirs = airflow.runs(dag_id, self._options.since)
            with caller.read() as connection:
                stored = moving_in.runs_of(connection, dag_id)
            found = history.compare(theirs, stored, fail_unfinished=fail_unfinished)
            report.runs, report.unfinished = found.expected, found.unfinished
            if (found.wanted or found.last) and not self._options.dry_run:
                report.runs = history.import_history(caller, dag_id, airflow, found)
        except BadInput as error:  # About this DAG alone. If either side is away, the whole import stops.
            report.runs, report.error = Counter(), str(error)

    def _unpause(self, reports: list[DagReport]) -> list[str]:
        """Returns those that stay paused, though Airflow ran them."""
        waiting = [report for report in reports if report.active_in_airflow and not report.active_here]
        for report in waiting:
            if not (report.is_decided or report.error or report.unfinished):
                report.active_here = True
                if not self._options.dry_run:
                    cut_over(self._caller, report.dag_id)
        return [report.dag_id for report in waiting if not report.active_here]


def _chosen(every: list[source.Dag], patterns: Collection[str]) -> list[source.Dag]:
    for pattern in patterns:
        if not any(fnmatchcase(dag.dag_id, pattern) for dag in every):
            raise NotFound(f"Airflow has no DAG that matches {pattern!r}.")
    chosen = (dag for dag in every if not patterns or any(fnmatchcase(dag.dag_id, each) for each in patterns))
    return list({dag.dag_id: dag for dag in chosen}.values())

"""What people do to runs by hand. Each of these commands has a turn to itself, so the database is current for it."""

from copy import copy

from rayflow.errors import BadInput, Conflict, NotFound
from rayflow.rules import surgery
from rayflow.rules.instances import Instance
from rayflow.rules.run import Changes, Run
from rayflow.states import FINISHED, DagRunState
from rayflow.states import TaskInstanceState as State
from rayflow_actors import commands
from rayflow_actors.commands import Selection, Touched
from rayflow_actors.shard.attempts import check_xcom_key
from rayflow_actors.shard.desk import Desk, now, storable
from rayflow_actors.shard.live import LiveRun
from rayflow_actors.shard.runs import Runs
from rayflow_actors.shard.workers import Workers
from rayflow_storage import deleting, instances, xcoms
from rayflow_storage.dags import Version


class Hand:
    def __init__(self, desk: Desk, runs: Runs, workers: Workers) -> None:
        self._desk, self._runs, self._workers = desk, runs, workers

    def clear(self, request: commands.Clear) -> list[Touched]:
        latest = self._desk.dag(request.dag_id).version if request.on_latest_version else None
        return [
            touched
            for live in self._open_all(request.dag_id, request.run_ids)
            for touched in _named(live, self.clear_run(live, request.selection, latest, dry_run=request.dry_run))
        ]

    def clear_run(
        self, live: LiveRun, selection: Selection, version: Version | None, *, dry_run: bool = False
    ) -> list[Instance]:
        """With a version, the run moves to it first, and so gains and loses tasks."""
        run, changes, date = live.run, Changes(), live.row.logical_date
        gains: set[str] = set()
        if version:
            # On copies first: a run in which nothing is chosen stays as it is.
            graph = self._desk.graph(version.spec_digest)
            named = {task_id for task_id, _ in selection.tasks or ()}
            new = set() if live.row.is_partial else graph.nodes.keys() - run.graph.nodes.keys()
            gains = set(graph.nodes) if selection == Selection() else named | new
            run = Run(graph, surgery.move([copy(one) for one in run.instances], graph, date, Changes(), gains))
        chosen = _select(run, selection, with_setups=True)
        if dry_run or not chosen:
            return chosen
        if version:
            run = Run(run.graph, surgery.move(list(live.run.instances), run.graph, date, changes, gains))
            live.row.is_partial &= selection != Selection()
            chosen = _select(run, selection, with_setups=True)
            live.row.version_id, live.row.snapshot, live.code = version.id, version.code.snapshot, version.code
        run_again(self._runs, live, run, chosen, changes)
        return chosen

    def mark(self, request: commands.Mark) -> list[Touched]:
        if request.state not in FINISHED:
            raise BadInput(f"An instance can be marked success, failed or skipped, not {request.state}.")
        touched = []
        for live in self._open_all(request.dag_id, request.run_ids):
            chosen = [one for one in _select(live.run, request.selection) if one.state is not request.state]
            touched += _named(live, chosen)
            if chosen and not request.dry_run:
                self._mark(live, chosen, request.state)
        return touched

    def mark_run(self, request: commands.MarkRun) -> None:
        live = self._runs.open(request.dag_id, request.run_id)
        row, everything = live.row, list(live.run.instances)
        match request.state:
            case DagRunState.SUCCESS:
                is_under_way = row.state is DagRunState.RUNNING
                spared = {one for one in everything if is_under_way and surgery.is_owed_teardown(one)}
                chosen = [one for one in everything if one.state is not State.SUCCESS and one not in spared]
                self._mark(live, chosen, State.SUCCESS)
            case DagRunState.FAILED if row.ended_at:
                row.state, row.error = DagRunState.FAILED, storable(request.reason) or row.error
                self._runs.save(live)
            case DagRunState.FAILED:
                self._runs.cancel(live, storable(request.reason) or "The run was marked as failed.")
            case DagRunState.QUEUED if row.ended_at:
                self._runs.rework(live, live.run.graph, everything, Changes())
            case DagRunState.RUNNING:
                raise BadInput("A run can be marked queued, success or failed, not running.")

    def set_note(self, request: commands.SetNote) -> None:
        live = self._runs.open(request.dag_id, request.run_id)
        live.row.note = request.note and storable(request.note)
        self._runs.save(live)

    def set_notes(self, request: commands.SetNotes) -> None:
        live, note = self._runs.open(request.dag_id, request.run_id), request.note and storable(request.note)
        for instance in surgery.select(live.run, request.instances):
            instances.save_note(self._desk.batch, live.row.key, instance, note)

    def set_xcom(self, request: commands.SetXCom) -> None:
        check_xcom_key(request.key)
        live = self._runs.open(request.dag_id, request.run_id)
        whose = instances.key_of(live.row.key, _find(live, request.task_id, request.map_index))
        xcoms.save(self._desk.batch, whose, request.key, request.value, now())
        if not live.row.ended_at:
            live.row.clear_number += 1  # Workers remember a run's XComs until this changes.
            self._runs.save(live)

    def delete_runs(self, request: commands.DeleteRuns) -> list[int]:
        desk, exiting = self._desk, self._workers.run_keys()
        idle = deleting.idle_runs(desk.connection, desk.partitions, request.run_keys)
        doomed = [(key, dag_id, run_id) for key, dag_id, run_id in idle if key not in exiting]
        for key, dag_id, run_id in doomed:
            deleting.delete_run(desk.batch, key)
            self._runs.forget_deleted(dag_id, run_id)
        return [key for key, _, _ in doomed]

    def _open_all(self, dag_id: str, run_ids: tuple[str, ...]) -> list[LiveRun]:
        """All before any is changed, so that an unknown id changes nothing."""
        return [self._runs.open(dag_id, run_id) for run_id in dict.fromkeys(run_ids)]

    def _mark(self, live: LiveRun, chosen: list[Instance], state: State) -> None:
        if live.row.state is DagRunState.RUNNING and surgery.mark_in_place(live.run, chosen, state, now()):
            return self._runs.go_on(live)
        changes = Changes()
        self._runs.amend(live, surgery.mark(live.run, chosen, state, now(), changes), changes)


def run_again(runs: Runs, live: LiveRun, run: Run, chosen: list[Instance], changes: Changes) -> None:
    """Clear instances of `run`, which is the live run's own or what a move to another version has made of it."""
    runs.rework(live, run.graph, surgery.clear(run, chosen, now(), changes), changes)


def delete_dag(desk: Desk, dag_id: str) -> None:
    desk.dag(dag_id)
    if deleting.has_runs(desk.connection, dag_id):
        raise Conflict(f"DAG {dag_id!r} still has runs.")
    deleting.delete_dag(desk.connection, desk.batch, dag_id)
    desk.forget_dag(dag_id)


def _select(run: Run, selection: Selection, *, with_setups: bool = False) -> list[Instance]:
    chosen = surgery.select(
        run, selection.tasks, upstream=selection.upstream, downstream=selection.downstream, with_setups=with_setups
    )
    return [one for one in chosen if selection.states is None or one.state in selection.states]


def _named(live: LiveRun, chosen: list[Instance]) -> list[Touched]:
    return [Touched(run_id=live.row.run_id, task_id=one.task_id, map_index=one.map_index) for one in chosen]


def _find(live: LiveRun, task_id: str, map_index: int) -> Instance:
    for instance in surgery.select(live.run, [(task_id, map_index)]):
        return instance
    which = f"{task_id!r}" + (f" with map index {map_index}" if map_index != -1 else "")
    raise NotFound(f"Run {live.row.run_id!r} has no instance of task {which}.")

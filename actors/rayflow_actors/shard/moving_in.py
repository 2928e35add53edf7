"""Taking in runs that another scheduler has finished. Like a change by hand, it has a turn to itself."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec.structs import asdict, replace

from rayflow.rules.graph import Graph
from rayflow.rules.instances import Instance
from rayflow.states import TaskInstanceState as State
from rayflow_actors import imported
from rayflow_actors.imported import Fate, ImportRuns, PastInstance, PastRun
from rayflow_actors.shard.desk import Desk, storable
from rayflow_actors.shard.runs import Runs
from rayflow_storage import dags, instances, runs
from rayflow_storage.runs import RunRow

_WORST_FIRST = (State.FAILED, State.UPSTREAM_FAILED, None, State.SUCCESS, State.SKIPPED)


def commands(desk: Desk, live_runs: Runs) -> dict[type, Callable[[Any], object]]:
    return {ImportRuns: _MovingIn(desk, live_runs).import_runs}


class _MovingIn:
    def __init__(self, desk: Desk, live_runs: Runs) -> None:
        self._desk, self._runs = desk, live_runs

    def import_runs(self, request: ImportRuns) -> list[Fate]:
        desk, dag = self._desk, self._desk.dag(request.dag_id)
        fates = [self._take_in(dag, run) for run in request.runs]
        if request.last and (dag.last is None or dag.last.run_after < request.last.run_after):
            dag.last, dag.next, dag.planned_version_id = request.last, None, None
            dags.save_plan(desk.batch, dag)
        desk.review_next_turn(dag.dag_id)  # For its next run, and for those that wait for their past.
        return fates

    def _take_in(self, dag: dags.Dag, run: PastRun) -> Fate:
        desk = self._desk
        old = self._runs.in_the_way(dag.dag_id, run.run_id, run.logical_date)
        stale = self._as_imported(old) if old else []
        if stale is None:
            return "kept"
        fitted = list(_fitted(run.instances, desk.graph(dag.version.spec_digest)))
        mark = imported.mark(run, _outcomes(instance for instance, _ in fitted))
        if old and old.requested_by_attempt == mark:
            return "unchanged"
        fields: dict[str, Any] = asdict(run) | {"note": (old and old.note) or run.note, "requested_by_attempt": mark}
        del fields["instances"]
        fields = {name: storable(value) if type(value) is str else value for name, value in fields.items()}
        key = old.key if old else desk.new_key()
        fields |= {"version_id": dag.version.id, "snapshot": dag.version.code.snapshot}
        runs.save(desk.batch, RunRow(key=key, dag_id=dag.dag_id, **fields))
        for instance in stale:
            instances.delete(desk.batch, key, instance)
        for instance, past in fitted:
            instances.save(desk.batch, key, instance, past.map_label and storable(past.map_label))
            if past.note:
                instances.save_note(desk.batch, key, instance, storable(past.note))
        if old:
            self._runs.forget_deleted(dag.dag_id, old.run_id)
        return "updated" if old else "added"

    def _as_imported(self, row: RunRow) -> list[Instance] | None:
        """A run's instances, if an import brought it and nobody has cleared or marked it since."""
        desk, mark = self._desk, row.requested_by_attempt
        if not (mark and imported.is_mark(mark)) or row.clear_number:
            return None
        graph = desk.graph(dags.get_version(desk.connection, row.version_id).spec_digest)
        stored = list(instances.load(desk.connection, row.key, graph))
        return stored if mark.endswith(imported.outcome(row.state, _outcomes(stored))) else None


def _outcomes(of: Iterable[Instance]) -> Iterator[tuple[str, int, str | None, int]]:
    return ((one.task_id, one.map_index, one.state, one.try_number) for one in of)


def _fitted(given: Iterable[PastInstance], graph: Graph) -> Iterator[tuple[Instance, PastInstance]]:
    """Those of tasks that the DAG has. Of a task that is now mapped otherwise, the worst stands for all."""
    families: defaultdict[str, list[PastInstance]] = defaultdict(list)
    for past in given:
        families[past.task_id].append(past)
    for task_id, family in families.items():
        if (node := graph.nodes.get(task_id)) is None:
            continue
        if len(node.scopes) != 1 or sorted(past.map_index for past in family) != list(range(len(family))):
            worst = min(family, key=lambda past: _WORST_FIRST.index(past.state))
            family = [replace(worst, map_index=-1, map_label=None)]
        for past in family:
            fields: dict[str, Any] = asdict(past) | {"host": past.host and storable(past.host)}
            del fields["task_id"], fields["map_label"], fields["note"]
            yield Instance(node, (past.map_index,) if past.map_index >= 0 else (), **fields), past

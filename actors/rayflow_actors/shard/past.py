"""Holding tasks back until the previous run has done its part."""

from collections.abc import Callable, Iterable
from weakref import WeakKeyDictionary, WeakSet

from rayflow.rules.graph import Node
from rayflow.rules.instances import Instance
from rayflow.rules.past import waits_for_past
from rayflow_actors.shard.desk import Desk, now
from rayflow_actors.shard.live import LiveRun
from rayflow_actors.shard.runs import Runs
from rayflow_storage import instances, runs


class Past:
    def __init__(self, desk: Desk, live_runs: Runs) -> None:
        self._desk = desk
        self._runs = live_runs
        self._successors: WeakKeyDictionary[LiveRun, WeakSet[LiveRun]] = WeakKeyDictionary()

    def review(self, dag_id: str) -> None:
        """Find the run before each one that is held back. Runs of the DAG have come, gone or been changed."""
        dag = self._runs.dags.get(dag_id)
        held = [live for live in dag.running if live.run.held] if dag else []
        if held and self._runs.has_uncommitted(dag_id):
            self._desk.review_next_turn(dag_id)
            return
        for live in held:
            self._release(live, list(live.run.held), self._went_well_before(live))

    def follow(self, live: LiveRun, finished: Instance) -> None:
        for successor in self._successors.get(live, ()) if self._successors else ():
            if node := successor.run.graph.nodes.get(finished.task_id):
                self._release(successor, [node, *node.upstream], _went_well_in(live))

    def _went_well_before(self, live: LiveRun) -> Callable[[str], bool]:
        row = runs.previous(self._desk.connection, live.row, scheduled_only=live.spec.schedule.catchup)
        if row is None:
            return lambda _: True
        if previous := self._runs.live(row.dag_id, row.run_id):
            self._successors.setdefault(previous, WeakSet()).add(live)
            return _went_well_in(previous)
        bad = instances.tasks_that_did_not_go_well(self._desk.connection, row.key)
        return lambda task_id: task_id not in bad

    def _release(self, live: LiveRun, nodes: Iterable[Node], went_well: Callable[[str], bool]) -> None:
        for node in nodes:
            if node in live.run.held and not waits_for_past(node, went_well):
                live.run.release(node, now())
                self._runs.unsettled[live] = None


def _went_well_in(live: LiveRun) -> Callable[[str], bool]:
    def went_well(task_id: str) -> bool:
        node = live.run.graph.nodes.get(task_id)
        return node is None or not ((tally := live.run.instances.of_task(node)).unfinished or tally.bad)

    return went_well

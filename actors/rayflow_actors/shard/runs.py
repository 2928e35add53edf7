"""The life of a run: created, started when its DAG has room, ended."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from rayflow.errors import Conflict
from rayflow.protocol import scratch_paths
from rayflow.protocol.work import DagCallback
from rayflow.rules import alerts, scratch, surgery
from rayflow.rules.graph import Graph
from rayflow.rules.instances import Instance
from rayflow.rules.run import Changes, Run, first_instances
from rayflow.states import FINISHED, DagRunState
from rayflow.states import TaskInstanceState as State
from rayflow_actors import cluster
from rayflow_actors.messages import RunEnded
from rayflow_actors.shard.desk import Desk, now
from rayflow_actors.shard.jobs import Jobs
from rayflow_actors.shard.live import LiveDag, LiveRun
from rayflow_storage import dags, instances, runs
from rayflow_storage.runs import RunRow


class Runs:
    def __init__(self, desk: Desk, jobs: Jobs) -> None:
        self.dags: dict[str, LiveDag] = {}
        self.unsettled: dict[LiveRun, None] = {}  # Their rules have changes that nobody has taken yet.
        self.to_refollow: dict[LiveRun, None] = {}  # Each of their instances must be looked at, changed or not.
        self._desk = desk
        self._jobs = jobs
        self._new: dict[str, list[RunRow]] = {}  # By DAG, until they are committed.
        # Ended, but still held: until the commit, or by a task that is exiting. A second copy would not see that task.
        self._ended: WeakValueDictionary[tuple[str, str], LiveRun] = WeakValueDictionary()
        self._uncommitted: list[LiveRun] = []

    def live(self, dag_id: str, run_id: str) -> LiveRun | None:
        return self.dags[dag_id].runs.get(run_id) if dag_id in self.dags else None

    def unfinished(self, dag_id: str, run_id: str) -> LiveRun:
        if live := self.live(dag_id, run_id):
            return live
        runs.get(self._desk.connection, dag_id, run_id)
        raise Conflict(f"Run {run_id!r} of DAG {dag_id!r} has ended.")

    def has_uncommitted(self, dag_id: str) -> bool:
        """Whether the database lacks some of the DAG's runs."""
        return dag_id in self._new

    def in_the_way(self, dag_id: str, run_id: str, logical_date: datetime | None) -> RunRow | None:
        """A run that has this id or logical date, stored or created in this turn."""
        for row in self._new.get(dag_id, ()):
            if row.run_id == run_id or (logical_date and row.logical_date == logical_date):
                return row
        return runs.in_the_way(self._desk.connection, dag_id, run_id, logical_date)

    def create(self, dag_id: str, version: dags.Version, only: Collection[str] | None = None, **fields: Any) -> LiveRun:
        """Queue a new run, of all tasks or `only` some. `fields` are those of `RunRow`."""
        desk = self._desk
        graph = desk.graph(version.spec_digest)
        fields |= {"version_id": version.id, "snapshot": version.code.snapshot}
        row = RunRow(key=desk.new_key(), dag_id=dag_id, queued_at=now(), is_partial=only is not None, **fields)
        self._set_alerts(row, graph)
        self._new.setdefault(dag_id, []).append(row)
        desk.after_commit(self._new.clear)
        fresh = [one for one in first_instances(graph, row.logical_date) if only is None or one.task_id in only]
        live = self._take_up(self._build(row, version, graph, fresh, Changes(changed=dict.fromkeys(fresh))))
        self.save(live)
        return live

    def restore(self, row: RunRow) -> LiveRun:
        """Take up a stored run as it is."""
        return self._take_up(self._load(row))

    def open(self, dag_id: str, run_id: str) -> LiveRun:
        """Any run, to be changed by hand. One that has ended is not live until `rework` takes it up."""
        live = self.live(dag_id, run_id) or self._ended.get((dag_id, run_id))
        return live or self._keep_ended(self._load(runs.get(self._desk.connection, dag_id, run_id)))

    def forget_deleted(self, dag_id: str, run_id: str) -> None:
        self._ended.pop((dag_id, run_id), None)
        self._desk.review_next_turn(dag_id)  # A later run may have been waiting for it.

    def _keep_ended(self, live: LiveRun) -> LiveRun:
        self._ended[live.row.dag_id, live.row.run_id] = live
        self._uncommitted.append(live)
        self._desk.after_commit(self._uncommitted.clear)
        return live

    def _load(self, row: RunRow) -> LiveRun:
        desk = self._desk
        version = dags.get_version(desk.connection, row.version_id, row.snapshot)
        graph = desk.graph(version.spec_digest)
        return self._build(row, version, graph, instances.load(desk.connection, row.key, graph), Changes())

    def rework(self, live: LiveRun, graph: Graph, reworked: list[Instance], changes: Changes) -> None:
        """Go on with instances that have been changed by hand. A run that had ended is queued again."""
        row = live.row
        if graph is not live.run.graph:
            live.former_graphs += (live.run.graph,)
        live.run = self._rules(graph, reworked, changes)
        if row.ended_at:
            row.state, row.queued_at, row.started_at, row.ended_at = DagRunState.QUEUED, now(), None, None
            row.ignores_pause, row.backfill_id = False, None
        self._take_up(live)
        self.go_on(live)

    def go_on(self, live: LiveRun) -> None:
        """A live run has been changed by hand."""
        row = live.row
        row.clear_number, row.error, row.remade = row.clear_number + 1, None, None
        self.unsettled[live] = None
        self.save(live)

    def remake(self, live: LiveRun, consumer: Instance, path: str) -> str | None:
        """Run again what made a lost scratch value, and all after it. Else say why that cannot be done."""
        run_key, producer = scratch_paths.origin(path) or (None, "")
        row, remade = live.row, live.row.remade or {}
        if run_key != row.key or consumer not in (chosen := scratch.affected(live.run, producer)):
            return "Only a task that is upstream in the same run can be run again for its scratch value."
        if row.error:
            return "The run is being stopped, so it is not made again."
        if remade.get(producer, 0) >= scratch.REMAKES:
            return f"Task {producer!r} has run again {scratch.REMAKES} times for that. Let it store its value instead."
        changes = live.run.take_changes()
        self.rework(live, live.run.graph, scratch.remake(live.run, chosen, producer, now(), changes), changes)
        row.remade = remade | {producer: remade.get(producer, 0) + 1}
        self.save(live)
        return None

    def amend(self, live: LiveRun, amended: list[Instance], changes: Changes) -> None:
        """Like `rework`, except that a run which is not running and has nothing left to run only takes its verdict."""
        run, row = self._rules(live.run.graph, amended, changes), live.row
        if run.verdict is None or row.state is DagRunState.RUNNING:
            return self.rework(live, run.graph, amended, changes)
        if row.state is DagRunState.QUEUED:
            live.run = run
            return self.start(live)
        live.run, row.state, row.error = run, run.verdict, None
        self.unsettled[live] = None
        self.save(live)
        self._desk.review_next_turn(row.dag_id)

    def _rules(self, graph: Graph, of: Iterable[Instance], changes: Changes) -> Run:
        return Run(graph, of, changes=changes, max_map_length=self._desk.settings.max_map_length)

    def _build(
        self, row: RunRow, version: dags.Version, graph: Graph, of: Iterable[Instance], changes: Changes
    ) -> LiveRun:
        return LiveRun(row, version.code, self._rules(graph, of, changes), self._live_dag(row.dag_id))

    def _live_dag(self, dag_id: str) -> LiveDag:
        if live_dag := self.dags.get(dag_id):
            return live_dag
        dag = self._desk.dag(dag_id)
        return LiveDag(dag.is_paused, dag.team)

    def _take_up(self, live: LiveRun) -> LiveRun:
        row = live.row
        live.dag = self.dags[row.dag_id] = self._live_dag(row.dag_id)
        live.dag.runs[row.run_id] = live
        self.unsettled[live] = self._desk.to_review[row.dag_id] = None
        for name, due in row.alerts.items():
            self._desk.timers.set((live, name), datetime.fromtimestamp(due, UTC), self._alert)
        if row.state is DagRunState.QUEUED:
            live.dag.queued[live] = None
        else:
            self._begin(live)
            self.to_refollow[live] = None
        return live

    def save(self, live: LiveRun) -> None:
        live.forget_info()
        runs.save(self._desk.batch, live.row)

    # Starting

    def start_queued(self, dag: dags.Dag, max_active_runs: int) -> None:
        live_dag = self.dags.get(dag.dag_id)
        if live_dag is None:
            return
        if (live_dag.is_paused, live_dag.team) != (dag.is_paused, dag.team):
            live_dag.is_paused, live_dag.team = dag.is_paused, dag.team
            self.to_refollow |= live_dag.running
        moment = now()
        room = 0 if dag.is_paused else max_active_runs - len(live_dag.running) + len(live_dag.backfilling)
        starting: list[LiveRun] = []
        for live in live_dag.queued:
            if len(starting) >= room:
                break
            if live.row.run_after <= moment:
                starting.append(live)
            else:
                self._desk.timers.set((live, "start"), live.row.run_after, self._review)
        for live in starting:
            self.start(live)

    def start(self, live: LiveRun, backfill_id: int | None = None) -> None:
        del live.dag.queued[live]
        live.row.state, live.row.started_at, live.row.backfill_id = DagRunState.RUNNING, now(), backfill_id
        self.save(live)
        self._begin(live)
        if "running" in live.spec.callbacks:
            self._jobs.add(DagCallback(code=live.code, run=live.info, event="running", reason="started"), live.row.key)

    def _begin(self, live: LiveRun) -> None:
        graph, row = live.run.graph, live.row
        live.dag.running[live] = None
        if row.backfill_id:
            live.dag.backfilling[live] = None
        looking_back = graph.looking_back if row.logical_date and not row.ignores_pause else ()
        live.run.begin(now(), held=looking_back)  # `Past` lets them go once it has seen the previous run.
        self.unsettled[live] = None
        if looking_back:
            self._desk.review_next_turn(row.dag_id)
        if row.started_at and live.spec.dagrun_timeout:
            self._desk.timers.set((live, "timeout"), row.started_at + live.spec.dagrun_timeout, self._time_out)

    def _review(self, key: tuple[LiveRun, str]) -> None:
        self._desk.to_review[key[0].row.dag_id] = None

    # Ending

    def cancel(self, live: LiveRun, reason: str) -> None:
        self._abort(live, reason, State.FAILED, tear_down=live.row.state is DagRunState.RUNNING)

    def _abort(self, live: LiveRun, reason: str, started: State, *, tear_down: bool) -> None:
        live.row.error = reason
        live.run.abort(reason, now(), started=started, tear_down=tear_down)
        self.unsettled[live] = None
        self.save(live)

    def _time_out(self, key: tuple[LiveRun, str]) -> None:
        live = key[0]
        reason = f"The run took longer than its dagrun_timeout of {live.spec.dagrun_timeout}."
        self._abort(live, reason, State.SKIPPED, tear_down=False)

    def end_if_over(self, live: LiveRun) -> None:
        row = live.row
        verdict = live.run.verdict
        if verdict is None or row.ended_at or (row.state is DagRunState.QUEUED and row.error is None):
            return
        row.state, row.ended_at = DagRunState.FAILED if row.error else verdict, now()
        self._call_back(live)
        self._drop_alerts(live)
        self.save(live)
        self.forget(live)
        self._desk.tell(cluster.DISPATCHER, RunEnded(run_key=row.key))
        if row.state is DagRunState.FAILED and live.spec.max_consecutive_failed_dag_runs:
            self._pause_after_failures(live)

    def forget(self, live: LiveRun) -> None:
        for name in ("start", "timeout", *live.row.alerts):
            self._desk.timers.cancel((live, name))
        live.dag.queued.pop(live, None)
        live.dag.running.pop(live, None)
        live.dag.backfilling.pop(live, None)
        del live.dag.runs[live.row.run_id]
        if not live.dag.runs:
            del self.dags[live.row.dag_id]
        self._keep_ended(live)
        if live.dag.runs or live.row.backfill_id or not live.dag.waits_only_for_time:
            self._desk.review_next_turn(live.row.dag_id)

    def _call_back(self, live: LiveRun) -> None:
        failed = live.row.state is DagRunState.FAILED
        if ("failure" if failed else "success") not in live.spec.callbacks:
            return
        telling = [one for one in live.run.instances if one.state is (State.FAILED if failed else State.SUCCESS)]
        last = max(telling, key=lambda one: one.ended_at or live.row.queued_at, default=None)
        callback = DagCallback(
            code=live.code,
            run=live.row.info(),
            event="failure" if failed else "success",
            reason=(live.row.error or "task_failure") if failed else "success",
            task_ids=(last.task_id,) if last else (),
        )
        self._jobs.add(callback, live.row.key)

    def _pause_after_failures(self, live: LiveRun) -> None:
        desk, needed = self._desk, live.spec.max_consecutive_failed_dag_runs
        ended = {row.key: row for row in (*runs.latest_ended(desk.connection, live.row.dag_id, needed), live.row)}
        latest = sorted(ended.values(), key=lambda row: (row.run_after, row.key))[-needed:]
        if live.row in latest and sum(row.state is DagRunState.FAILED for row in latest) == needed:
            desk.dag(live.row.dag_id).is_paused = True
            dags.save_paused(desk.batch, live.row.dag_id, True)

    # Deadlines and SLAs

    def _set_alerts(self, row: RunRow, graph: Graph) -> None:
        def durations(count: int) -> list[timedelta]:
            return runs.durations(self._desk.connection, row.dag_id, count)

        row.alerts = {name: due.timestamp() for name, due in alerts.due_times(graph.spec, row.info(), durations)}

    def _alert(self, key: tuple[LiveRun, str]) -> None:
        live, name = key
        self._raise_alert(live, name, live.row.key)
        self.save(live)

    def _raise_alert(self, live: LiveRun, name: str, run_key: int | None) -> None:
        due = datetime.fromtimestamp(live.row.alerts.pop(name), UTC)
        callback = partial(DagCallback, code=live.code, run=live.row.info(), due=due)
        kind, _, which = name.partition(":")
        if kind == alerts.DEADLINE:
            self._jobs.add(callback(event="deadline", deadline=int(which)), run_key)
        elif any(_was_unfinished(one, due) for one in surgery.select(live.run, [(which, None)])):
            self._jobs.add(callback(event="sla_miss", task_ids=(which,)), run_key)

    def _drop_alerts(self, live: LiveRun) -> None:
        for name, due in list(live.row.alerts.items()):
            self._desk.timers.cancel((live, name))
            if due <= now().timestamp():
                self._raise_alert(live, name, live.row.key)
            elif live.row.state is DagRunState.FAILED and name.startswith(alerts.DEADLINE):
                self._raise_alert(live, name, None)  # A failed run misses its deadline too, when that comes.
        live.row.alerts = {}


def _was_unfinished(instance: Instance, moment: datetime) -> bool:
    return instance.state not in FINISHED or (instance.ended_at or moment) > moment

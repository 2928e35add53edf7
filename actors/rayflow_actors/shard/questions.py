"""What running code asks about runs, instances and XComs."""

from rayflow.errors import BadInput, Stale
from rayflow.protocol.requests import (
    AssetEventInfo,
    FindAssetEvents,
    FindInstances,
    FindRuns,
    FindTasks,
    InstanceInfo,
    ListXComs,
    PullXComs,
    PushXCom,
)
from rayflow.protocol.work import RunInfo, Value
from rayflow_actors.shard.attempts import check_xcom_key
from rayflow_actors.shard.desk import Desk, now
from rayflow_actors.shard.live import Caller
from rayflow_actors.shard.runs import Runs
from rayflow_storage import asset_events, instances, runs, xcoms


class Questions:
    """Whatever a caller can know of has been committed, so the database has all the answers, for any shard's DAGs."""

    def __init__(self, desk: Desk, live_runs: Runs) -> None:
        self._desk = desk
        self._runs = live_runs

    def push_xcom(self, request: PushXCom, caller: Caller) -> None:
        check_xcom_key(request.key)
        if caller.writes is None:
            raise Stale("XComs can be pushed only by a task's current attempt.")
        xcoms.save(self._desk.batch, caller.writes, request.key, request.value, now())

    def list_xcoms(self, request: ListXComs, caller: Caller) -> list[int]:
        found = self._run(request, caller)
        if found is None:
            return []
        run_key, run = found
        live = self._runs.live(run.dag_id, run.run_id)
        node = live and live.run.graph.nodes.get(request.task_id)
        if not (live and node and len(node.scopes) > 1):
            bounds = request.within[:1] * 2
            return xcoms.indexes(self._desk.connection, run_key, request.task_id, request.key, *bounds)
        # In nested mapping, only the paths tell which indexes are meant, and in what order.
        ordered = [instance.map_index for instance in live.run.instances.under(node, request.within)]
        span = min(ordered, default=0), max(ordered, default=0)
        present = set(xcoms.indexes(self._desk.connection, run_key, request.task_id, request.key, *span))
        return [index for index in ordered if index in present]

    def pull_xcoms(self, request: PullXComs, caller: Caller) -> dict[int, Value]:
        connection = self._desk.connection
        if request.include_prior_dates and caller.run and caller.run.logical_date:
            dag_id, until = request.dag_id or caller.run.dag_id, caller.run.logical_date
            run_key = xcoms.latest_run_with(connection, dag_id, request.task_id, request.key, until)
        else:
            run_key, _ = self._run(request, caller) or (None, None)
        return xcoms.pull(connection, run_key, request.task_id, request.key, request.map_indexes) if run_key else {}

    def find_runs(self, request: FindRuns, _: Caller) -> list[RunInfo]:
        self._desk.dag(request.dag_id)
        return [row.info() for row in runs.find(self._desk.connection, request)]

    def find_instances(self, request: FindInstances, _: Caller) -> list[InstanceInfo]:
        row = runs.get(self._desk.connection, request.dag_id, request.run_id)
        return instances.find(self._desk.connection, row.key, request.task_ids)

    def find_tasks(self, request: FindTasks, _: Caller) -> list[str]:
        spec = self._desk.graph(self._desk.dag(request.dag_id).version.spec_digest).spec
        spec.require_group(request.group_id)
        return spec.tasks_in(request.group_id)

    def find_asset_events(self, request: FindAssetEvents, caller: Caller) -> list[AssetEventInfo]:
        return asset_events.find(self._desk.connection, request, caller.run_key)

    def _run(self, request: ListXComs | PullXComs, caller: Caller) -> tuple[int, RunInfo] | None:
        own = caller.run
        dag_id, run_id = request.dag_id or (own and own.dag_id), request.run_id or (own and own.run_id)
        if not (dag_id and run_id):
            raise BadInput("Outside a run, XComs need a dag_id and a run_id.")
        if own and caller.run_key and (dag_id, run_id) == (own.dag_id, own.run_id):
            return caller.run_key, own
        row = runs.in_the_way(self._desk.connection, dag_id, run_id, None)
        return (row.key, row.info()) if row else None

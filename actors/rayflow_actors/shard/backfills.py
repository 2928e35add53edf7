"""Backfills: each works through its dates a few runs at a time, under a limit of its own."""

from rayflow.errors import BadInput, Conflict, NotFound
from rayflow.protocol.work import JobResult, PlanRun, RunPlan
from rayflow.rules.backfills import MAX_RUNS, step_for
from rayflow.rules.graph import descendants
from rayflow.states import DagRunType
from rayflow_actors.commands import CreateBackfill, PlanSpan, Selection, SteerBackfill
from rayflow_actors.shard.desk import Desk, now, storable
from rayflow_actors.shard.hand import Hand
from rayflow_actors.shard.jobs import Jobs
from rayflow_actors.shard.live import LiveRun
from rayflow_actors.shard.orders import checked_conf
from rayflow_actors.shard.runs import Runs
from rayflow_actors.wire import Call
from rayflow_storage import backfills, dags
from rayflow_storage.backfills import BackfillRow

_DATES_PER_TURN = 20


class Backfills:
    def __init__(self, desk: Desk, runs: Runs, jobs: Jobs, hand: Hand) -> None:
        self.under_way: dict[str, BackfillRow] = {}  # By DAG, which has at most one.
        self._desk, self._runs, self._jobs, self._hand = desk, runs, jobs, hand

    def load(self) -> None:
        for row in backfills.unfinished(self._desk.connection, self._desk.partitions):
            self.under_way[row.dag_id] = row
            self._desk.to_review[row.dag_id] = None

    def plan_span(self, request: PlanSpan, call: Call) -> None:
        def hear(result: JobResult) -> None:
            if result.error:
                call.refuse(BadInput(f"The timetable of DAG {request.dag_id!r} failed: {result.error}"))
            else:
                call.answer(list(result.plans))

        code, span = self._desk.dag(request.dag_id).version.code, (request.start, request.end, request.limit)
        self._jobs.ask(PlanRun(code=code, dag_id=request.dag_id, last=None, span=span), hear)

    def create(self, request: CreateBackfill) -> int:
        desk, plans, moment = self._desk, request.plans, now()
        graph = desk.graph(desk.dag(request.dag_id).version.spec_digest)
        if other := self.under_way.get(request.dag_id):
            raise Conflict(f"DAG {request.dag_id!r} has a backfill under way already: {other.id}")
        if len(plans) > MAX_RUNS or not 1 <= request.max_active_runs <= MAX_RUNS:
            raise BadInput(f"A backfill has at most {MAX_RUNS:,} runs, and at least one of them active.")
        if any(plan.run_after > moment for plan in plans):
            raise BadInput("A backfill cannot have runs that are not due yet.")
        if graph.looking_back and len(plans) > 1 and plans[0].run_after > plans[-1].run_after:
            raise BadInput(
                f"Task {graph.looking_back[0].task.task_id!r} depends on the past, so it cannot go backwards."
            )
        tasks = request.tasks and list(request.tasks)
        if unknown := set(tasks or ()).difference(graph.nodes):
            raise BadInput(f"DAG {request.dag_id!r} has no task {min(unknown)!r}.")
        if tasks and request.downstream:
            tasks += sorted(node.task.task_id for node in descendants(graph.nodes[task_id] for task_id in tasks))
        row = self.under_way[request.dag_id] = BackfillRow(
            id=backfills.next_id(desk.connection, desk.shard),
            dag_id=request.dag_id,
            from_date=request.from_date,
            to_date=request.to_date,
            conf=checked_conf(graph.spec, request.conf),
            reprocess=request.reprocess,
            max_active_runs=request.max_active_runs,
            tasks=tasks or None,
            on_latest_version=request.on_latest_version,
            triggered_by=request.triggered_by and storable(request.triggered_by),
            total=len(plans),
            created_at=moment,
            updated_at=moment,
        )
        for position, plan in enumerate(plans):
            backfills.save_date(desk.batch, row.id, position, plan)
        self._save(row)
        desk.review_next_turn(row.dag_id)
        return row.id

    def steer(self, request: SteerBackfill) -> None:
        row = self.under_way.get(request.dag_id)
        if row is None or row.id != request.backfill_id:
            if backfills.exists(self._desk.connection, request.dag_id, request.backfill_id):
                raise Conflict(f"Backfill {request.backfill_id} is over.")
            raise NotFound(f"DAG {request.dag_id!r} has no backfill {request.backfill_id}.")
        if request.action == "cancel":
            for live in self._active(row):
                self._runs.cancel(live, "The backfill was cancelled.")
            row.state, row.completed_at = "cancelled", now()
        else:
            row.state = "paused" if request.action == "pause" else "running"
            self._desk.review_next_turn(row.dag_id)
        self._save(row)

    def review(self, dag: dags.Dag) -> None:
        row = self.under_way.get(dag.dag_id)
        if row is None:
            return
        room = row.max_active_runs - len(self._active(row))
        if row.taken == row.total and room == row.max_active_runs:
            row.state, row.completed_at = "completed", now()
            self._save(row)
        elif row.taken < row.total and room > 0 and row.state == "running" and not dag.is_paused:
            for plan in backfills.next_dates(self._desk.connection, row, _DATES_PER_TURN):
                room -= self._take(row, dag, plan)
                if not room:
                    break
            else:
                self._desk.review_next_turn(dag.dag_id)
            self._save(row)

    def _take(self, row: BackfillRow, dag: dags.Dag, plan: RunPlan) -> bool:
        """Deal with the next date, and tell whether that started a run."""
        run_id = f"{DagRunType.BACKFILL_JOB}__{plan.run_after.isoformat()}"
        existing = self._runs.in_the_way(dag.dag_id, run_id, plan.logical_date)
        if existing and (unfinished := self._runs.live(dag.dag_id, existing.run_id)):
            existing = unfinished.row
        state, key = (existing.state, existing.key) if existing else (None, None)
        completes = bool(existing and existing.is_partial and not row.tasks)
        step, live = step_for(state, row.reprocess, completes), None
        if step == "create":
            live = self._runs.create(
                dag.dag_id,
                dag.version,
                only=row.tasks,
                run_id=run_id,
                run_type=DagRunType.BACKFILL_JOB,
                run_after=plan.run_after,
                logical_date=plan.logical_date,
                data_interval_start=plan.data_interval_start,
                data_interval_end=plan.data_interval_end,
                conf=row.conf,
                triggered_by=row.triggered_by,
            )
        elif existing and step == "redo" and not (live := self._redo(row, dag, existing.run_id)):
            step = "exists"
        if live:
            key = live.row.key
            self._runs.start(live, backfill_id=row.id)
        backfills.save_date(self._desk.batch, row.id, row.taken, plan, step, key)
        row.taken += 1
        return live is not None

    def _redo(self, row: BackfillRow, dag: dags.Dag, run_id: str) -> LiveRun | None:
        live = self._runs.open(dag.dag_id, run_id)
        own = dags.get_version(self._desk.connection, live.row.version_id, live.row.snapshot)
        selection = Selection(tasks=tuple((task_id, None) for task_id in row.tasks) if row.tasks else None)
        if not self._hand.clear_run(live, selection, dag.version if row.on_latest_version else own):
            return None
        if row.conf != "{}":
            live.row.conf = row.conf
        return live

    def _active(self, row: BackfillRow) -> list[LiveRun]:
        dag = self._runs.dags.get(row.dag_id)
        return [live for live in dag.backfilling if live.row.backfill_id == row.id] if dag else []

    def _save(self, row: BackfillRow) -> None:
        row.updated_at = now()
        backfills.save(self._desk.batch, row)
        if row.completed_at:
            del self.under_way[row.dag_id]

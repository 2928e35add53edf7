"""Runs that the clock and asset events create. A DAG that waits for its time costs one timer here."""

import logging
import secrets
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from rayflow.protocol.work import JobResult, PlanRun, RunPlan
from rayflow.rules.assets import is_met, takes_events_singly
from rayflow.spec import DagSpec
from rayflow.states import DagRunType
from rayflow.timetables.planning import next_run
from rayflow_actors.shard.desk import Desk, now, storable
from rayflow_actors.shard.jobs import Jobs
from rayflow_actors.shard.runs import Runs
from rayflow_storage import asset_events, dags
from rayflow_storage import runs as stored_runs
from rayflow_storage.asset_events import Delivery

log = logging.getLogger(__name__)

_CUSTOM, _CONTINUOUS = "custom", "continuous"
_AFTER_ERROR, _AFTER_END = timedelta(minutes=1), timedelta(hours=1)


class Schedules:
    def __init__(self, desk: Desk, runs: Runs, jobs: Jobs) -> None:
        self._desk = desk
        self._runs = runs
        self._jobs = jobs
        self._asked: dict[str, int] = {}  # DAGs whose own timetable is being asked, and in which version.
        self._resting: dict[str, int] = {}  # Likewise, those whose timetable has just given no run.
        self._free: dict[tuple[str, RunPlan], bool] = {}  # As far as the database knows. For one turn.
        self._on_time: Callable[[str], None] = desk.to_review.setdefault

    def load(self) -> None:
        desk = self._desk
        for dag_id, due, has_changed in dags.timetable(desk.connection, desk.partitions):
            if has_changed:
                desk.to_review[dag_id] = None
            elif not desk.timers.is_set(dag_id, due):  # Most are, when the parser starts.
                desk.timers.set(dag_id, due, self._on_time)

    def review(self, dag: dags.Dag, spec: DagSpec) -> None:
        """Create the DAG's next run, if it is due and there is room. One a turn, so catching up holds up nothing."""
        self._review(dag, spec)
        if live := self._runs.dags.get(dag.dag_id):
            has_timer = dag.next is None or self._desk.timers.is_set(dag.dag_id, dag.next.run_after)
            is_planned = has_timer and dag.planned_version_id == dag.version.id
            live.waits_only_for_time = is_planned and spec.schedule.assets is None and spec.schedule.kind != _CONTINUOUS

    def _review(self, dag: dags.Dag, spec: DagSpec) -> None:
        self._desk.timers.cancel(dag.dag_id)
        if dag.is_stale:
            return
        live = self._runs.dags.get(dag.dag_id)
        active = len(live.runs) - len(live.backfilling) if live else 0
        if dag.planned_version_id != dag.version.id and not (active and spec.schedule.kind == _CONTINUOUS):
            self._plan(dag, spec)
        if dag.is_paused:
            return
        plan = dag.next if dag.planned_version_id == dag.version.id else None
        if plan and plan.run_after > now():
            self._desk.timers.set(dag.dag_id, plan.run_after, self._on_time)
            plan = None
        if active >= spec.max_active_runs:
            return
        if spec.schedule.assets_gate_time:
            if plan and (deliveries := self._enough_deliveries(spec)):
                self._run_on_time(dag, spec, plan, deliveries)
        elif plan:
            self._run_on_time(dag, spec, plan, [])
        elif deliveries := self._enough_deliveries(spec):
            self._run_on_assets(dag, deliveries)
            self._desk.review_next_turn(dag.dag_id)

    def _enough_deliveries(self, spec: DagSpec) -> list[Delivery]:
        if spec.schedule.assets is None:
            return []
        waiting = asset_events.waiting_for(self._desk.connection, spec.dag_id, takes_events_singly(spec.schedule))
        return waiting if is_met(spec.schedule.assets, {delivery.key for delivery in waiting}) else []

    def _run_on_time(self, dag: dags.Dag, spec: DagSpec, plan: RunPlan, deliveries: list[Delivery]) -> None:
        if not spec.schedule.catchup and spec.schedule.kind not in (_CUSTOM, _CONTINUOUS):
            # The plan may be from before a pause or an outage, and a later time may have come since.
            latest = next_run(spec.schedule, dag.last, now())
            plan = latest if latest and plan.run_after < latest.run_after <= now() else plan
        run_id = f"scheduled__{plan.run_after.isoformat()}"
        if self._is_free(dag.dag_id, run_id, plan):
            self._create(
                dag,
                deliveries,
                run_id=run_id,
                run_type=DagRunType.SCHEDULED,
                run_after=plan.run_after,
                logical_date=plan.logical_date,
                data_interval_start=plan.data_interval_start,
                data_interval_end=plan.data_interval_end,
                triggered_by="timetable",
            )
            del self._desk.to_review[dag.dag_id]  # The rest of this review starts it.
        dag.last, dag.next, dag.planned_version_id = plan, None, None
        if spec.schedule.kind == _CONTINUOUS:
            dags.save_plan(self._desk.batch, dag)
        else:
            self._plan(dag, spec)
        if spec.schedule.assets is None and dag.next and dag.next.run_after > now():
            self._desk.timers.set(dag.dag_id, dag.next.run_after, self._on_time)
        else:
            self._desk.review_next_turn(dag.dag_id)

    def _is_free(self, dag_id: str, run_id: str, plan: RunPlan) -> bool:
        """Whether no run is in the way. One query answers for all of this turn's DAGs that are due together."""
        desk = self._desk
        if (dag_id, plan) not in self._free:
            together = {dag_id, *(other.dag_id for other in desk.dags_at_hand if other.next == plan)}
            taken = stored_runs.having(desk.connection, together, run_id, plan.logical_date)
            self._free |= {(each, plan): each not in taken for each in together}
            desk.after_commit(self._free.clear)
        if self._runs.has_uncommitted(dag_id):
            return self._runs.in_the_way(dag_id, run_id, plan.logical_date) is None
        return self._free[dag_id, plan]

    def _run_on_assets(self, dag: dags.Dag, deliveries: list[Delivery]) -> None:
        moment = now()
        run_id = f"asset_triggered__{moment.isoformat()}_{secrets.token_hex(4)}"
        self._create(
            dag, deliveries, run_id=run_id, run_type=DagRunType.ASSET_TRIGGERED, run_after=moment, triggered_by="asset"
        )

    def _create(self, dag: dags.Dag, deliveries: list[Delivery], **fields: Any) -> None:
        live = self._runs.create(dag.dag_id, dag.version, **fields)
        for delivery in deliveries:
            asset_events.save_delivery(self._desk.batch, delivery, live.row.key)

    def _plan(self, dag: dags.Dag, spec: DagSpec) -> None:
        if spec.schedule.kind != _CUSTOM:
            try:
                self._adopt(dag, next_run(spec.schedule, dag.last, now()))
            except Exception as error:  # One DAG's schedule must not stop the shard.
                self._adopt(dag, None, f"{type(error).__name__}: {error}")
        elif dag.dag_id not in self._asked and self._resting.get(dag.dag_id) != dag.version.id:
            question = PlanRun(code=dag.version.code, dag_id=dag.dag_id, last=dag.last)
            self._asked[dag.dag_id] = dag.version.id
            self._jobs.ask(question, partial(self._hear_plan, question))
            dags.save_plan(self._desk.batch, dag)

    def _hear_plan(self, question: PlanRun, result: JobResult) -> None:
        version_id = self._asked.pop(question.dag_id)
        for dag in self._desk.known_dags([question.dag_id]):
            if dag.version.id == version_id:
                self._adopt(dag, result.plan, result.error)
                if dag.next is None:
                    self._ask_later(dag, result.error)
            self._desk.to_review[dag.dag_id] = None

    def _ask_later(self, dag: dags.Dag, error: str | None) -> None:
        """A user's timetable may read a calendar that is away, or that has no further dates yet."""
        self._resting[dag.dag_id], dag.planned_version_id = dag.version.id, None
        dags.save_plan(self._desk.batch, dag, error and storable(error))
        self._desk.timers.set((dag.dag_id, "ask"), now() + (_AFTER_ERROR if error else _AFTER_END), self._ask_again)

    def _ask_again(self, key: tuple[str, str]) -> None:
        self._resting.pop(key[0], None)
        self._desk.to_review[key[0]] = None

    def resume(self, dag: dags.Dag) -> None:
        """What a user's timetable said before a pause may be out of date."""
        if self._desk.graph(dag.version.spec_digest).spec.schedule.kind == _CUSTOM:
            dag.planned_version_id = None
            self._ask_again((dag.dag_id, "ask"))

    def _adopt(self, dag: dags.Dag, plan: RunPlan | None, error: str | None = None) -> None:
        if plan and plan == dag.last:
            plan, error = None, "The timetable gave the same run twice."
        if error:
            log.error("DAG %s is not scheduled, because its timetable failed: %s", dag.dag_id, error)
        dag.next, dag.planned_version_id = plan, dag.version.id
        dags.save_plan(self._desk.batch, dag, error and storable(error))

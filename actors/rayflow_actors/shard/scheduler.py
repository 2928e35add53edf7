"""A shard's memory from one load to the next, and what happens in a turn."""

import itertools
import time
from collections.abc import Callable
from typing import Any

from rayflow.errors import BadInput, Stale, Unavailable
from rayflow.protocol import requests
from rayflow.protocol.requests import Request
from rayflow.rules.instances import NO_MEMO, Instance
from rayflow.states import FINISHED
from rayflow.states import TaskInstanceState as State
from rayflow_actors import cluster, commands, messages
from rayflow_actors.shard import assets, hand, lookups, moving_in, why
from rayflow_actors.shard.attempts import Attempts
from rayflow_actors.shard.backfills import Backfills
from rayflow_actors.shard.desk import Desk
from rayflow_actors.shard.jobs import Jobs
from rayflow_actors.shard.live import Caller, LiveRun
from rayflow_actors.shard.orders import Orders
from rayflow_actors.shard.past import Past
from rayflow_actors.shard.questions import Questions
from rayflow_actors.shard.queues import Queues
from rayflow_actors.shard.runs import Runs
from rayflow_actors.shard.schedules import Schedules
from rayflow_actors.shard.sight import check_other_dag
from rayflow_actors.shard.waits import Waits
from rayflow_actors.shard.workers import Workers
from rayflow_actors.wire import Call
from rayflow_storage import asset_events, instances, jobs, pools, runs, xcoms
from rayflow_storage import orders as standing_orders
from rayflow_storage.ownership import Ownership

# Ten thousand DAGs may be due in the same second, and workers should not wait for them all.
_TIMERS_PER_TURN = 500
_REVIEWS_PER_TURN = 100


class Scheduler:
    def __init__(self, desk: Desk) -> None:
        self.desk = desk
        self.is_closed = False
        self.jobs = Jobs(desk)
        self.runs = Runs(desk, self.jobs)
        self.queues = Queues(desk.settings)
        self.attempts = Attempts(desk, self.runs, self.jobs, self.queues)
        self.workers = Workers(desk, self.queues, self.jobs, self.attempts)
        self.waits = Waits(desk, self.runs)
        self._past = Past(desk, self.runs)
        self._schedules = Schedules(desk, self.runs, self.jobs)
        orders, questions = Orders(desk, self.runs, self._schedules), Questions(desk, self.runs)
        by_hand = hand.Hand(desk, self.runs, self.workers)
        self._backfills = Backfills(desk, self.runs, self.jobs, by_hand)

        # Each of these answers by itself, when it is ready to.
        self._conversations: dict[type, Callable[[Any, Call], None]] = {
            messages.Next: self.workers.next,
            messages.CheckIn: self.workers.check_in,
            commands.PlanSpan: self._backfills.plan_span,
        }
        # From running code, which must show its token.
        self._questions: dict[type, Callable[[Any, Caller], object]] = {
            requests.PushXCom: questions.push_xcom,
            requests.ListXComs: questions.list_xcoms,
            requests.PullXComs: questions.pull_xcoms,
            requests.FindRuns: questions.find_runs,
            requests.FindInstances: questions.find_instances,
            requests.FindTasks: questions.find_tasks,
            requests.FindAssetEvents: questions.find_asset_events,
            **lookups.answerers(desk),
        }
        # About one DAG, which must be this shard's.
        self._orders: dict[type, Callable[[Any], object]] = {
            requests.TriggerRun: orders.trigger,
            messages.TriggerRunFor: lambda passed: orders.trigger(passed.request, passed.attempt_id),
            commands.RunNow: orders.run_now,
            commands.SetPaused: orders.set_paused,
            commands.CancelRun: orders.cancel,
            commands.AnswerApproval: self.waits.answer,
            commands.Why: self._why,
        }
        # These read and change runs that have ended, so each gets a commit before it and one of its own.
        self.by_hand: dict[type, Callable[[Any], object]] = {
            commands.Clear: by_hand.clear,
            commands.Mark: by_hand.mark,
            commands.MarkRun: by_hand.mark_run,
            commands.SetNote: by_hand.set_note,
            commands.SetNotes: by_hand.set_notes,
            commands.SetXCom: by_hand.set_xcom,
            commands.DeleteRuns: by_hand.delete_runs,
            commands.DeleteDag: self._delete_dag,
            **moving_in.commands(desk, self.runs),
            commands.CreateBackfill: self._backfills.create,
            commands.SteerBackfill: self._backfills.steer,
        }
        self._orders |= self.by_hand
        self._news: dict[type, Callable[[Any], object]] = {
            messages.Welcome: self._welcome,
            messages.Capacity: self._see_capacity,
            messages.Vacate: self.workers.vacate,
            commands.SetManyPaused: orders.set_many_paused,
            messages.Gone: self.workers.gone,
            messages.Allowance: self.workers.allow,
            messages.CannotStart: self.workers.cannot_start,
            messages.TriggerFired: self.waits.fired,
            messages.AssetsArrived: self._assets_arrived,
            commands.PostAssetEvent: lambda post: assets.publish(desk, post.event),
            commands.DagsChanged: self._dags_changed,
            commands.PoolsChanged: lambda _: self._tell_pools(),
            commands.OrdersChanged: lambda _: self._read_orders(),
            commands.CloseIfIdle: lambda _: self._close_if_idle(),
        }

    def load(self) -> None:
        desk = self.desk
        self._read_orders()
        for row in runs.unfinished(desk.connection, desk.partitions):
            if desk.on_demand is None or row.queued_at >= desk.on_demand:
                self.runs.restore(row)
        for job in jobs.owed(desk.connection, desk.partitions):
            if job.worker_id:
                self.workers.restore_errand(job)
            else:
                self.jobs.queue(job)
        if desk.on_demand is None:
            self._backfills.load()
        self._dags_changed(commands.DagsChanged())
        self._assets_arrived(messages.AssetsArrived())
        self._settle()

    def handle(self, request: Request[Any], call: Call) -> None:
        kind = type(request)
        if converse := self._conversations.get(kind):
            converse(request, call)
        elif ask := self._questions.get(kind):
            caller = self.caller(call.token)
            check_other_dag(self.desk, caller, getattr(request, "dag_id", None))
            reply = ask(request, caller)
            if request.is_write:
                self.desk.answer(call, reply)
            else:
                call.answer(reply)
        elif carry_out := self._orders.get(kind):
            dag_id = getattr(request, "dag_id", None)
            if self.is_closed or not (dag_id is None or self.desk.owns(dag_id)):
                raise Unavailable("This shard no longer serves that DAG.")
            self._settle()
            self.desk.answer(call, carry_out(request))
        elif hear := self._news.get(kind):
            self.desk.answer(call, hear(request))
        else:
            raise BadInput(f"A shard does not answer {kind.__name__}.")

    def can_wait_for_turn(self, request: Request[Any]) -> bool:
        if type(request) is messages.Next:
            return self.workers.expects_reports(request.lane)
        return type(request) in self._questions and not request.is_write  # It is answered at once.

    def caller(self, token: str | None) -> Caller:
        if caller := token and (self.workers.caller(token) or self.waits.caller(token)):
            return caller
        raise Stale("This attempt has ended.")

    def greet_dispatcher(self, address: str) -> None:
        self.desk.tell(cluster.DISPATCHER, messages.Hello(shard=self.desk.shard, address=address))
        self._tell_pools()
        self.workers.greet_dispatcher()

    def take_turn(self) -> None:
        """Draw the consequences of all that has come in. The caller then commits the batch."""
        desk = self.desk
        # Reviews read the database, so they go before anything of this turn can have ended a run.
        reviewed = list(itertools.islice(desk.to_review, _REVIEWS_PER_TURN))
        for dag_id in reviewed:
            del desk.to_review[dag_id]
        for dag in desk.known_dags(reviewed) if reviewed else ():
            if (dag.dag_id, dag.version.id) in desk.set_aside:
                continue
            spec = desk.graph(dag.version.spec_digest).spec
            if desk.on_demand is None:
                self._schedules.review(dag, spec)
                self.waits.review_watchers(dag, spec)
            self._backfills.review(dag)
            self.runs.start_queued(dag, spec.max_active_runs)
            self._past.review(dag.dag_id)
        desk.timers.fire(time.time(), _TIMERS_PER_TURN)
        self._settle()
        self.workers.hand_out()
        self._settle()

    @property
    def has_more_to_do(self) -> bool:
        return bool(self.desk.to_review or self.queues.admission.changed)

    def _settle(self) -> None:
        while self.runs.unsettled or self.runs.to_refollow:
            pending, refollowed = self.runs.unsettled, self.runs.to_refollow
            self.runs.unsettled, self.runs.to_refollow = {}, {}
            for live in pending:
                self._store_changes(live)
            for live in refollowed:
                for instance in live.run.instances:
                    self._follow(live, instance)
            for live in pending:
                if live not in self.runs.unsettled:
                    self.runs.end_if_over(live)

    def _store_changes(self, live: LiveRun) -> None:
        batch, key, changes = self.desk.batch, live.row.key, live.run.take_changes()
        for instance in changes.superseded:
            instances.save_earlier_try(batch, key, instance)
        for instance in changes.wiped:
            xcoms.wipe(batch, key, instance)
        for instance in changes.dropped:
            instances.delete(batch, key, instance)
            instance.memo = NO_MEMO
            if self.workers.has(instance):
                live.exiting[instance.task_id, instance.path] = instance
            self._follow(live, instance)
        for instance in changes.changed:
            if live.run.instances.at(instance.node, instance.path) is instance:
                instances.save(batch, key, instance, *live.notes.pop(instance, ()))
            elif live.exiting.get((instance.task_id, instance.path)) is instance and not self.workers.has(instance):
                del live.exiting[instance.task_id, instance.path]
                self.runs.to_refollow[live] = None
            self._follow(live, instance)
            if instance.state in FINISHED:
                self._past.follow(live, instance)

    def _follow(self, live: LiveRun, instance: Instance) -> None:
        self.workers.follow(live, instance)
        holder = live.exiting.get((instance.task_id, instance.path), instance) if live.exiting else instance
        if holder is instance or instance.state is not State.SCHEDULED:
            self.queues.follow(live, instance, in_worker=self.workers.has(instance))
        self.waits.follow(live, instance)

    def _welcome(self, news: messages.Welcome) -> None:
        self.workers.welcome(news)
        keys = [live.row.key for dag in self.runs.dags.values() for live in dag.runs.values()]
        employed = messages.Employed(
            shard=self.desk.shard, shards=self.desk.shards, workers=self.workers.busy, runs=keys
        )
        self.desk.tell(cluster.DISPATCHER, employed)

    def _see_capacity(self, news: messages.Capacity) -> None:
        self.workers.capacity, self.attempts.nodes = news.resources, news.nodes

    def _why(self, request: commands.Why) -> list[commands.Waiting]:
        live = self.runs.live(request.dag_id, request.run_id)
        return list(why.explain(request, live, self.queues, self.workers)) if live else []

    def _delete_dag(self, request: commands.DeleteDag) -> None:
        hand.delete_dag(self.desk, request.dag_id)
        self._backfills.under_way.pop(request.dag_id, None)
        self.waits.forget_watchers(request.dag_id)

    def _dags_changed(self, news: commands.DagsChanged) -> None:
        desk = self.desk
        if news.dag_ids is not None:
            desk.to_review |= dict.fromkeys(filter(desk.owns, news.dag_ids))
        elif desk.on_demand is None:
            self._schedules.load()
            desk.to_review |= dict.fromkeys(asset_events.dags_with_watchers(desk.connection, desk.partitions))

    def _assets_arrived(self, news: messages.AssetsArrived) -> None:
        desk = self.desk
        dag_ids = news.dag_ids or asset_events.dags_with_deliveries(desk.connection, desk.partitions)
        desk.to_review |= dict.fromkeys(filter(desk.owns, dag_ids))

    def _read_orders(self) -> None:
        found = None if self.desk.on_demand else standing_orders.read(self.desk.connection)
        self.workers.drain(found is not None and found.state != "running")

    def _tell_pools(self) -> None:
        slots, teams = pools.slots(self.desk.connection), Ownership.read(self.desk.connection).pools
        self.desk.tell(cluster.DISPATCHER, messages.PoolSlots(slots=slots, teams=teams))

    def _close_if_idle(self) -> bool:
        is_busy = self.runs.dags or self.jobs.waiting or self.workers.busy or self._backfills.under_way
        self.is_closed = self.is_closed or not is_busy
        return self.is_closed

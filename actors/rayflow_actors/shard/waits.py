"""Waiting with no worker: for a time, a trigger, or a person. Also the triggers that watch assets."""

import base64
import hashlib
import logging
from collections.abc import Collection
from typing import Any

from rayflow.errors import BadInput, Conflict, NotFound
from rayflow.protocol.work import AssetEventDraft, Fired, Trigger
from rayflow.rules.approvals import accept
from rayflow.rules.instances import Instance
from rayflow.rules.partitions import PARTITIONS
from rayflow.rules.run import assignment
from rayflow.spec import DagSpec, WatcherSpec
from rayflow.states import TaskInstanceState as State
from rayflow_actors import cluster
from rayflow_actors.commands import AnswerApproval
from rayflow_actors.messages import TriggerFired, Unwatch, Watch
from rayflow_actors.shard import assets
from rayflow_actors.shard.desk import Desk, now
from rayflow_actors.shard.live import Caller, LiveRun
from rayflow_actors.shard.runs import Runs
from rayflow_storage import approvals, asset_events, dags, deferrals, instances
from rayflow_storage.keyring import Keyring

log = logging.getLogger(__name__)


class Waits:
    def __init__(self, desk: Desk, runs: Runs) -> None:
        self._desk = desk
        self._runs = runs
        self._keyring = Keyring(desk.settings)
        self._timed: dict[Instance, LiveRun] = {}
        self._triggers: dict[str, tuple[LiveRun, Instance]] = {}  # By the id of the attempt that deferred.
        self._keys: dict[Instance, str] = {}
        self._watchers: dict[str, tuple[Watch, WatcherSpec, set[str]]] = {}  # Each with the DAGs that want it.
        self._watchers_of: dict[str, set[str]] = {}

    def follow(self, live: LiveRun, instance: Instance) -> None:
        if instance.wake_at:
            self._timed[instance] = live
            self._desk.timers.set(instance, instance.wake_at, self._wake)
        elif self._timed.pop(instance, None):
            self._desk.timers.cancel(instance)

        deferred = instance.memo.deferred
        key = instance.attempt_id if deferred and deferred.trigger else None
        if key == self._keys.get(instance):
            return
        if old := self._keys.pop(instance, None):
            del self._triggers[old]
            is_stopped = instance.memo.fired is None
            self._desk.tell(cluster.TRIGGERER, Unwatch(shard=self._desk.shard, key=old, is_killed=is_stopped))
        if key:
            self._keys[instance], self._triggers[key] = key, (live, instance)
            self._watch(key)

    def greet_triggerer(self) -> None:
        for key in self._triggers:
            self._watch(key)
        for order, _, _ in self._watchers.values():
            self._desk.tell(cluster.TRIGGERER, order)

    def caller(self, token: str) -> Caller | None:
        if token in self._triggers:
            live, instance = self._triggers[token]
            return Caller(live.row.dag_id, live.row.key, live.info, instances.key_of(live.row.key, instance))
        return Caller(min(self._watchers[token][2])) if token in self._watchers else None

    def fired(self, report: TriggerFired) -> None:
        if report.key in self._triggers:
            live, instance = self._triggers[report.key]
            if instance.state is State.DEFERRED:
                self._fire(live, instance, report.fired)
        elif report.key in self._watchers:
            self._publish(self._watchers[report.key][1], report)

    def answer(self, request: AnswerApproval) -> dict[str, Any]:
        live = self._runs.live(request.dag_id, request.run_id)
        node = live and live.run.graph.nodes.get(request.task_id)
        found = live.run.instances.under(node) if live and node else ()
        instance = next((one for one in found if one.map_index == request.map_index), None)
        question = instance.memo.deferred.approval if instance and instance.memo.deferred else None
        if not (live and instance and question):
            if approvals.was_asked(self._desk.connection, request.dag_id, request.run_id, request.task_id):
                raise Conflict(f"Task {request.task_id!r} no longer waits for an answer.")
            raise NotFound(f"Task {request.task_id!r} of run {request.run_id!r} has asked nothing.")
        answer = accept(question, request.chosen_options, request.params_input, request.user, now())
        approvals.answer(self._desk.batch, live.row.key, instance, answer)
        self._fire(live, instance, Fired(answer=answer))
        return answer

    def forget_watchers(self, dag_id: str, *, but: Collection[str] = ()) -> None:
        for key in self._watchers_of.pop(dag_id, set()).difference(but):
            self._watchers[key][2].remove(dag_id)
            if not self._watchers[key][2]:
                del self._watchers[key]
                self._desk.tell(cluster.TRIGGERER, Unwatch(shard=self._desk.shard, key=key))

    def review_watchers(self, dag: dags.Dag, spec: DagSpec) -> None:
        active = () if dag.is_paused or dag.is_stale else spec.schedule.watchers
        wanted = {"watcher-" + hashlib.sha256(one.model_dump_json().encode()).hexdigest(): one for one in active}
        self.forget_watchers(dag.dag_id, but=wanted)
        for key, watcher in wanted.items():
            if key not in self._watchers:
                trigger = Trigger(classpath=watcher.classpath, kwargs=base64.b64decode(watcher.kwargs))
                order = Watch(shard=self._desk.shard, key=key, trigger=trigger, code=dag.version.code)
                self._watchers[key] = order, watcher, set()
                self._desk.tell(cluster.TRIGGERER, order)
            self._watchers[key][2].add(dag.dag_id)
            self._watchers_of.setdefault(dag.dag_id, set()).add(key)

    def _watch(self, key: str) -> None:
        live, instance = self._triggers[key]
        assert instance.memo.deferred and instance.memo.deferred.trigger
        trigger = instance.memo.deferred.trigger
        try:
            if token := deferrals.token_of(trigger):
                trigger = Trigger(classpath=trigger.classpath, kwargs=self._keyring.open(token))
        except BadInput:
            fired = Fired(
                status="error", error="Rayflow no longer has the key to the arguments of this task's trigger."
            )
            # Not at once, since the caller may be going through the run's instances.
            return self._desk.timers.set(key, now(), lambda _: self.fired(TriggerFired(key=key, fired=fired, number=0)))
        attempt = assignment(instance, live.code, live.info)
        order = Watch(shard=self._desk.shard, key=key, trigger=trigger, code=live.code, attempt=attempt)
        self._desk.tell(cluster.TRIGGERER, order)

    def _wake(self, instance: Instance) -> None:
        live = self._timed.pop(instance)
        if instance.wake_at:  # Else an event of this turn came first.
            live.run.wake(instance, now())
            self._runs.unsettled[live] = None

    def _fire(self, live: LiveRun, instance: Instance, fired: Fired) -> None:
        live.run.fire(instance, fired, now())
        self._runs.unsettled[live] = None

    def _publish(self, watcher: WatcherSpec, report: TriggerFired) -> None:
        if report.fired.status != "event":
            log.error("Watcher %s of asset %s failed: %s", watcher.name, watcher.asset.name, report.fired.error)
            return
        extra = {"from_trigger": True, **(report.fired.answer or {})}
        draft = AssetEventDraft(name=watcher.asset.name, uri=watcher.asset.uri, group=watcher.asset.group, extra=extra)
        # The triggerer's number is the event's id, so an event that is reported twice is stored once.
        event_id = report.number * PARTITIONS + PARTITIONS - 1
        if not asset_events.exists(self._desk.connection, event_id):
            assets.publish(self._desk, draft, event_id=event_id)

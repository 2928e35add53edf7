"""Scheduled instances on their way to a worker."""

from collections.abc import Iterator
from functools import lru_cache
from weakref import WeakKeyDictionary, WeakValueDictionary

from msgspec.structs import replace

from rayflow.rules.admission import Admission, Gate, Ticket
from rayflow.rules.graph import Node
from rayflow.rules.instances import Instance
from rayflow.rules.lanes import Lane, lane_for, probe_lane, rank_of
from rayflow.settings import Settings
from rayflow.states import TaskInstanceState as State
from rayflow_actors.shard.live import LiveRun


class Queues:
    def __init__(self, settings: Settings) -> None:
        self.admission = Admission[Instance]()
        self._settings = settings
        self._tickets: dict[Instance, tuple[Ticket[Instance], LiveRun]] = {}
        self._holding: dict[Instance, tuple[Gate[Instance], ...]] = {}
        # A gate lives for as long as an instance holds it or waits for it.
        self._gates: WeakValueDictionary[tuple[object, ...], Gate[Instance]] = WeakValueDictionary()
        self._lanes: WeakKeyDictionary[Node, Lane] = WeakKeyDictionary()
        self._shared = lru_cache(4096)(lambda lane: lane)  # Equal lanes are then one object, and compare at once.

    def lane(self, live: LiveRun, instance: Instance) -> Lane:
        """That of its next attempt, or of the one that is running."""
        lane = self._probe_lane(instance) or self._own_lane(instance.node)
        if instance.memo.memory and not self.is_probe(instance):
            lane = self._shared(replace(lane, memory=instance.memo.memory))
        if live.dag.team and (lane.pools or lane.warm):
            lane = self._shared(replace(lane, team=live.dag.team))
        return self._shared(replace(lane, is_backfill=True)) if live.row.backfill_id else lane

    def is_probe(self, instance: Instance) -> bool:
        return self._probe_lane(instance) is not None

    def _probe_lane(self, instance: Instance) -> Lane | None:
        if not instance.node.task.cached or instance.is_mid_try:
            return None
        return probe_lane(self._own_lane(instance.node), self._settings.queues["default"])

    def _own_lane(self, node: Node) -> Lane:
        if (lane := self._lanes.get(node)) is None:
            queue = self._settings.queues.get(node.task.queue)
            # A queue can be taken out of the settings after its DAG was stored. Its tasks then wait, and say so.
            lane = lane_for(node.task, queue) if queue else Lane(node.task.queue, resources=((node.task.queue, 1),))
            lane = self._lanes[node] = self._shared(lane)
        return lane

    def ticket(self, instance: Instance) -> Ticket[Instance] | None:
        return self._tickets[instance][0] if instance in self._tickets else None

    def follow(self, live: LiveRun, instance: Instance, *, in_worker: bool) -> None:
        """Bring an instance's place in the queues, and the limits that it counts against, in line with its state."""
        if in_worker or instance.state is State.DEFERRED or instance.memo.resume is not None:
            # While it waits it still counts against its task's limits, but not against the tasks that run at once.
            self._hold(instance, tuple(self._gates_of(live, instance, task_only=not in_worker)))
        elif instance in self._holding:
            self._hold(instance, ())

        is_ready = instance.state is State.SCHEDULED and live.may_start_tasks and not in_worker
        if (ticket := self.ticket(instance)) and not (is_ready and ticket.lane == self.lane(live, instance)):
            self.admission.withdraw(self._tickets.pop(instance)[0])
        if is_ready and instance not in self._tickets:
            self._offer(live, instance)

    def take(self, lane: Lane) -> tuple[LiveRun, Instance] | None:
        ticket = self.admission.take(lane)
        if ticket is None:
            return None
        if ticket.gates:
            self._holding[ticket.item] = self._holding.get(ticket.item, ()) + ticket.gates
        return self._tickets.pop(ticket.item)[1], ticket.item

    def _offer(self, live: LiveRun, instance: Instance) -> None:
        node, lane = instance.node, self.lane(live, instance)
        # A priority mostly counts a task's descendants. Between DAGs that would let a big one starve a small one,
        # so it decides only in pools, where people ask for it. Elsewhere the weights that they wrote do.
        weight = node.task.priority if lane.pools else live.run.graph.weight
        queue = self._settings.queues.get(node.task.queue)
        team = self._settings.team_priorities.get(live.dag.team or "", 0)
        rank = rank_of(
            is_backfill=lane.is_backfill,
            is_critical=self._settings.site is not None and live.spec.is_critical,
            team=team,
            queue=queue.priority if queue else 0,
            weight=weight,
        )
        order = live.row.key, -node.task.priority, node.position, instance.map_index
        gates = tuple(gate for gate in self._gates_of(live, instance) if instance not in gate.holders)
        ticket = Ticket(instance, lane, rank, live.row.dag_id, order, gates)
        self._tickets[instance] = ticket, live
        self.admission.offer(ticket)

    def _gates_of(self, live: LiveRun, instance: Instance, task_only: bool = False) -> Iterator[Gate[Instance]]:
        task = instance.node.task
        if task.max_active_tis_per_dag is not None:
            yield self._gate("max_active_tis_per_dag", task.max_active_tis_per_dag, live.row.dag_id, task.task_id)
        if task.max_active_tis_per_dagrun is not None:
            yield self._gate("max_active_tis_per_dagrun", task.max_active_tis_per_dagrun, live.row.key, task.task_id)
        if live.spec.max_active_tasks is not None and not task_only:
            yield self._gate("max_active_tasks", live.spec.max_active_tasks, live.row.key)

    def _gate(self, name: str, limit: int, *owner: object) -> Gate[Instance]:
        gate = self._gates.get((name, *owner))
        if gate is None:
            gate = self._gates[name, *owner] = Gate(name, limit)
        gate.limit = limit
        return gate

    def _hold(self, instance: Instance, gates: tuple[Gate[Instance], ...]) -> None:
        for gate in self._holding.pop(instance, ()):
            if gate not in gates:
                self.admission.release(gate, instance)
        if gates:
            self._holding[instance] = gates
            for gate in gates:
                gate.holders.add(instance)

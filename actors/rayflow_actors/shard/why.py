"""Why a task instance is not running."""

from collections.abc import Iterable, Iterator

from rayflow.rules import surgery
from rayflow.rules.instances import Instance
from rayflow.states import FINISHED, DagRunState
from rayflow.states import TaskInstanceState as State
from rayflow_actors.commands import Waiting, Why
from rayflow_actors.shard.desk import now
from rayflow_actors.shard.live import LiveRun
from rayflow_actors.shard.queues import Queues
from rayflow_actors.shard.workers import Workers

_NAMED = 3


def explain(request: Why, live: LiveRun, queues: Queues, workers: Workers) -> Iterator[Waiting]:
    nodes = live.run.graph.nodes
    for task_id in nodes if request.task_id is None else nodes.keys() & {request.task_id}:
        if not live.run.instances.of_task(nodes[task_id]).unfinished:
            continue
        asked: Iterable[Instance] = live.run.instances.under(nodes[task_id])
        if request.map_index is not None:
            asked = surgery.select(live.run, [(task_id, request.map_index)])
        for instance in asked:
            if instance.state not in FINISHED and instance.state is not State.RUNNING:
                reason, stuck = _reason(live, instance), False
                if reason is None:
                    reason, stuck = _in_queue(live, instance, queues, workers)
                yield Waiting(task_id=task_id, map_index=instance.map_index, reason=reason, stuck=stuck)
                break


def _reason(live: LiveRun, instance: Instance) -> str | None:
    row, deferred = live.row, instance.memo.deferred
    until = f"{instance.wake_at:%Y-%m-%d %H:%M:%S} UTC" if instance.wake_at else ""
    if row.state is DagRunState.QUEUED:
        if live.dag.is_paused:
            return "the DAG is paused"
        return f"the run starts at {row.run_after}" if row.run_after > now() else "the DAG is at its max_active_runs"
    match instance.state:
        case None if instance.node in live.run.held:
            return "depends_on_past: its part of the previous run has not succeeded"
        case None:
            return _upstream(live, instance)
        case State.UP_FOR_RETRY:
            return f"try {instance.try_number} failed, and the next is at {until}"
        case State.UP_FOR_RESCHEDULE:
            return f"it looks again at {until}"
        case State.RESTARTING:
            return "its previous try is being stopped"
        case State.DEFERRED if deferred and deferred.approval:
            return f"it waits for an answer to {deferred.approval.subject!r}"
        case State.DEFERRED if deferred and deferred.trigger:
            return f"it waits for its trigger {deferred.trigger.classpath.rpartition('.')[2]}"
        case State.DEFERRED:
            return f"it waits until {until}"
    return None if live.may_start_tasks else "the DAG is paused"


def _upstream(live: LiveRun, instance: Instance) -> str:
    names = [node.task.task_id for node in instance.node.upstream if live.run.instances.of_task(node).unfinished]
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return (
        f"it waits for upstream {', '.join(names[:_NAMED])}{more}" if names else "it waits for tasks further upstream"
    )


def _in_queue(live: LiveRun, instance: Instance, queues: Queues, workers: Workers) -> tuple[str, bool]:
    ticket = queues.ticket(instance)
    if ticket and (gate := ticket.parked_at):
        return f"{gate.name} is {gate.limit}", gate.limit <= 0
    if workers.is_draining:
        return "Rayflow is drained (`rayflow resume` ends that)", False
    allowance = workers.demands.allowances.get(queues.lane(live, instance))
    if allowance and allowance.reason:
        return allowance.reason, allowance.stuck
    return "a worker is starting for it", False

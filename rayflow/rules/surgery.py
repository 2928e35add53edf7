"""What people do to a run by hand. Each function changes instances in place; a new `Run` then takes them up."""

from collections.abc import Collection
from copy import copy
from datetime import datetime

from rayflow.rules.graph import sources
from rayflow.rules.instances import NO_MEMO, Instance
from rayflow.rules.run import Changes, Run
from rayflow.states import TaskInstanceState as State


def clear(run: Run, chosen: Collection[Instance], now: datetime) -> tuple[list[Instance], Changes]:
    """Make the chosen instances run again, with a fresh set of retries. Returns all instances of the run."""
    changes = Changes()
    for instance in chosen:
        if instance.try_number and instance.started_at and (instance.ended_at is None or _is_unarchived(instance)):
            changes.superseded.append(_ended_copy(instance, now))
        changes.wiped.append(instance)
        changes.changed[instance] = None
        instance.state = State.RESTARTING if instance.state in (State.RUNNING, State.RESTARTING) else None
        instance.max_tries = instance.try_number + instance.node.task.retry.retries
        instance.scheduled_at = instance.started_at = instance.ended_at = instance.wake_at = instance.error = None
        instance.memo = NO_MEMO
    kept = dict.fromkeys(run.instances)
    for members, placeholder in _collapsible(run, set(chosen)):
        for instance in members:
            instance.state = None
            del kept[instance], changes.changed[instance]
        changes.dropped += members
        kept[placeholder] = changes.changed[placeholder] = None
    return list(kept), changes


def _is_unarchived(instance: Instance) -> bool:
    """A try that failed and awaits its retry is among the earlier tries already."""
    return instance.state in (State.SUCCESS, State.FAILED, State.SKIPPED) and instance.attempt_id is not None


def _ended_copy(instance: Instance, now: datetime) -> Instance:
    ended = copy(instance)
    if ended.ended_at is None:
        ended.state, ended.ended_at, ended.error = State.FAILED, now, "It was cleared before it ended."
    return ended


def _collapsible(run: Run, cleared: set[Instance]) -> list[tuple[list[Instance], Instance]]:
    """Mappings that are cleared whole, along with what they expand over: their length may come out differently."""
    found = []
    taken: set[Instance] = set()
    scopes = dict.fromkeys(scope for node in run.graph.nodes.values() for scope in node.scopes)
    for scope in sorted(scopes, key=lambda scope: scope.depth):
        first = scope.nodes[0]
        feeding = [run.graph.nodes[source.task_id] for source in sources(scope.length)]
        expanded = {one.path[: scope.depth] for one in run.instances.under(first) if len(one.path) > scope.depth}
        for prefix in sorted(expanded):
            families = [list(run.instances.under(node, prefix)) for node in scope.nodes]
            members = {instance for family in families for instance in family}
            inputs = (one for node in feeding for one in run.instances.under(node, prefix[: node.shared_depth(first)]))
            if members <= cleared and taken.isdisjoint(members) and not cleared.isdisjoint(inputs):
                taken |= members
                found += [(family, _placeholder(run, family, prefix)) for family in families if family]
    return found


def _placeholder(run: Run, family: list[Instance], prefix: tuple[int, ...]) -> Instance:
    node = family[0].node
    tries = max(instance.try_number for instance in family)  # Numbers go on, so no try takes another's log.
    placeholder = Instance(node, prefix, try_number=tries, max_tries=tries + node.task.retry.retries)
    if prefix:
        placeholder.map_index = run.instances.next_index(node, prefix)
        run.instances.add(placeholder)  # Uses the index up.
    return placeholder

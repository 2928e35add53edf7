"""What people do to a run by hand.

`clear`, `mark` and `move` change instances in place, note that in `changes`, and return all instances of the run. A new
`Run` then takes them up.
"""

import sys
from collections.abc import Collection, Container, Iterable
from copy import copy
from datetime import datetime

from rayflow.rules.graph import Graph, Node, Scope, ancestors, served_by, sources, teardowns_of
from rayflow.rules.instances import NO_MEMO, Instance, MapPath
from rayflow.rules.mapping import NoInstances, expansion
from rayflow.rules.run import Changes, Run, first_instances
from rayflow.states import FAILURES, FINISHED
from rayflow.states import TaskInstanceState as State

_Place = tuple[Node, MapPath]  # A task's instances whose paths start so.
_CLEARED = "It was cleared before it ended."


def select(
    run: Run,
    tasks: Iterable[tuple[str, int | None]] | None,
    *,
    upstream: bool = False,
    downstream: bool = False,
    with_setups: bool = False,
) -> list[Instance]:
    """The instances of some tasks, each at one map index or at all, and their relatives. With no tasks, every one."""
    if tasks is None:
        return list(run.instances)
    named: set[_Place] = set()
    indexes: dict[Node, set[int]] = {}
    for task_id, map_index in tasks:
        if (node := run.graph.nodes.get(task_id)) and map_index is None:
            named.add((node, ()))
        elif node and map_index is not None:
            indexes.setdefault(node, set()).add(map_index)
    named |= {(node, one.path) for node, own in indexes.items() for one in _with_indexes(run, node, own)}
    places = named | (_related(named, True) if upstream else set()) | (_related(named, False) if downstream else set())
    return _instances_at(run, places | (_setups_and_teardowns(places) if with_setups else set()))


def _with_indexes(run: Run, node: Node, indexes: Collection[int]) -> list[Instance]:
    found: Iterable[Instance | None] = run.instances.under(node)
    if len(node.scopes) == 1:  # The index is then the path, and the others need not be looked at.
        found = (run.instances.at(node, (index,) if index >= 0 else ()) for index in indexes)
    return [one for one in found if one and one.map_index in indexes]


def _related(places: set[_Place], is_upward: bool) -> set[_Place]:
    """Inside a mapped group, an item's relatives are those of the same item."""
    found: set[_Place] = set()
    frontier = list(places)
    while frontier:
        node, path = frontier.pop()
        others = node.upstream if is_upward else node.downstream
        fresh = {(other, path[: node.shared_depth(other)]) for other in others} - found
        found |= fresh
        frontier += fresh
    return found


def _setups_and_teardowns(places: set[_Place]) -> set[_Place]:
    """Work that runs again needs what was set up for it, and that must then be torn down again."""
    found: set[_Place] = set()
    paths: dict[Node, list[MapPath]] = {}
    for node, path in places:
        paths.setdefault(node, []).append(path)
    for setup in (node for node in paths.keys() | ancestors(paths) if node.task.is_setup):
        needed = setup, *teardowns_of(setup)
        for node in (setup, *(each for each in served_by(setup) if not each.task.is_teardown)):
            found |= {(other, path[: node.shared_depth(other)]) for path in paths.get(node, ()) for other in needed}
    return found


def _instances_at(run: Run, places: set[_Place]) -> list[Instance]:
    ordered = sorted(places, key=lambda place: (place[0].position, place[1]))
    return list(dict.fromkeys(one for node, path in ordered for one in run.instances.under(node, path)))


def is_owed_teardown(instance: Instance) -> bool:
    return instance.node.task.is_teardown and instance.state not in FINISHED


def mark(run: Run, chosen: Collection[Instance], state: State, now: datetime, changes: Changes) -> list[Instance]:
    """Give the chosen instances a final state. Those downstream that had failed are decided again."""
    behind = _failed_behind(run, chosen)
    _give(chosen, state, now, changes)
    return clear(run, behind, now, changes)


def mark_in_place(run: Run, chosen: Collection[Instance], state: State, now: datetime) -> bool:
    """The same for a run that has begun, at the cost of these instances' edges and with no new `Run`.

    It does nothing and returns False if a branch's choice, a mapping's length or a wait for the past is at stake.
    """
    behind = _failed_behind(run, chosen)
    if run.graph.looking_back or any(one.memo.skip for one in chosen) or _whole_mappings(run, set(behind)):
        return False
    with run.revising([*chosen, *behind], now) as changes:
        _give(chosen, state, now, changes)
        _reset(behind, now, changes, _CLEARED)
    return True


def _give(chosen: Iterable[Instance], state: State, now: datetime, changes: Changes) -> None:
    for instance in chosen:
        instance.state, instance.wake_at, instance.memo = state, None, NO_MEMO
        instance.started_at, instance.ended_at = instance.started_at or now, instance.ended_at or now
        instance.error = "It was marked as failed." if state in FAILURES else None
        changes.changed[instance] = None


def _failed_behind(run: Run, chosen: Collection[Instance]) -> list[Instance]:
    marked, behind = set(chosen), _related({(one.node, one.path) for one in chosen}, is_upward=False)
    places = {(node, path) for node, path in behind if run.instances.of_task(node).bad}
    return [one for one in _instances_at(run, places) if one.state in FAILURES and one not in marked]


def move(
    instances: list[Instance], graph: Graph, logical_date: datetime | None, changes: Changes, gains: Container[str]
) -> list[Instance]:
    """Carry a run over to another version. A task that is now mapped otherwise starts afresh.

    Of the tasks that the run lacks, it gets those in `gains`.
    """
    kept, tries = [], dict[str, int]()
    for instance in instances:
        node = graph.nodes.get(instance.task_id)
        if node and len(node.scopes) == len(instance.node.scopes):
            instance.node = node
            kept.append(instance)
        else:
            tries[instance.task_id] = max(tries.get(instance.task_id, 0), instance.try_number)
            instance.state = instance.wake_at = None
            changes.dropped.append(instance)
            changes.wiped.append(instance)
    present = {instance.node for instance in kept}
    for fresh in first_instances(graph, logical_date):
        if fresh.node not in present and (fresh.task_id in gains or fresh.task_id in tries):
            fresh.try_number = tries.get(fresh.task_id, 0)
            fresh.max_tries += fresh.try_number
            changes.changed[fresh] = None
            kept.append(fresh)
    return kept


def clear(
    run: Run,
    chosen: Collection[Instance],
    now: datetime,
    changes: Changes,
    reason: str = _CLEARED,
) -> list[Instance]:
    """Make the chosen instances run again, with a fresh set of retries. Tries that this cuts short get the `reason`."""
    _reset(chosen, now, changes, reason)
    kept = dict.fromkeys(run.instances)
    for members, placeholder in _collapsible(run, set(chosen)):
        for instance in members:
            instance.state = None
            del kept[instance], changes.changed[instance]
        changes.dropped += members
        kept[placeholder] = changes.changed[placeholder] = None
    return list(kept)


def _reset(chosen: Iterable[Instance], now: datetime, changes: Changes, reason: str) -> None:
    for instance in chosen:
        if has_current_try(instance):
            changes.superseded.append(_ended_copy(instance, now, reason))
        changes.wiped.append(instance)
        changes.changed[instance] = None
        instance.state = State.RESTARTING if instance.state in (State.RUNNING, State.RESTARTING) else None
        instance.max_tries = instance.try_number + instance.node.task.retry.retries
        instance.scheduled_at = instance.ended_at = instance.wake_at = instance.error = None
        instance.started_at = instance.started_at if instance.state else None
        instance.host = instance.resources = instance.cached_from = None
        instance.memo = NO_MEMO


def has_current_try(instance: Instance) -> bool:
    has_begun = instance.try_number and instance.started_at and instance.state is not State.RESTARTING
    return bool(has_begun and (instance.ended_at is None or _is_unarchived(instance)))


def _is_unarchived(instance: Instance) -> bool:
    """A try that failed and awaits its retry is among the earlier tries already."""
    return instance.state in (State.SUCCESS, State.FAILED, State.SKIPPED) and instance.attempt_id is not None


def _ended_copy(instance: Instance, now: datetime, reason: str) -> Instance:
    ended = copy(instance)
    if ended.ended_at is None:
        ended.state, ended.ended_at, ended.error = State.FAILED, now, reason
    return ended


def _collapsible(run: Run, cleared: set[Instance]) -> list[tuple[list[Instance], Instance]]:
    """Mappings that are cleared whole, and whose length has changed or may yet come out differently."""
    found = []
    taken: set[Instance] = set()
    for scope, prefix in _whole_mappings(run, cleared):
        first = scope.nodes[0]
        families = [list(run.instances.under(node, prefix)) for node in scope.nodes]
        members = {instance for family in families for instance in family}
        if not taken.isdisjoint(members):
            continue
        feeding = [run.graph.nodes[source.task_id] for source in sources(scope.length)]
        inputs = (one for node in feeding for one in run.instances.under(node, prefix[: node.shared_depth(first)]))
        is_open = any(one in cleared or one.state not in FINISHED for one in inputs)
        if is_open or _length_has_changed(run, first, prefix, families[0]):
            taken |= members
            found += [(family, _placeholder(run, family, prefix)) for family in families if family]
    return found


def _whole_mappings(run: Run, among: set[Instance]) -> list[tuple[Scope, MapPath]]:
    """Those that have been expanded and have no instance but these, the outer ones first."""
    touched = {
        (scope, one.path[: scope.depth])
        for one in among
        for scope in one.node.scopes[: len(one.path)]
        if scope.nodes[0] is one.node
    }
    return [
        (scope, prefix)
        for scope, prefix in sorted(touched, key=lambda each: (each[0].depth, each[0].nodes[0].position, each[1]))
        if all(one in among for node in scope.nodes for one in run.instances.under(node, prefix))
    ]


def _length_has_changed(run: Run, node: Node, prefix: MapPath, family: list[Instance]) -> bool:
    length = expansion(Instance(node, prefix), run.graph, run.instances, limit=sys.maxsize)
    if isinstance(length, NoInstances):
        return length.reason is None  # With a reason, its input was marked by hand and has no known length.
    return length != len({one.path[len(prefix)] for one in family})


def _placeholder(run: Run, family: list[Instance], prefix: tuple[int, ...]) -> Instance:
    node = family[0].node
    tries = max(instance.try_number for instance in family)  # Numbers go on, so no try takes another's log.
    placeholder = Instance(node, prefix, try_number=tries, max_tries=tries + node.task.retry.retries)
    if prefix:
        placeholder.map_index = run.instances.next_index(node, prefix)
        run.instances.add(placeholder)  # Uses the index up.
    return placeholder

"""Whatever the DAG, and in whatever order things happen, a run keeps these properties."""

import random
from copy import copy
from datetime import UTC, datetime, timedelta

import pytest

from rayflow.protocol.work import Deferred, Failed, Fired, Rescheduled, Skipped, Succeeded
from rayflow.rules import surgery
from rayflow.rules.graph import Graph
from rayflow.rules.run import Changes, Run, first_instances
from rayflow.spec import DagSpec, FixedLength, GroupSpec, RetrySpec, TaskSpec, XComLength
from rayflow.states import FAILURES, FINISHED, DagRunState, TriggerRule
from rayflow.states import TaskInstanceState as State

NOW = datetime(2026, 1, 1, tzinfo=UTC)
BAD = {State.FAILED, State.UPSTREAM_FAILED}

# When each rule lets a task run, written a second time: over plain lists, with None for "not finished".
MAY_RUN = {
    "all_success": lambda seen: set(seen) == {State.SUCCESS},
    "all_failed": lambda seen: set(seen) <= BAD,
    "all_done": lambda seen: None not in seen,
    "all_done_setup_success": lambda seen: None not in seen,
    "all_done_min_one_success": lambda seen: State.SUCCESS in seen and set(seen) <= {State.SUCCESS, *BAD},
    "all_skipped": lambda seen: set(seen) == {State.SKIPPED},
    "one_success": lambda seen: State.SUCCESS in seen,
    "one_failed": lambda seen: bool(BAD & set(seen)),
    "one_done": lambda seen: State.SUCCESS in seen or State.FAILED in seen,
    "none_failed": lambda seen: set(seen) <= {State.SUCCESS, State.SKIPPED},
    "none_failed_min_one_success": lambda seen: State.SUCCESS in seen and set(seen) <= {State.SUCCESS, State.SKIPPED},
    "none_skipped": lambda seen: set(seen) <= {State.SUCCESS, *BAD},
    "always": lambda seen: True,
}


def random_graph(dice):
    tasks, groups, inside = [], [], []

    def length():
        sources = [task.task_id for task in tasks]
        if sources and dice.random() < 0.6:
            return XComLength(task_id=dice.choice(sources))
        return FixedLength(items=dice.randrange(4))

    for number in range(dice.randint(1, 12)):
        if inside and dice.random() < 0.3:
            inside.pop()
        if len(inside) < 2 and dice.random() < 0.2:
            groups.append(
                GroupSpec(group_id=f"g{number}", label="", parent=next(reversed(inside), None), expand=length())
            )
            inside.append(f"g{number}")
        tasks.append(
            TaskSpec(
                task_id=f"t{number}",
                operator="@task",
                group=next(reversed(inside), None),
                upstream=tuple(task.task_id for task in tasks if dice.random() < 0.3),
                trigger_rule=dice.choice(list(TriggerRule)) if dice.random() < 0.5 else TriggerRule.ALL_SUCCESS,
                expand=length() if dice.random() < 0.25 else None,
                retry=RetrySpec(retries=dice.randrange(3)),
            )
        )
    return Graph(DagSpec(dag_id="random", tasks=tuple(tasks), groups=tuple(groups)))


def upstream_states(run, instance):
    return [
        other.state if other.state in FINISHED else None
        for other in run.instances
        if other.node in instance.node.upstream
        and other.path[: (shared := other.node.shared_depth(instance.node))] == instance.path[:shared]
    ]


class Driver:
    """Plays a shard: it knows only what `take_changes` has told it, and may at any time start over from that."""

    def __init__(self, graph, dice):
        self.graph, self.dice = graph, dice
        fresh = first_instances(graph, None)
        self.stored = {(one.task_id, one.map_index): copy(one) for one in fresh}
        self.begin(Run(graph, fresh))

    def begin(self, run):
        self.run = run
        run.begin(NOW)
        self.store()

    def store(self):
        changes = self.run.take_changes()
        for instance in changes.dropped:
            self.stored.pop((instance.task_id, instance.map_index), None)
        for instance in changes.changed:
            self.stored[instance.task_id, instance.map_index] = copy(instance)

    def step(self):
        run, dice = self.run, self.dice
        active = [one for one in run.instances if one.state and one.state not in FINISHED]
        assert active, "The run is stuck."
        instance = dice.choice(active)
        if instance.state is State.SCHEDULED:
            seen = upstream_states(run, instance)
            assert not instance.is_placeholder
            assert not seen or MAY_RUN[instance.node.task.trigger_rule](seen)
            run.start(instance, "attempt", NOW)
        elif instance.state is State.DEFERRED:
            run.fire(instance, Fired(), NOW)
        elif instance.state is not State.RUNNING:
            run.wake(instance, NOW)
        elif dice.random() < 0.05:
            run.lose(instance, "lost", NOW)
        else:
            outcomes = [
                Succeeded(lengths={"return_value": dice.randrange(4)}),
                Failed(error="failed"),
                Skipped(),
                Deferred(resume=b"", wake_at=NOW),
                Rescheduled(at=NOW + timedelta(seconds=1)),
            ]
            run.report(instance, dice.choices(outcomes, weights=[12, 4, 1, 1, 1])[0], NOW)
        self.store()

    def play_to_the_end(self):
        while self.run.verdict is None:
            self.step()
            if self.dice.random() < 0.1:
                self.begin(Run(self.graph, [copy(one) for one in self.stored.values()]))


@pytest.mark.parametrize("seed", range(8))
def test_every_run_ends_by_its_rules_through_any_restarts(seed):
    dice = random.Random(seed)
    for _ in range(150):
        driver = Driver(random_graph(dice), dice)
        driver.play_to_the_end()
        run = driver.run

        assert {key: one.state for key, one in driver.stored.items()} == {
            (one.task_id, one.map_index): one.state for one in run.instances
        }
        assert len(driver.stored) == len(list(run.instances))
        for one in run.instances:
            assert one.state in FINISHED
            assert one.try_number <= one.max_tries + 1
            if one.state is State.FAILED:
                assert one.try_number == one.max_tries + 1
            if not one.try_number and not one.node.scopes:
                assert not MAY_RUN[one.node.task.trigger_rule](upstream_states(run, one))
        leaves_failed = any(one.state in FAILURES and not one.node.downstream for one in run.instances)
        assert run.verdict is (DagRunState.FAILED if leaves_failed else DagRunState.SUCCESS)


@pytest.mark.parametrize("seed", range(4))
def test_a_run_that_is_cleared_whole_ends_again(seed):
    dice = random.Random(seed)
    for _ in range(100):
        driver = Driver(random_graph(dice), dice)
        driver.play_to_the_end()
        instances = surgery.clear(driver.run, list(driver.run.instances), NOW, changes := Changes())
        assert all(one.state is None for one in instances)

        driver.begin(Run(driver.graph, instances, changes=changes))
        driver.play_to_the_end()
        assert sorted(driver.stored) == sorted((one.task_id, one.map_index) for one in driver.run.instances)


def test_marking_in_place_gives_what_a_new_run_would():
    def summary(instances):
        return sorted((one.task_id, one.path, str(one.state), one.try_number, one.max_tries) for one in instances)

    dice, in_place = random.Random(0), 0
    for _ in range(300):
        driver = Driver(random_graph(dice), dice)
        for _ in range(dice.randrange(40)):
            if driver.run.verdict is None:
                driver.step()
        run, anew = driver.run, Run(driver.graph, map(copy, driver.run.instances))
        chosen, state = dice.choice(list(run.instances)), dice.choice([State.SUCCESS, State.FAILED, State.SKIPPED])
        twin = anew.instances.at(chosen.node, chosen.path)
        anew = Run(driver.graph, surgery.mark(anew, [twin], state, NOW, Changes()))
        anew.begin(NOW)

        if surgery.mark_in_place(run, [chosen], state, NOW):
            in_place += 1
            driver.store()
            assert summary(run.instances) == summary(driver.stored.values()) == summary(anew.instances)
            assert run.verdict is anew.verdict
    assert in_place > 250

from datetime import UTC, datetime, timedelta

from rayflow.protocol.work import Failed, Succeeded
from rayflow.rules.graph import Graph
from rayflow.rules.retries import LOSS_BUDGET, retry_delay
from rayflow.rules.run import Run, first_instances
from rayflow.spec import DagSpec, FixedLength, GroupSpec, RetrySpec, TaskSpec, XComLength
from rayflow.states import TaskInstanceState as State

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def task(task_id, *upstream, **fields):
    return TaskSpec(task_id=task_id, operator="@task", upstream=upstream, **fields)


def begin(*tasks, groups=(), **options):
    graph = Graph(DagSpec(dag_id="dag", tasks=tasks, groups=groups))
    run = Run(graph, first_instances(graph, NOON), **options)
    run.begin(NOON)
    return run


def of(run, task_id):
    return list(run.instances.under(run.graph.nodes[task_id]))


def attempt(run, instance, outcome):
    run.start(instance, "attempt", NOON)
    run.report(instance, outcome, NOON)


def test_backoff_far_past_the_ceiling_gives_the_ceiling():
    retry = RetrySpec(retries=5000, delay=timedelta(minutes=5), backoff=2, max_delay=timedelta(hours=1))

    assert {retry_delay(retry, try_number=number, seed="a") for number in (5, 64, 1024, 1101)} == {timedelta(hours=1)}


def test_backoff_doubles_with_a_spread_that_depends_on_the_instance_alone():
    retry = RetrySpec(retries=9, delay=timedelta(seconds=100), backoff=2)
    third = [retry_delay(retry, try_number=3, seed=str(seed)).total_seconds() for seed in range(50)]

    assert min(third) >= 400 and max(third) < 800 and len(set(third)) > 40
    assert third[7] == retry_delay(retry, try_number=3, seed="7").total_seconds()


def test_losses_have_a_budget_of_their_own_and_then_cost_retries():
    run = begin(task("a", retry=RetrySpec(retries=1)))
    (instance,) = of(run, "a")
    while instance.state is not State.FAILED:
        run.start(instance, "attempt", NOON)
        run.lose(instance, "The node was lost.", NOON)
        if instance.state is State.UP_FOR_RETRY:
            run.wake(instance, NOON)

    assert (instance.try_number, instance.error) == (LOSS_BUDGET + 2, "The node was lost.")


def test_one_failed_in_a_mapped_group_waits_and_then_runs_for_each_item():
    group = GroupSpec(group_id="g", label="g", expand=XComLength(task_id="items"))
    run = begin(
        task("items"),
        task("good", "items", group="g"),
        task("bad", "items", group="g"),
        task("third", "good", "bad", group="g", trigger_rule="one_failed"),
        groups=(group,),
    )
    attempt(run, of(run, "items")[0], Succeeded(lengths={"return_value": 3}))
    for instance in of(run, "good"):
        attempt(run, instance, Succeeded())
    assert [instance.state for instance in of(run, "third")] == [None] * 3

    attempt(run, of(run, "bad")[1], Failed(error=""))
    assert [instance.state for instance in of(run, "third")] == [None, State.SCHEDULED, None]


def test_expanding_past_the_limit_fails_and_names_it():
    run = begin(task("many", expand=FixedLength(items=11)), max_map_length=10)
    (placeholder,) = of(run, "many")

    assert placeholder.state is State.FAILED and "max_map_length is 10" in placeholder.error


def test_a_task_outside_its_own_dates_is_left_out_and_not_waited_for():
    run = begin(task("future", start_date=NOON + timedelta(days=1)), task("after", "future"))

    assert (of(run, "future"), of(run, "after")[0].state) == ([], State.SCHEDULED)


def test_an_outcome_among_many_mapped_instances_looks_at_few_others(monkeypatch):
    many = FixedLength(items=1000)
    run = begin(task("first", expand=many), task("second", "first", expand=many))
    decided = []
    monkeypatch.setattr(run, "_decide", lambda one, now, decide=run._decide: (decided.append(one), decide(one, now)))
    for instance in of(run, "first"):
        attempt(run, instance, Succeeded())

    assert {instance.state for instance in of(run, "second")} == {State.SCHEDULED}
    assert len(decided) == 2000  # After the first success, and after the last.

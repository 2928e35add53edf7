import random

import pytest

from rayflow import DAG, EmptyOperator, Label, TaskGroup, chain, chain_linear, task, task_group
from rayflow.exceptions import AirflowDagCycleException, DefinitionError, DuplicateTaskIdFound
from rayflow.sdk.compile import to_spec


def step(name, **kwargs):
    return EmptyOperator(task_id=name, **kwargs)


def upstream(dag):
    return {spec.task_id: set(spec.upstream) for spec in to_spec(dag).tasks}


def test_chain_pairs_lists_and_chain_linear_joins_all_to_all():
    with DAG("d") as dag:
        a, b, c, d, e, f = map(step, "abcdef")
        chain([a, b], [c, d])
        chain_linear([c, d], [e, f])
        with pytest.raises(ValueError, match="chain_linear"):
            chain([a], [c, d])

    assert upstream(dag) == {"a": set(), "b": set(), "c": {"a"}, "d": {"b"}, "e": {"c", "d"}, "f": {"c", "d"}}


def test_a_label_names_edges_in_either_direction():
    with DAG("d") as dag:
        a, b, c, d = map(step, "abcd")
        [a, b] >> Label("in") >> c
        d << Label("out") << c

    labels = {spec.task_id: spec.edge_labels for spec in to_spec(dag).tasks}
    assert labels == {"a": {}, "b": {}, "c": {"a": "in", "b": "in"}, "d": {"c": "out"}}


def test_what_follows_a_group_waits_for_its_work_and_passes_through_empty_groups():
    with DAG("d") as dag:
        with TaskGroup("g") as group:
            up = step("up")
            up >> step("work") >> step("down").as_teardown(setups=up)
        step("first") >> group >> TaskGroup("empty") >> step("last")

    assert upstream(dag)["g.up"] == {"first"}
    assert upstream(dag)["last"] == {"g.work"}


def test_nested_with_blocks_put_work_between_setups_and_teardowns():
    with DAG("d") as dag, step("t1").as_teardown(setups=step("s1")):
        step("outer")
        with step("s2").as_setup() >> step("t2").as_teardown():
            step("inner")

    assert upstream(dag) == {
        "s1": set(),
        "outer": {"s1"},
        "s2": {"s1"},
        "inner": {"s2"},
        "t2": {"s2", "inner"},
        "t1": {"s1", "outer", "t2"},
    }


def test_repeated_calls_number_on_from_the_highest_suffix():
    @task
    def f(): ...

    @task_group
    def g():
        f()

    with DAG("d") as dag:
        f(), f(), f.override(task_id="f__7")(), f(), g(), g()

    assert dag.task_ids == ["f", "f__1", "f__7", "f__8", "g.f", "g__1.f"]


def test_an_output_makes_an_edge_wherever_rendering_would_find_it():
    class Holder:
        template_fields = ("value",)

        def __init__(self, value):
            self.value = value

    @task
    def use(value=None): ...

    with DAG("d") as dag:
        a, b, c = map(step, "abc")
        reader = use({"deep": [(a.output,)], "held": Holder(b.output)})
        reader.operator.op_kwargs = {"value": c.output}

    assert upstream(dag)["use"] == {"a", "b", "c"}


def test_a_task_outside_any_dag_joins_the_one_it_is_linked_to():
    dag = DAG("d")
    step("a", dag=dag) >> step("b")

    assert upstream(dag) == {"a": set(), "b": {"a"}}
    with pytest.raises(ValueError, match="ExternalTaskSensor"):
        dag["b"] >> step("c", dag=DAG("other"))


def test_a_task_and_a_group_cannot_share_an_id():
    with DAG("d"):
        TaskGroup("x")
        with pytest.raises(DuplicateTaskIdFound, match="'x'"):
            step("x")


def test_a_cycle_is_spelled_out_without_the_tasks_behind_it():
    with DAG("d") as dag:
        tail, a, b, c = map(step, ["tail", "a", "b", "c"])
        a >> b >> c >> [a, tail]

    with pytest.raises(AirflowDagCycleException, match=r"cycle: c >> a >> b >> c\.$"):
        to_spec(dag)


def test_a_chain_far_deeper_than_the_stack_compiles_in_order():
    with DAG("d") as dag:
        chain(*reversed([step(f"t{n}") for n in range(5000)]))

    tasks = to_spec(dag).tasks
    assert [spec.task_id for spec in tasks] == dag.task_ids[::-1]
    assert [spec.priority for spec in tasks] == list(range(5000, 0, -1))


@pytest.mark.parametrize("seed", range(40))
def test_priority_counts_each_reachable_task_once(seed):
    chance = random.Random(seed)
    density = chance.choice([0.05, 0.15, 0.6])
    with DAG("d") as dag:
        rules = ["downstream", "upstream", "absolute"]
        tasks = [
            step(f"t{n}", priority_weight=chance.randint(-9, 99), weight_rule=chance.choice(rules)) for n in range(25)
        ]
        chance.shuffle(tasks)
        for index, later in enumerate(tasks):
            [earlier for earlier in tasks[:index] if chance.random() < density] >> later

    for spec in to_spec(dag).tasks:
        node = dag.get_task(spec.task_id)
        reached = [] if node.weight_rule == "absolute" else node.get_flat_relatives(node.weight_rule == "upstream")
        assert spec.priority == node.priority_weight + sum(other.priority_weight for other in reached)


def test_work_after_a_setup_must_need_its_success():
    with DAG("d") as dag:
        step("up").as_setup() >> step("work", trigger_rule="all_done")

    with pytest.raises(DefinitionError, match=r"'work'.*all_success"):
        to_spec(dag)


def test_fail_fast_refuses_other_trigger_rules():
    with DAG("d", fail_fast=True) as dag:
        step("a", trigger_rule="one_failed")

    with pytest.raises(DefinitionError, match="fail_fast"):
        to_spec(dag)

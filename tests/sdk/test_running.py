import threading
from datetime import UTC, datetime, timedelta

import cloudpickle
import pytest

from rayflow import (
    DAG,
    BaseNotifier,
    BaseOperator,
    EmptyOperator,
    LoopDecision,
    ObjectStoragePath,
    PythonOperator,
    dag,
    task,
    task_group,
)
from rayflow.protocol.work import Fired
from rayflow.standard.request_input import request_input

DAY = datetime(2024, 3, 10, tzinfo=UTC)


@pytest.fixture
def seen():
    return []


@pytest.fixture
def keep(seen):
    @task
    def keep(value):
        seen.append(value if isinstance(value, str | int | dict | tuple) else list(value))

    return keep


def run(made, **kwargs):
    return made.test(logical_date=DAY, **kwargs)


def states(result):
    return {ti.task_id: ti.state for ti in result.get_task_instances()}


@task
def same(value):
    return value


def test_mapping_inside_a_mapped_group_keeps_each_item_apart(keep, seen):
    @task
    def scale(n, by):
        return n * by

    @task_group
    def batch(numbers, by):
        return task(lambda values: sum(values), task_id="total")(scale.partial(by=by).expand(n=numbers))

    with DAG("d") as made:
        keep(batch.expand_kwargs(same([{"numbers": [1, 2], "by": 10}, {"numbers": [5], "by": 100}])))

    assert run(made).state == "success"
    assert seen == [[30, 500]]


def test_groups_nest_and_an_inner_task_reads_the_outer_item(keep, seen):
    @task
    def pair(a, b):
        return f"{a}{b}"

    @task_group
    def inner(a, b):
        return pair(a, b)

    @task_group
    def outer(letter):
        return inner.partial(a=same(letter)).expand(b=[1, 2])

    with DAG("d") as made:
        keep(outer.expand(letter=["x", "y"]))

    run(made)
    assert seen == [["x1", "x2", "y1", "y2"]]


def test_any_xcom_key_can_be_expanded_over(keep, seen):
    with DAG("d") as made:
        keep.expand(value=same.override(multiple_outputs=True)({"ids": [1, 2]})["ids"])

    run(made)
    assert sorted(seen) == [1, 2]


def test_literal_items_are_rendered_and_pulled_ones_are_not(keep, seen):
    with DAG("d") as made:
        pulled = task(lambda: ["{{ ds }}\n"], task_id="source")()
        keep.expand(value=["{{ ds }}"]) >> keep.expand(value=pulled)

    run(made)
    assert seen == ["2024-03-10", "{{ ds }}\n"]


@pytest.mark.parametrize("text", ["plain", "a\n", "a\n\n", "a\r\nb", "{a}", "#}", "\n", "a\u2028b"])
def test_text_without_templates_comes_out_as_jinja_would_leave_it(text):
    operator = EmptyOperator(task_id="t")

    assert operator.render_template(text, {}) == operator.get_template_env().from_string(text).render()


def test_what_an_attempt_does_to_its_operator_never_reaches_the_next():
    class Holder:
        template_fields = ("path",)

        def __init__(self):
            self.path, self.lock = "{{ ds }}", threading.Lock()

    class Messy(BaseOperator):
        template_fields = ("holder",)

        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.holder, self.notes, self.step = Holder(), {"list": [], "set": set()}, self.note

        def note(self):
            self.notes["list"].append(1)
            self.notes["set"].add(1)

    with DAG("d"):
        original = Messy(task_id="t")
    attempt = original.for_attempt({})
    attempt.render_template_fields({"ds": "today"})
    attempt.step()

    assert (attempt.holder.path, attempt.notes) == ("today", {"list": [1], "set": {1}})
    assert (original.holder.path, original.notes) == ("{{ ds }}", {"list": [], "set": set()})


def test_a_shared_notifier_is_rendered_for_each_task(seen):
    class Note(BaseNotifier):
        template_fields = ("text",)
        text = "{{ ti.task_id }}"

        def notify(self, context):
            seen.append(self.text)

    with DAG("d", default_args={"on_success_callback": Note()}) as made:
        EmptyOperator(task_id="a") >> EmptyOperator(task_id="b")

    run(made)
    assert seen == ["a", "b"]


def test_a_callback_added_to_a_mapped_task_later_runs(seen):
    with DAG("d") as made:
        mapped = PythonOperator.partial(task_id="t", python_callable=abs).expand(op_args=[[-1]])
        mapped.on_success_callback.append(lambda context: seen.append(context["task"].op_args))

    run(made)
    assert seen == [[-1]]


def test_the_arguments_of_a_dag_function_are_params(keep, seen):
    @dag
    def pipeline(size=1, colour="red"):
        keep((size, colour))

    run(pipeline(colour="blue"), run_conf={"size": 5})
    assert seen == [(5, "blue")]


def test_an_async_function_is_awaited(keep, seen):
    @task
    async def fetch(ds=None):
        return ds

    with DAG("d") as made:
        keep(fetch())

    run(made)
    assert seen == ["2024-03-10"]


def looping(seen, until, fail_at=None):
    @task_group
    def refine():
        @task
        def double(*, loop):
            assert loop.index != fail_at
            return 2 * (loop.previous or 1)

        @task(trigger_rule="all_done")
        def note(ti):
            seen.append(ti.xcom_pull("refine.double"))
            return seen[-1] + 0

        double() >> note()

    with DAG("d") as made:
        refine.loop(max_iterations=4, until=until) >> EmptyOperator(task_id="after")
    return states(run(made))["after"]


@pytest.mark.parametrize(
    ("until", "fail_at", "values", "after"),
    [
        (None, None, [2, 4, 8, 16], "success"),
        (lambda loop: LoopDecision(loop.result >= 4, "enough"), None, [2, 4], "success"),
        (lambda: False, None, [2, 4, 8, 16], "upstream_failed"),
        (None, 2, [2, None], "upstream_failed"),
    ],
)
def test_a_loop_runs_until_it_stops_or_fails(seen, until, fail_at, values, after):
    assert looping(seen, until, fail_at) == after
    assert seen == values


def test_an_answer_is_kept_while_a_later_question_times_out(keep, seen, monkeypatch):
    replies = iter([Fired(answer={"chosen_options": ["b"]}), Fired(status="timeout")])
    monkeypatch.setattr("rayflow.testing.driver.Fired", lambda **nobody: next(replies))

    @task
    def ask():
        wait = timedelta(hours=1)
        answers = [request_input(subject=s, options=["a", "b"], defaults="a", timeout=wait) for s in "12"]
        return [answer["chosen_options"] for answer in answers]

    with DAG("d") as made:
        keep(ask())

    run(made)
    assert seen == [[["b"], ["a"]]]


def test_a_storage_path_is_rendered_and_passed_between_tasks(tmp_path, keep, seen):
    @task
    def write(path):
        path.write_text("rows")
        return path

    @task
    def read(path):
        with path.open() as file:
            return [file.read(), *(child.name for child in path.parent.iterdir())]

    with DAG("d") as made:
        keep(read(write(ObjectStoragePath(f"file://{tmp_path}") / "{{ ds }}.txt")))

    run(made)
    assert seen == [["rows", "2024-03-10.txt"]]


def test_a_storage_path_needs_its_connection_only_for_input_and_output():
    path = ObjectStoragePath("memory://lake@bucket/in") / "a.csv"

    assert (path.conn_id, path.bucket, path.key, path.parent.name) == ("lake", "bucket", "in/a.csv", "in")
    with pytest.raises(ValueError, match="No installed provider"):
        path.exists()


def test_a_dag_runs_after_a_trip_through_cloudpickle():
    with DAG("d") as made:
        same.expand(value=same([1, 2]).map(lambda n: -n))

    assert run(cloudpickle.loads(cloudpickle.dumps(made))).result("same__1") == [-1, -2]

"""Values between tasks, and what a large mapping asks of the engine."""

from collections import Counter

import pytest

from rayflow.protocol.requests import ListXComs, PullXComs
from rayflow.runtime import values
from rayflow.testing.world import MemorySpill, World
from tests.support.running import run_file


@pytest.fixture
def traffic(monkeypatch):
    """Counts what attempts fetch."""
    counts, answer, read = Counter(), World.answer, MemorySpill.read

    def counting_answer(self, request, caller):
        reply = answer(self, request, caller)
        if isinstance(request, ListXComs | PullXComs):
            counts[type(request).__name__, request.task_id] += 1
            counts["entries"] += len(reply)
        return reply

    def counting_read(self, *where):
        counts["bytes"] += len(data := read(self, *where))
        return data

    monkeypatch.setattr(World, "answer", counting_answer)
    monkeypatch.setattr(MemorySpill, "read", counting_read)
    return counts


def test_a_mapping_after_a_mapping_fetches_each_item_once(run, traffic, capsys):
    finished = run("""
        print("executed")
        with DAG("flow"):
            words = task(lambda: ["x" * 100] * 1200, task_id="words")()
            sizes = task(lambda word: len(word), task_id="sizes").expand(word=words)
            doubled = task(lambda n: 2 * n, task_id="doubled").expand(n=sizes)
            task(lambda ns: sum(ns), task_id="total")(doubled)
    """)

    assert finished.result("total") == 1200 * 200
    assert traffic["PullXComs", "words"] == traffic["ListXComs", "sizes"] == 1
    assert traffic["PullXComs", "doubled"] == 3
    assert traffic["entries"] == 1 + 4 * 1200
    assert traffic["bytes"] < 1200 * 120
    assert capsys.readouterr().out.count("executed") == 2  # To read its spec, and for the run.


def test_a_lazy_result_reads_like_a_list_and_is_stored_as_one(run):
    finished = run("""
        import numpy
        def look(ns):
            return [len(ns), ns[-1], ns[1:3], ns == [0, 1, 2, 3], [ns[i] for i in range(4)], {"inside": ns}]
        with DAG("flow"):
            ns = task(lambda n: n, task_id="ns").expand(n=range(4))
            task(look)(ns)
            task(lambda ns: ns, task_id="whole")(ns)
            task(lambda ns: (numpy.ones(1), ns), task_id="pickled")(ns)
            task(lambda ns: ns[4], task_id="beyond")(ns)
    """)
    every = [0, 1, 2, 3]

    assert finished.result("look") == [4, 3, [1, 2], True, every, {"inside": every}]
    assert type(finished.result("whole")) is type(finished.result("pickled")[1]) is list
    assert "out of range for 4 results" in finished.get_task_instance("beyond").error


def test_instances_that_start_early_do_not_share_a_partial_result(run):
    finished = run("""
        def once_more(ti, **context):
            if ti.map_index == 1 and ti.try_number == 1:
                raise ValueError
            return ti.map_index
        def count(n, found, ti):
            if n == 1 and ti.try_number < 3:
                raise ValueError
            return len(found)
        with DAG("flow", default_args={"retries": 3}):
            found = task(once_more).expand(n=[0, 1])
            task(count, trigger_rule="one_success").partial(found=found).expand(n=[0, 1])
    """)

    assert finished.result("count") == [1, 2]


def test_nested_mappings_read_their_own_place(run):
    finished = run("""
        with DAG("flow"):
            @task_group
            def row(n):
                cells = task(lambda n: list(range(n, 2 * n)), task_id="cells")(n)
                @task_group
                def cell(m):
                    return task(lambda m: -m, task_id="minus")(task(lambda m: m, task_id="same")(m))
                task(lambda ms: list(ms), task_id="gather")(cell.expand(m=cells))
            row.expand(n=[1, 3])
    """)

    assert finished.result("row.gather") == [[-1], [-3, -4, -5]]


@pytest.mark.parametrize("items", [[5], [5, 6]])
def test_a_mapped_group_pulls_as_a_list_even_with_one_item(items, run):
    finished = run(f"""
        with DAG("flow"):
            group = task_group(lambda n: task(lambda n: n, task_id="each")(n), group_id="g").expand(n={items})
            group >> task(lambda ti: ti.xcom_pull("g.each"), task_id="every")()
    """)

    assert finished.result("every") == items


def test_airflow_2_finds_a_key_without_a_task_id(run):
    finished = run("""
        with DAG("flow", schedule_interval=None):
            push = task(lambda ti: ti.xcom_push("rows", 3), task_id="push")()
            pull = task(lambda ti: [ti.xcom_pull(key="rows"), ti.xcom_pull("push", default=0)], task_id="pull")()
            push >> task(lambda: None, task_id="between")() >> pull
    """)

    assert finished.result("pull") == [3, 0]


def test_instances_of_the_users_classes_arrive_as_the_readers_own(write):
    source = """
        import dataclasses, enum, threading, helper
        CHANGED, LOCK = [], threading.Lock()
        class Size(enum.Enum): BIG = 1
        class Guarded:
            def use(self): return LOCK
        def build():
            @dataclasses.dataclass
            class Inner: n: int
            @task
            def make():
                import late
                CHANGED.append(0)  # So that the reader has another execution of this file.
                return [Size.BIG, Guarded(), Inner(1), helper.Shape(), late.Shape()]
            @task
            def check(made):
                import late
                return [type(a) is b for a, b in zip(made, [Size, Guarded, Inner, helper.Shape, late.Shape])]
            check(make())
            task(lambda: (Size.BIG, helper.Shape()), task_id="for_others")()
        with DAG("flow"): build()
    """
    finished = run_file(write(source, helper="class Shape: sides = 3", late="class Shape: pass"))
    size, shape = finished.result("for_others")  # Read where the file is not loaded.

    assert finished.result("check") == [True] * 5
    assert (size.name, shape.sides) == ("BIG", 3)


def test_a_key_pushed_before_a_deferral_can_be_expanded_over(run):
    finished = run("""
        from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
        class Lists(BaseOperator):
            def execute(self, context):
                context["ti"].xcom_push("files", {"a": 1, "b": 2})
                self.defer(trigger=TimeDeltaTrigger(timedelta(0)), method_name="done")
            def done(self, context, event): pass
        with DAG("flow"):
            task(lambda pair: pair, task_id="each").expand(pair=Lists(task_id="lists").output["files"])
    """)

    assert finished.result("each") == [("a", 1), ("b", 2)]


def test_opaque_bytes_keep_every_type():
    assert values.loads(values.dumps({1: (b"a", {2})})) == {1: (b"a", {2})}

"""Submitting to a server, and all that a run offers."""

import importlib
import os
import re
import subprocess
import sys
import textwrap
import tracemalloc
from datetime import UTC, datetime
from pathlib import Path

import pytest

import rayflow
from rayflow.client import CannotStart, RunFailed
from rayflow.errors import BadInput, Conflict, Forbidden, NotFound
from tests.support.wait import until

SCRIPT = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/submitting.md").read_text(), re.DOTALL)[
    0
]


def python(source, folder, env):
    (folder / "script.py").write_text(source)
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=folder, env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def test_the_documented_script_runs_on_a_server_and_again_adds_no_version(server, client, tmp_path):
    token = client.tokens.create("admin", "script").access_token
    by_url = python(SCRIPT, tmp_path, {"RAYFLOW_API_URL": server.url, "RAYFLOW_API_TOKEN": token})
    by_home = python(SCRIPT, tmp_path, {"RAYFLOW_HOME": str(server.home)})

    assert len([line for line in SCRIPT.splitlines() if line]) <= 10
    assert by_url.stdout == by_home.stdout == "[1, 4, 9]\n"
    assert "square: 3 success" in by_url.stderr
    assert (len(list(client.runs.list("squares"))), len(list(client.dags.versions("squares")))) == (2, 1)
    assert "return x * x" in client.dags.source("squares")


def test_cells_closures_helpers_and_templates_travel(client, cell, tmp_path):
    files = {
        "tools/__init__.py": "",
        "tools/shapes.py": "from .units import UNIT\nclass Box:\n    unit = UNIT\n",
        "tools/units.py": "UNIT = 'cm'\n",
        "late.py": "WORD = 'late'\n",
        "say.sh": "echo {% include 'parts/word.txt' %}",
        "parts/word.txt": "{{ params.word }}",
        "data/n.txt": "7",
    }
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    importlib.invalidate_caches()
    cell("""
        import concurrent.futures, dataclasses, enum, functools, pathlib, typing
        import pydantic
        from tools.shapes import Box

        class Colour(enum.Enum):
            RED = 1

        @dataclasses.dataclass
        class Point:
            x: int
            colour: Colour = Colour.RED

        class Model(pydantic.BaseModel):
            size: int

        class Pair(typing.NamedTuple):
            left: int

        @functools.cache
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)

        class Greet(rayflow.BaseOperator):
            template_fields = ("whom",)

            def __init__(self, whom, **kwargs):
                super().__init__(**kwargs)
                self.whom = whom

            def execute(self, context):
                return f"hello {self.whom}"
    """)
    dag = cell("""
        def build(offset):
            @task
            def make():
                import late
                n = int((pathlib.Path(__file__).parent / "data/n.txt").read_text())
                assert concurrent.futures.Future and Pair(1).left
                return Point(fib(n) + offset), Box(), Model(size="3"), late.WORD

            @task
            def check(made):
                return isinstance(made[0], Point) and isinstance(made[1], Box)

            with DAG("travels", params={"word": "a"}) as dag:
                check(make())
                Greet.partial(task_id="greet").expand(whom=["you", "{{ params.word }}"])
                rayflow.BashOperator(task_id="say", bash_command="say.sh")
            return dag

        dag = build(100)
    """)
    run = client.submit(dag, {"word": "b"}, include=["data"]).wait()
    point, box, model, word = run.result("make")

    assert (point, type(box), box.unit, model, word) == (
        cell["Point"](113),
        cell["Box"],
        "cm",
        cell["Model"](size=3),
        "late",
    )
    assert run.result("check") is True
    assert (run.result("greet")[0], run.result("say")) == ("hello you", "b")
    assert client.get_run("travels", run.run_id).result("make")[0].x == 113  # With no such class at hand.
    assert run.state == "success"


def test_what_a_task_changes_does_not_reach_the_next(client, cell, tmp_path):
    (tmp_path / "tally.py").write_text("seen = []\n")
    importlib.invalidate_caches()
    dag = cell("""
        import numpy, tally
        count, array = 0, numpy.zeros(20_000)

        class Tally:
            seen = []

        def build():
            enclosed = []

            def by_global():
                global count
                count += 1
                return count

            def by_array():
                array[0] += 1
                return int(array[0])

            ways = [
                by_global,
                by_array,
                lambda: enclosed.append(1) or len(enclosed),
                lambda: Tally.seen.append(1) or len(Tally.seen),
                lambda: tally.seen.append(1) or len(tally.seen),
            ]
            with DAG("isolated") as dag:
                rayflow.chain(*(task(ways[n // 2], task_id=f"t{n}")() for n in range(10)))
            return dag

        dag = build()
    """)
    for _ in range(2):
        run = client.submit(dag).wait(progress=False)
        assert [run.result(task_id) for task_id in dag.task_ids] == [1] * 10


def test_a_dag_that_a_module_makes_uses_that_module_s_globals(client, cell, tmp_path):
    module = """
        import threading, rayflow
        lock, state = threading.Lock(), {}

        def peek():
            return state["runs"]

        @rayflow.task
        def count():
            with lock:
                state["runs"] = state.get("runs", 0) + 1
            return peek()

        with rayflow.DAG("imported") as dag:
            count() >> count()
    """
    (tmp_path / "pipeline.py").write_text(textwrap.dedent(module))
    importlib.invalidate_caches()
    run = client.submit(cell("from pipeline import dag"))

    assert (run.result("count"), run.result("count__1")) == (1, 1)


def test_a_module_that_submits_as_it_is_imported_does_not_submit_again(server, client, cell, tmp_path):
    module = f"""
        import rayflow
        def answer():
            return 42
        with rayflow.DAG("eager") as dag:
            rayflow.task(answer)()
        with rayflow.connect({server.url!r}, token={client.tokens.create("admin", "eager").access_token!r}) as client:
            result = client.submit(dag).result("answer")
    """
    (tmp_path / "eager.py").write_text(textwrap.dedent(module))
    importlib.invalidate_caches()

    dag = cell("from eager import dag, result")
    assert cell["result"] == 42
    with pytest.raises(RunFailed, match="Put the call under"):  # This time the worker imports the module.
        client.submit(dag).wait(30)
    assert len(list(client.runs.list("eager"))) == 2


def test_a_trigger_from_a_cell_runs_in_the_triggerer(client, cell):
    dag = cell("""
        class Soon(rayflow.BaseTrigger):
            def serialize(self):
                return f"{type(self).__module__}.Soon", {}

            async def run(self):
                yield rayflow.TriggerEvent("fired")

        class Waits(rayflow.BaseOperator):
            def execute(self, context):
                print("before")
                self.defer(trigger=Soon(), method_name="resume")

            def resume(self, context, event):
                print("after")
                return event

        with DAG("deferring") as dag:
            Waits(task_id="waits")
    """)
    run = client.submit(dag)

    assert [line for line in run.logs("waits") if line in ("before", "after")] == ["before", "after"]
    assert run.result("waits") == "fired"


def test_a_failure_raises_with_the_cell_s_lines_and_can_be_retried(client, cell):
    dag = cell("""
        secret = "not a line of any task"

        @task
        def flaky(ti=None):
            return 1 / (ti.try_number - 1)

        @task
        def after(x):
            return x + 1

        with DAG("failing", schedule="@daily") as dag:
            after(flaky())
    """)
    run = client.submit(dag)

    for look in (run.wait, lambda: run.result("flaky"), lambda: run.result("after")):
        with pytest.raises(
            RunFailed, match=r"(?s)Task flaky failed.*line 6, in flaky\n +return 1 / .*ZeroDivisionError"
        ):
            look()
    assert run.retry_failed().wait(30).result("after") == 2
    assert "not a line" not in client.dags.source("failing")
    with pytest.raises(BadInput, match="no failed task"):
        run.retry_failed()
    with pytest.raises(NotFound, match="no task 'absent'"):
        run.result("absent")


def test_logs_follow_a_running_task_and_cancel_stops_it(client, cell):
    dag = cell("""
        import time

        @task
        def quick():
            return "early"

        @task
        def slow():
            print("started", flush=True)
            time.sleep(100)

        with DAG("slow") as dag:
            quick() >> slow()
    """)
    run = client.submit(dag)

    assert "slow: started" in run.logs()
    assert (run.state, run.result("quick")) == ("running", "early")
    with pytest.raises(TimeoutError):
        run.wait(0.05)
    run.cancel()
    with pytest.raises(RunFailed, match="Cancelled by admin"):
        run.wait(30)


def test_a_task_that_can_never_start_raises(client, cell, capsys):
    dag = cell("""
        with DAG("greedy") as dag:
            task(lambda: 1, task_id="train", num_gpus=64)()
    """)
    run = client.submit(dag)

    with pytest.raises(CannotStart, match=r"'train'.*GPU"):
        run.wait(30)
    assert re.search(r"train: scheduled \(.*GPU", capsys.readouterr().err)
    run.cancel()


def test_results_keep_their_places_and_large_ones_are_held_once(client, cell):
    dag = cell("""
        import numpy

        @task
        def array():
            return numpy.arange(4_000_000)

        @task
        def blob():
            return b"x" * 32_000_000

        @task
        def parts():
            return [numpy.full(5000, 1), None, b"y" * 100_000]

        @task
        def same(x):
            return x

        with DAG("large") as dag:
            array(), blob(), same.expand(x=parts()), same.override(task_id="none").expand(x=[])
    """)
    run = client.submit(dag).wait(progress=False)

    for task_id, last in (("array", 3_999_999), ("blob", ord("x"))):
        tracemalloc.start()
        value = run.result(task_id)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert value[-1] == last and peak < 1.2 * 32_000_000
    for first, *rest in (run.result("parts"), run.result("same")):
        assert (first.sum(), rest) == (5000, [None, b"y" * 100_000])
    assert run.result("none") == []


def test_only_what_has_changed_is_uploaded(client, cell, monkeypatch):
    source = """
        with DAG("weights") as dag:
            task(lambda: weights.size + %d, task_id="t")()
    """
    cell("import numpy; weights = numpy.ones(200_000)")
    sizes, request = [], client.http.request

    def measured(method, path, **options):
        sizes.append(len(str(options.get("body"))))
        return request(method, path, **options)

    monkeypatch.setattr(client.http, "request", measured)
    client.submit(cell(source % 0))
    assert max(sizes) > 1_600_000
    sizes.clear()
    client.submit(cell(source % 0))
    changed = client.submit(cell(source % 1), cache=False)

    assert max(sizes) < 20_000
    assert changed.result("t") == 200_001
    assert len(list(client.dags.versions("weights"))) == 2
    assert client.runs.get("weights", changed.run_id).conf == {"rayflow_cache": False}


def test_the_cache_sees_a_cell_s_code_and_metrics_come_back(client, cell):
    source = """
        def scale():
            return %d

        @task(cache=True)
        def fit():
            import uuid
            rayflow.log_metrics({"loss": 0.5}, step=3)
            return scale(), uuid.uuid4()

        with DAG("fitting") as dag:
            fit()
    """
    first = client.submit(cell(source % 1))
    made = first.result("fit")

    assert client.submit(cell("\n" + source % 1)).result("fit") == made  # Another version, with the same code.
    assert client.submit(cell(source % 1), cache=False).result("fit") != made
    assert client.submit(cell(source % 2)).result("fit")[0] == 2
    assert [(each.name, each.step, each.value) for each in first.metrics("fit")] == [("loss", 3, 0.5)]


def test_unmasked_results_are_for_those_who_could_submit_the_dag(server, client, cell):
    client.teams.create("open")
    run = client.submit(cell("with DAG('guarded') as dag: task(lambda: 1, task_id='t')()"), team="open")
    assert run.result("t") == 1

    for name, teams, refusal in (("member", ["open"], "right to submit code"), ("coder", [], "belongs to team")):
        client.users.create(name, role="user", teams=teams, may_submit_code=not teams)
        with rayflow.connect(server.url, token=client.tokens.create(name, "t").access_token) as other:
            theirs = other.get_run("guarded", run.run_id).wait(progress=False)
            with pytest.raises(Forbidden, match=refusal):
                theirs.result("t")


def test_only_deploying_starts_a_schedule_and_it_outlasts_submits_cleaning_and_the_parser(server, client, cell):
    source = """
        with DAG("kept", schedule="@once", start_date=rayflow.timezone.datetime(2026, 1, 1)) as dag:
            task(lambda: %r, task_id="t")()
    """
    client.submit(cell(source % "draft")).wait(progress=False)
    assert [run.run_type for run in client.runs.list("kept")] == ["manual"]

    client.deploy(cell(source % "deployed"))
    scheduled = until(lambda: next(client.runs.list("kept", run_type=["scheduled"]), None), 30, "the schedule")
    assert client.get_run("kept", scheduled.dag_run_id).result("t") == "deployed"
    assert client.submit(cell(source % "newer")).result("t") == "newer"

    file = server.add_dag("rival", "from rayflow import DAG\nwith DAG('kept'): pass")
    error = until(lambda: next(client.dags.import_errors(), None), 30, "the import error")
    assert "deployed from Python" in error.message
    file.unlink()
    until(lambda: not list(client.dags.import_errors()), 30, "the parser's pass")
    client.system.clean(datetime.now(UTC), dry_run=False)

    assert not client.dags.get("kept").is_stale
    assert client.get_run("kept", client.runs.trigger("kept").dag_run_id).result("t") == "deployed"


def test_a_file_takes_over_a_dag_that_was_only_submitted(server, client, cell):
    source = "from rayflow import DAG\nwith DAG('moved', schedule='@daily') as dag: pass"
    client.submit(cell(source)).wait(progress=False)
    server.add_dag("moved", source)
    until(lambda: not client.dags.get("moved").is_stale, 30, "the file to be parsed")

    assert client.dags.get("moved").is_paused
    with pytest.raises(Conflict, match="a file in the DAG folder"):
        client.submit(cell(source))


def test_the_token_in_the_environment_goes_only_to_its_own_server(server, monkeypatch):
    monkeypatch.setenv("RAYFLOW_API_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("RAYFLOW_API_TOKEN", "rf_for_the_other")

    with pytest.raises(BadInput, match="takes a login"):
        rayflow.connect(server.url)


def test_newer_code_does_not_go_on_from_the_checkpoints_of_older(client, cell):
    source = """
        with DAG("rates") as dag:
            @task
            def train(rate, checkpoint_dir):
                if not checkpoint_dir.latest():
                    with checkpoint_dir.save() as file:
                        file.write(b"%d" % rate)
                assert rate < 10
                return checkpoint_dir.latest().read_text()
            train.expand(rate=[{rate}])
    """
    client.deploy(cell(source.format(rate=10)))
    run = client.get_run("rates", client.runs.trigger("rates").dag_run_id).wait(30, check=False)
    client.deploy(cell(source.format(rate=1)))
    client.runs.clear("rates", run.run_id, run_on_latest_version=True)
    assert run.wait(30).result("train") == ["1"]


def test_asking_for_a_scratch_value_says_why_it_is_not_there(client, cell):
    dag = cell("""
        with DAG("fleeting") as dag:
            task(lambda: bytes(100_000), task_id="make", scratch=True)()
    """)
    with pytest.raises(NotFound, match="scratch=True"):
        client.submit(dag).wait(30).result("make")

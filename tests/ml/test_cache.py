import os
import subprocess
import sys
from datetime import timedelta

import pytest
from msgspec.structs import replace

from rayflow.protocol.work import Missed
from tests.support.running import DAY


def flow(body, above="", parameters="", arguments="", options=""):
    return f"""
{above}
with DAG("flow", params={{"size": 1}}):
    @task(cache=True, {options})
    def work({parameters}):
        note("ran")
        {body}
    work({arguments})
"""


def runs(worker, source, **options):
    """Whether the task's body ran."""
    assert worker.run(source, **options).state == "success"
    return worker.notes() == ["ran"]


# Each has a place for a number that the result depends on.
DEPENDENCIES = {
    "body": flow("return NUMBER"),
    "argument": flow("return x", parameters="x", arguments="[{'a': NUMBER}]"),
    "template": flow("return x", parameters="x", arguments="'{{ params.size + NUMBER }}'"),
    "default": flow("return x", parameters="x=NUMBER"),
    "global": flow("return max(SIZES)", above="SIZES = {'a', 'b', str(NUMBER)}"),
    "helper of a helper": flow("return f()", above="def g(): return NUMBER\nf = lambda: [g() for _ in 'a']"),
    "closure": flow("return f()", above="f = (lambda n: lambda: n)(NUMBER)"),
    "memoised": flow("return f()", above="import functools\n@functools.cache\ndef f(): return NUMBER"),
    "wrapped": flow("f()", above="import contextlib\n@contextlib.contextmanager\ndef f(): yield NUMBER"),
    "other task": flow("return f.function()", above="@task\ndef f(): return NUMBER"),
    "loader": flow("return f()", above="@keep_warm\ndef f(): return NUMBER"),
    "property": flow("return B().n", above="class A:\n n = property(lambda _: NUMBER)\nclass B(A): pass"),
    "dataclass": flow("return A()", above="import dataclasses\n@dataclasses.dataclass\nclass A: n: int = NUMBER"),
    "model": flow("return A().n", above="import pydantic\nclass A(pydantic.BaseModel): n: int = NUMBER"),
    "enum": flow("return A.B.value", above="import enum\nclass A(enum.Enum): B = NUMBER"),
    "array": flow("return A.sum()", above="import numpy\nA = numpy.full((9, 9), NUMBER)[::2]"),
    "module": flow("return helper.f()", above="import helper"),
    "module by getattr": flow("return getattr(helper, 'f')()", above="import helper"),
    "late import": flow("from pkg.outer import f; return f()"),
    "environment": flow("return 0", options="runtime_env={'pip': ['a==NUMBER']}"),
    "post_execute": flow("return 0", options="post_execute=lambda context, result: NUMBER"),
}


@pytest.mark.parametrize("name", DEPENDENCIES)
def test_whatever_the_code_can_reach_counts_and_its_place_in_the_file_does_not(worker, name):
    def ran(number, heading=""):
        helper = f"{heading}def f(): return {number}"
        helpers = {"helper": helper, "pkg__outer": "from .inner import f", "pkg__inner": helper}
        return runs(worker, heading + DEPENDENCIES[name].replace("NUMBER", str(number)), **helpers)

    moved = "# Two lines down.\n" + ("\n" if name in ("module by getattr", "late import") else "UNUSED = 1\n")
    assert [ran(1), ran(1, moved), ran(2), ran(1)] == [True, False, True, False]


@pytest.mark.parametrize(
    ("parameters", "body"),
    [
        ("params", "return params['size']"),
        ("dag_run", "return dag_run.conf['size']"),
        ("ds", "return ds"),
        ("ti", "return ti.logical_date"),
        ("", "return get_current_context().get('data_interval_end')"),
        ("", "return Variable.get('size')"),
        ("var", "return var['json'].size"),
        ("", "return Connection.get('db').port"),
        ("", "return os.getenv('SIZE')"),
    ],
)
def test_what_a_task_reads_as_it_runs_counts(worker, monkeypatch, parameters, body):
    def ran(size, source):
        for name in ("SIZE", "AIRFLOW_VAR_SIZE"):
            monkeypatch.setenv(name, str(size))
        monkeypatch.setenv("AIRFLOW_CONN_DB", f"postgres://host:{size}")
        return runs(worker, source, conf={"size": size}, day=DAY + timedelta(size))

    assert [ran(size, flow(body, parameters=parameters)) for size in (1, 2, 1, 2)] == [True, True, False, False]
    assert [ran(size, flow("return 0")) for size in (1, 2)] == [True, False]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (flow("return context['ds']", parameters="**context"), "the whole context"),
        (flow("task_state_store.get('a')", parameters="task_state_store"), "task_state_store"),
        (flow("ti.get_dagrun()", parameters="ti"), "ti.get_dagrun"),
        (flow("Variable.set('a', 'b')"), "SetVariable"),
        (flow("return eval('1')"), "uses eval"),
        (flow("dict(os.environ)"), "the whole environment"),
        (flow("return next(A)", above="A = (n for n in [1])"), "generator"),
        (flow("import pkgutil; pkgutil.resolve_name('helper')"), "imports helper"),
        (flow("return Asset('a')"), "an asset"),
        (flow("return str(checkpoint_dir / 'a')", parameters="checkpoint_dir"), "names a checkpoint"),
    ],
)
def test_in_doubt_the_task_runs_and_its_log_says_why(worker, capsys, source, reason):
    assert [runs(worker, source, helper="") for _ in range(2)] == [True, True]
    assert any("is not cached" in line and reason in line for line in capsys.readouterr().err.splitlines())


def test_a_run_that_bypasses_the_cache_renews_it(worker):
    source = flow("return time.time_ns() + params['size']", parameters="params")
    first, fresh, later = (worker.run(source, conf=conf).result("work") for conf in ({}, {"rayflow_cache": False}, {}))
    assert first != fresh == later


PIPELINE = """
    import numpy
    with DAG("flow", params={"fill": 1}, default_args={"cache": True}):
        @task(cache=False)
        def make(fill, params):
            return numpy.full(10**5, fill * params["fill"])
        @task(multiple_outputs=True)
        def split(array, ti):
            note("split")
            ti.xcom_push("aside", array * 2)
            return {"total": int(array.sum()), "text": "{{ ds }}"}
        @task
        def items(arrays, text):
            note("items")
            return [int(array[0]) for array in arrays] + [text]
        @task
        def each(item, ti):
            note(f"each {item}")
            return item, int(ti.xcom_pull("split", key="aside")[0])
        parts = split(make.override(task_id="one")(1))
        each.expand(item=items(make.expand(fill=[2, 3]), parts["text"]))
"""


@pytest.mark.parametrize("is_probed", [False, True])
def test_a_hit_restores_every_xcom_and_loads_no_large_input(worker, monkeypatch, capsys, is_probed):
    run = worker.runner.run

    def probe_first(work, *rest):
        outcome = run(replace(work, is_probe=True), *rest)
        return run(work, *rest) if isinstance(outcome, Missed) else outcome

    if is_probed:
        monkeypatch.setattr(worker.runner, "run", probe_first)
    first = worker.run(PIPELINE)
    assert worker.notes() == ["split", "items", "each 2", "each 3", "each {{ ds }}"]
    with monkeypatch.context() as patch:
        patch.setattr(worker.spill, "read", None)
        second = worker.run(PIPELINE, day=DAY + timedelta(1))
    assert worker.notes() == [] and second.record()["tasks"] == first.record()["tasks"]
    assert second.result("each") == [(2, 2), (3, 2), ("{{ ds }}", 2)]
    assert f"It was made by flow/{first.run_id}/each[2]." in capsys.readouterr().err
    assert worker.run(PIPELINE, conf={"fill": 2}).result("each") == [(4, 4), (6, 4), ("{{ ds }}", 4)]


def test_a_probe_does_not_take_the_result_of_a_run_without_gpus(worker, monkeypatch):
    source, run = flow("return os.environ['CUDA_VISIBLE_DEVICES']"), worker.runner.run

    def probe_first(work, *rest):
        outcome = run(replace(work, is_probe=True), *rest)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
        return run(work, *rest) if isinstance(outcome, Missed) else outcome

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert worker.run(source).result("work") == ""
    monkeypatch.setattr(worker.runner, "run", probe_first)
    assert worker.run(source).result("work") == "0"


def test_a_condition_is_asked_before_the_cache(worker):
    source = flow("return 1").replace("    @task(", "    @task.run_if(lambda c: c['params']['size'])\n    @task(")
    states = [worker.run(source, conf={"size": size}).get_task_instance("work").state for size in (1, 0, 1)]
    assert states == ["success", "skipped", "success"] and worker.notes() == ["ran"]


def test_the_key_is_the_same_in_every_process():
    program = """if True:
        import dataclasses, enum, logging, re, typing
        from rayflow.runtime.fingerprint import fingerprint
        class Kind(enum.Enum): A, B = "ab"
        @dataclasses.dataclass(frozen=True)
        class Point: name: str; kind: typing.Optional[Kind] = None
        POINTS, WORD, log = {Point(name, Kind.A) for name in "abcdef"}, re.compile("a"), logging.getLogger("a")
        def work(x): return x in {"p", "q", "r", ("s", 1)}, POINTS, WORD, log
        print(fingerprint(work))
    """
    seeds = [os.environ | {"PYTHONHASHSEED": seed} for seed in "12"]
    assert len({subprocess.check_output([sys.executable, "-c", program], env=env) for env in seeds}) == 1

from datetime import timedelta

import pytest

from rayflow import DAG, Asset, BaseOperator, BashOperator, task
from rayflow.errors import BadInput
from rayflow.protocol.requests import ScratchLost
from rayflow.runtime.out_of_memory import is_out_of_memory
from rayflow.sdk.compile import to_spec


def nothing(x=None):
    pass


def test_warm_names_and_the_dags_environment_reach_the_spec():
    with DAG("flow", runtime_env={"pip": ["a"], "env_vars": {"A": "1", "B": "1"}}) as dag:
        task(task_id="own", warm=True, memory_growth=2, runtime_env={"env_vars": {"B": "2"}})(nothing)()
        task(task_id="shared", warm="bert", cache=timedelta(hours=1))(nothing).expand(x=[1])
    own, shared = to_spec(dag).tasks
    assert (own.resources.warm, own.resources.memory_growth, own.cached) == ("flow/own", 2, False)
    assert own.resources.runtime_env == {"pip": ["a"], "env_vars": {"A": "1", "B": "2"}}
    assert (shared.resources.warm, shared.cached, shared.resources.runtime_env) == ("bert", True, dag.runtime_env)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: task(warm=1)(nothing)(), "warm must be True"),
        (lambda: task(warm=True, isolated=True)(nothing)(), "Choose one"),
        (lambda: task(memory_growth=1)(nothing)(), "above 1"),
        (lambda: task(cache=60)(nothing)(), "timedelta"),
        (lambda: task(cache=True, scratch=True)(nothing)(), "Choose one"),
        (lambda: task(cache=True, outlets=[Asset("a")])(nothing)(), "run for its effects"),
        (lambda: task.branch(cache=True)(nothing)(), "cache= is for @task"),
        (lambda: BashOperator(task_id="a", bash_command="date", cache=True), "cache= is for @task"),
    ],
)
def test_what_cannot_work_is_refused(make, complaint):
    with pytest.raises((TypeError, ValueError, BadInput), match=complaint):
        with DAG("flow") as dag:
            make()
        to_spec(dag)


def test_a_default_of_cache_passes_over_operators_that_cannot_have_it_or_have_their_own():
    class Query(BaseOperator):
        def __init__(self, cache=None, **kwargs):
            super().__init__(**kwargs)
            self.cache = cache

    with DAG("flow", default_args={"cache": True}) as dag:
        task(nothing)()
        BashOperator.partial(task_id="bash").expand(bash_command=["date"])
        Query.partial(task_id="query", cache="redis").expand(params=[{}])
    assert {each.task_id: each.cached for each in to_spec(dag).tasks} == {
        "nothing": True,
        "bash": False,
        "query": False,
    }


def test_scratch_is_for_what_is_returned_and_zero_copy_gives_views(worker, monkeypatch):
    kept, write = [], worker.spill.write
    monkeypatch.setattr(worker.spill, "write", lambda frames, keep: kept.append(keep) or write(frames))
    run = worker.run("""
        import numpy
        with DAG("flow"):
            @task(scratch=True)
            def make(ti):
                ti.xcom_push("aside", numpy.ones(10**5))
                return numpy.ones(10**5)
            @task
            def look(array):
                return array.flags.writeable, array.sum()
            array = make()
            look(array), look.override(task_id="view", zero_copy=True)(array)
    """)
    assert kept == ["run", "scratch"]
    assert (run.result("look"), run.result("view")) == ((True, 10**5), (False, 10**5))


def test_a_lost_input_passes_the_tasks_own_handlers(worker, monkeypatch):
    def lose(path, *_):
        raise ScratchLost(path)

    outcomes, run = [], worker.runner.run

    def run_and_end(*arguments):
        outcomes.append(run(*arguments))
        if len(outcomes) == 2:
            raise EOFError
        return outcomes[-1]

    monkeypatch.setattr(worker.spill, "read", lose)
    monkeypatch.setattr(worker.runner, "run", run_and_end)
    with pytest.raises(EOFError):
        worker.run("""
            with DAG("flow"):
                @task(scratch=True)
                def make():
                    return bytes(10**5)
                @task
                def use(ti):
                    try:
                        ti.xcom_pull("make")
                    except Exception:
                        pass
                make() >> use()
        """)
    assert outcomes[1].lost_scratch == outcomes[0].xcoms["return_value"].path


def test_errors_that_mean_no_memory():
    wrapped = ValueError("The model does not fit.")
    wrapped.__cause__ = type("OutOfMemoryError", (RuntimeError,), {})()
    for error in (MemoryError(), RuntimeError("CUDA error: out of memory"), OSError(12, "no"), wrapped):
        assert is_out_of_memory(error)
    assert not any(map(is_out_of_memory, (ValueError("out of memory"), RuntimeError(5), OSError(2, "no"))))

import json
from datetime import timedelta

import pytest
from msgspec.structs import replace

from rayflow import DAG, TaskGroup, task
from rayflow.errors import Conflict
from rayflow.protocol.requests import FindRuns, TriggerRun
from rayflow.protocol.work import RunInfo
from rayflow.standard import ExternalTaskSensor, TriggerDagRunOperator
from rayflow.states import DagRunState
from rayflow.testing.world import World
from tests.support.operators import SUNDAY, states


@pytest.mark.parametrize("deferrable", [False, True])
def test_an_external_sensor_ends_as_what_it_watches(deferrable):
    @task
    def work(item):
        assert item

    watch = {"external_dag_id": "both", "poke_interval": 0.01, "deferrable": deferrable, "timeout": 20}
    with DAG("both", default_args=watch) as dag:
        ExternalTaskSensor(task_id="task", external_task_id="good.work")
        ExternalTaskSensor(task_id="group", external_task_group_id="good")
        ExternalTaskSensor(task_id="one_failed", external_task_ids=["good.work", "work"], failed_states=["failed"])
        ExternalTaskSensor(task_id="soft", external_task_id="work", failed_states=["failed"], soft_fail=True)
        ExternalTaskSensor(task_id="skips", external_task_id="work", skipped_states=["failed"])
        ExternalTaskSensor(task_id="not_all", external_task_id="work", timeout=0.1)
        ExternalTaskSensor(task_id="run", allowed_states=["running"], execution_date_fn=lambda date, ds: [date])
        ExternalTaskSensor(task_id="no_run", allowed_states=["running"], execution_delta=timedelta(1), timeout=0.1)
        ExternalTaskSensor(task_id="no_task", external_task_id="absent", timeout=0.1, soft_fail=True)
        ExternalTaskSensor(task_id="checked", external_task_id="absent", check_existence=True)
        ExternalTaskSensor(task_id="no_group", external_task_group_id="absent")
        with TaskGroup("good"):
            work.expand(item=[1, 2])
        work.expand(item=[1, 0])

    run = dag.test(logical_date=SUNDAY)

    def ended(state):
        return {name for name, its in states(run).items() if its == state and "work" not in name}

    assert ended("success") == {"task", "group", "run"}
    assert ended("skipped") == {"soft", "skips", "no_task"}
    assert ended("failed") == {"one_failed", "not_all", "no_run", "checked", "no_group"}
    assert "has no task group 'absent'" in run.get_task_instance("no_group").error
    assert "has no task 'absent'" in run.get_task_instance("checked").error
    assert run.result("task", "external_run_ids") == [run.run_id]


class Child:
    """Answers for a DAG called "child", each of whose runs ends after it has been looked at."""

    def __init__(self):
        self.requests, self.runs, self.ends = [], {}, []

    def answer(self, request):
        if isinstance(request, FindRuns):
            found = [run for run in self.runs.values() if run.run_id in (request.run_ids or self.runs)]
            for run in found:
                if run.state == "running" and self.ends:
                    self.runs[run.run_id] = replace(run, state=DagRunState(self.ends.pop(0)))
            return found
        assert isinstance(request, TriggerRun)
        run_id = request.run_id or f"run {len(self.runs)}"
        if run_id in self.runs and not request.reset:
            raise Conflict(f"{run_id} exists")
        self.requests.append(request)
        self.runs[run_id] = RunInfo(
            dag_id="child",
            run_id=run_id,
            run_type=request.run_type,
            state=DagRunState.RUNNING,
            run_after=request.run_after or request.logical_date,
            triggered_by=request.triggered_by,
        )
        return self.runs[run_id]


@pytest.fixture
def child(monkeypatch):
    child, own = Child(), World.answer

    def answer(world, request, caller):
        return child.answer(request) if getattr(request, "dag_id", None) == "child" else own(world, request, caller)

    monkeypatch.setattr(World, "answer", answer)
    return child


def parent(*tasks):
    with DAG("parent", default_args={"trigger_dag_id": "child", "poke_interval": 0.01}) as dag:
        for number, options in enumerate(tasks):
            TriggerDagRunOperator(task_id=f"start_{number}", **options)
    return dag.test(logical_date=SUNDAY)


def test_a_run_is_started_with_the_rendered_date_and_conf(child):
    run = parent({"logical_date": "{{ ds }}", "conf": {"day": "{{ ds }}"}})

    (request,) = child.requests
    assert (request.logical_date, json.loads(request.conf)) == (SUNDAY.replace(hour=0), {"day": "2024-03-10"})
    assert run.result("start_0", "trigger_run_id") == "manual__2024-03-10T00:00:00+00:00"


def test_a_run_that_exists_fails_skips_or_is_reset(child):
    extras = [{}, {"retries": 1}, {"skip_when_already_exists": True}, {"reset_dag_run": True}]

    run = parent(*({"trigger_run_id": "same"} | extra for extra in extras))

    assert list(states(run).values()) == ["success", "failed", "skipped", "success"]


@pytest.mark.parametrize("end", ["success", "failed"])
def test_waiting_ends_as_the_run_does(child, end):
    child.ends = [end]

    assert parent({"wait_for_completion": True}).state == end


def test_a_retry_starts_another_run_only_if_the_first_failed(child):
    child.ends = ["failed", "success"]

    assert parent({"wait_for_completion": True, "retries": 1}).state == "success"
    assert len(child.requests) == 2


def test_a_retry_goes_on_waiting_for_the_same_run(child):
    run = parent({"wait_for_completion": True, "retries": 2, "execution_timeout": timedelta(seconds=0.2)})

    assert (run.get_task_instance("start_0").try_number, len(child.requests)) == (3, 1)

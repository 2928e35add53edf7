import logging
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest

from rayflow import DAG, Asset, task
from rayflow.errors import BadInput
from rayflow.standard.files import FileSensor


def fetch():
    raise ConnectionError("no network here")


def test_mocks_hold_and_retries_do_not_wait():
    with DAG("flow", params={"factor": 1}) as dag:
        scaled = task(lambda params: fetch() * params["factor"], task_id="scaled", retries=1)()
        task(lambda n, by: n + by, task_id="each").partial(n=scaled).expand(by=[1, 2])

    with mock.patch(f"{__name__}.fetch", side_effect=[OSError, 5]):
        run = dag.test(run_conf={"factor": 10})

    assert (run.state, run.result("scaled"), run.result("each")) == ("success", 50, [51, 52])
    assert run.get_task_instance("scaled").try_number == 2


def test_a_failed_run_is_returned_with_its_errors_and_callbacks(capsys):
    seen = []
    with DAG("flow", on_failure_callback=seen.append) as dag:
        task(fetch)() >> task(lambda: None, task_id="after")()

    run = dag.test(execution_date=datetime(2024, 3, 10))

    assert [each.task_id for each in run.get_task_instances("failed")] == ["fetch"]
    assert "no network here" in run.get_task_instance("fetch").error
    assert [(each["ti"].task_id, each["dag_run"].state, each["ds"]) for each in seen] == [
        ("fetch", "failed", "2024-03-10")
    ]
    assert capsys.readouterr().out == "  fetch: failed\n  after: upstream_failed\nflow: failed\n"


def test_tasks_that_match_the_pattern_succeed_without_running():
    with DAG("flow") as dag:
        task(fetch)() >> task(lambda: 1, task_id="fetch_more")()

    run = dag.test(mark_success_pattern="fet.h")

    assert (run.state, run.result("fetch_more")) == ("success", 1)


def test_a_run_without_a_logical_date_has_no_dates():
    with DAG("flow") as dag:
        task(lambda **context: ["ds" in context, context["dag_run"].run_after.day], task_id="look")()

    assert dag.test(run_after=datetime(2024, 3, 10, tzinfo=UTC), logical_date=None).result("look") == [False, 10]


def test_a_waiting_trigger_lets_other_tasks_run(tmp_path):
    with DAG("flow", dagrun_timeout=timedelta(seconds=30)) as dag:
        FileSensor(task_id="wait", filepath=str(tmp_path / "done"), deferrable=True, poke_interval=0.01)
        task(lambda: None, task_id="first")() >> task(lambda: (tmp_path / "done").touch(), task_id="make")()

    assert dag.test().state == "success"


def test_dagrun_timeout_ends_a_run_that_waits():
    with DAG("flow", dagrun_timeout=timedelta(seconds=0.1)) as dag:
        task.sensor(task_id="never", mode="reschedule")(lambda: False)()

    run = dag.test()

    assert (run.state, run.get_task_instance("never").state) == ("failed", "skipped")


def test_inlets_see_the_events_of_earlier_tasks():
    table = Asset("table")

    def write(n, outlet_events):
        outlet_events[table].extra = {"n": n}

    def read(inlet_events, triggering_asset_events):
        events = inlet_events[table]
        return [events[-1].extra, [each.source_map_index for each in events], triggering_asset_events[table]]

    with DAG("flow") as dag:
        task(write, outlets=[table]).expand(n=[7, 8]) >> task(read, inlets=[table])()

    assert dag.test().result("read") == [{"n": 8}, [0, 1], []]


def test_ctrl_c_reaches_the_caller_and_logging_is_left_as_it_was():
    with DAG("flow") as dag:
        task(mock.Mock(side_effect=KeyboardInterrupt).__call__, task_id="work")()
    logging.root.setLevel(logging.WARNING)

    with pytest.raises(KeyboardInterrupt):
        dag.test()
    assert logging.root.level == logging.WARNING


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"use_executor": True}, "rayflow run"), ({"run_conf": {"a": object()}}, "JSON"), ({"run_conf": "{}"}, "dict")],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(BadInput, match=message):
        DAG("flow").test(**arguments)


def test_a_script_runs_with_no_ray_and_no_database(write):
    source = """
        import dataclasses, sys
        from rayflow import DAG, task
        @dataclasses.dataclass
        class Point: x: int
        with DAG("flow") as dag:
            task(lambda point: print(point == Point(1)), task_id="use")(task(lambda: Point(1), task_id="make")())
        dag.test()
        print({"ray", "sqlalchemy"} & set(sys.modules))
    """
    done = subprocess.run([sys.executable, write(source, prelude="")], capture_output=True, text=True)

    assert (done.stdout, done.stderr) == ("  make: success\nTrue\n  use: success\nflow: success\nset()\n", "")


def test_airflow_2_idioms_for_looking_at_a_run():
    def report(dag_run, dag, ti):
        first = dag_run.get_task_instances(state=["success"])[0]
        assert (first.current_state(), first.xcom_pull(), first.xcom_pull(task_ids="first")) == ("success", 7, 7)
        assert first.duration >= 0 and first.log_url.endswith("/tasks/first?try_number=1")
        assert ti.is_eligible_to_retry() == (ti.try_number == 1)
        assert ti.try_number == 2

    with DAG("looking") as dag:
        task(lambda: 7, task_id="first")() >> task(report, retries=1)()

    assert dag.test().state == "success"


@pytest.mark.parametrize("keyword", ["schedule", "schedule_interval"])
@pytest.mark.parametrize(
    ("schedule", "hour", "hours_on"), [("@daily", 0, 24), ("@daily", 5, 19), (timedelta(1), 5, 24)]
)
def test_following_schedule_is_the_next_tick(keyword, schedule, hour, hours_on):
    moment = datetime(2024, 1, 1, hour, tzinfo=UTC)

    assert DAG("d", **{keyword: schedule}).following_schedule(moment) == moment + timedelta(hours=hours_on)
    assert DAG("d", **{keyword: None}).following_schedule(moment) is None

from datetime import UTC, datetime, time, timedelta

import pendulum
import pytest

from rayflow import DAG, Asset, task
from rayflow import standard as std
from rayflow.protocol.work import Deferred, Fired, Rescheduled, Succeeded
from rayflow.sdk.sensor import BaseSensorOperator, PokeReturnValue, poke_mode_only
from tests.support.operators import SUNDAY, attempt, states

LATER = datetime.now(UTC).replace(microsecond=0) + timedelta(days=2)


@pytest.fixture(params=[{"mode": "poke"}, {"mode": "reschedule"}, {"deferrable": True}], ids=str)
def way(request):
    return request.param


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_FS_DEFAULT", f'{{"conn_type": "fs", "extra": {{"path": "{tmp_path}"}}}}')
    return tmp_path


def test_time_sensors_leave_only_a_timer(way):
    with DAG("times", default_args=way) as dag:
        std.DateTimeSensor(task_id="at", target_time=LATER.isoformat())
        std.TimeDeltaSensor(task_id="delta", delta=LATER - SUNDAY)
        std.WaitSensor(task_id="wait", time_to_wait=timedelta(days=2))

    for name in dag.task_ids:
        outcome = attempt(dag, name, started_at=LATER - timedelta(days=2))
        assert (type(outcome), outcome.wake_at, outcome.trigger) == (Deferred, LATER, None)


def test_a_time_of_day_is_in_the_dags_zone():
    with DAG("times", start_date=pendulum.datetime(2024, 1, 1, tz="Asia/Tokyo")) as dag:
        std.TimeSensor(task_id="at", target_time=time(9, 30))

    assert attempt(dag, "at", started_at=LATER.replace(hour=1)).wake_at == LATER.replace(hour=0, minute=30, second=0)


def test_a_weekday_sensor_sleeps_until_that_midnight():
    with DAG("days") as dag:
        std.DayOfWeekSensor(task_id="coming", week_day=f"{LATER:%A}")
        std.DayOfWeekSensor(task_id="logical", week_day={std.WeekDay.SUNDAY}, use_task_logical_date=True)

    assert attempt(dag, "coming").wake_at == LATER.replace(hour=0, minute=0, second=0)
    assert isinstance(attempt(dag, "logical"), Succeeded)


def test_a_target_that_is_relative_to_now_does_not_move_away(way):
    with DAG("times", default_args=way | {"poke_interval": 1, "timeout": 5}) as dag:
        soon = "{{ macros.datetime.utcnow() + macros.timedelta(seconds=0.3) }}"
        std.DateTimeSensor(task_id="soon", target_time=soon)

    assert dag.test().state == "success"


def test_a_timeout_is_final_and_soft_fail_skips(way, root):
    with DAG("late", default_args=way | {"poke_interval": 0.02, "timeout": 0.05, "retries": 1}) as dag:
        std.FileSensor(task_id="file", filepath="absent")
        std.FileSensor(task_id="soft_file", filepath="absent", soft_fail=True)
        std.TimeDeltaSensor(task_id="time", delta=timedelta(days=1))
        std.TimeDeltaSensor(task_id="soft_time", delta=timedelta(days=1), soft_fail=True)
        std.WaitSensor(task_id="wait", time_to_wait=timedelta(seconds=0.2))

    run = dag.test()

    ends = {"file": "failed", "time": "failed", "soft_file": "skipped", "soft_time": "skipped", "wait": "success"}
    assert states(run) == ends
    assert {instance.try_number for instance in run.get_task_instances()} == {1}


def test_what_comes_before_the_poke_after_the_timeout_still_counts():
    with DAG("grace") as dag:
        std.TimeDeltaSensor(task_id="time", delta=timedelta(seconds=0.5), timeout=0.4, poke_interval=60)

    started = datetime.now(UTC)
    outcome = attempt(
        dag, "time", started_at=started, run={"run_after": started + timedelta(seconds=30), "logical_date": None}
    )

    assert outcome.wake_at < outcome.timeout_at
    assert round((outcome.timeout_at - started).total_seconds(), -1) == 60


def test_execution_timeout_ends_a_waiting_sensor_and_allows_a_retry(root):
    with DAG("late") as dag:
        std.FileSensor(task_id="file", filepath="absent", execution_timeout=timedelta(seconds=0.1), retries=1)

    instance = dag.test().get_task_instance("file")

    assert (instance.state, instance.try_number, "execution_timeout" in instance.error) == ("failed", 2, True)


def test_a_file_sensor_waits_on_a_trigger_for_a_matching_file(way, root):
    (root / "day one").mkdir()
    with DAG("files", default_args=way | {"poke_interval": 0.01}) as dag:
        std.FileSensor(task_id="a_wait", filepath="day*")
        task(lambda: (root / "day one" / "rows.csv").touch(), task_id="b_write")()

    assert attempt(dag, "a_wait").trigger.classpath.endswith("FileTrigger")
    assert dag.test().state == "success"


def test_a_subclass_has_its_own_poke_and_execute_called(way):
    class ThirdTime(std.TimeDeltaSensor):
        def poke(self, context):
            pokes.append(1)
            return len(pokes) == 3

    class ThenMore(std.WaitSensor):
        def execute(self, context):
            super().execute(context)
            return "more"

    pokes = []
    with DAG("own", default_args={"poke_interval": 0.01}) as dag:
        ThirdTime(task_id="poke", delta=timedelta(days=1), **way)
        ThenMore(task_id="execute", time_to_wait=timedelta(seconds=0.1))

    run = dag.test()

    assert (run.state, len(pokes), run.result("execute")) == ("success", 3, "more")


@pytest.mark.parametrize("mode", ["poke", "reschedule"])
def test_a_decorated_sensor_returns_its_value(mode):
    pokes = []

    @task.sensor(poke_interval=0.01, mode=mode)
    def found(name, ds=None):
        pokes.append(name)
        return PokeReturnValue(pokes.count(name) == 2, f"{name} {ds}")

    with DAG("sensors") as dag:
        found.expand(name=["a", "b"])

    assert dag.test(logical_date=SUNDAY).result("found") == ["a 2024-03-10", "b 2024-03-10"]


@pytest.mark.parametrize(("reschedules", "least", "most"), [(0, 5, 10), (3, 40, 80), (5000, 600, 600)])
def test_backoff_doubles_up_to_max_wait(reschedules, least, most):
    with DAG("backoff") as dag:
        options = {"mode": "reschedule", "poke_interval": 10, "exponential_backoff": True, "max_wait": 600}
        std.PythonSensor(task_id="never", python_callable=lambda: False, **options)

    before = datetime.now(UTC)
    outcome = attempt(dag, "never", reschedules=reschedules)

    assert isinstance(outcome, Rescheduled)
    assert before + timedelta(seconds=least) <= outcome.at <= datetime.now(UTC) + timedelta(seconds=most)


def test_a_trigger_that_fails_fails_the_sensor(root):
    with DAG("files") as dag:
        std.FileSensor(task_id="file", filepath="absent")

    fired = Fired(status="error", error="the disk is gone")

    assert "the disk is gone" in attempt(dag, "file", resume=attempt(dag, "file").resume, fired=fired).error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "reschedule"}, "mode must be 'poke'"),
        ({"timeout": -1}, "timeout must be"),
        ({"poke_interval": "5"}, "poke_interval must be"),
        ({"soft_fail": True, "never_fail": True}, "not both"),
    ],
)
def test_bad_arguments_are_named(options, message):
    @poke_mode_only
    class Remembering(BaseSensorOperator):
        pass

    with pytest.raises(ValueError, match=message):
        Remembering(task_id="a", **options)


def test_an_asset_sensor_returns_the_events_that_pass_its_filters():
    orders = Asset("orders")

    @task(outlets=[orders])
    def publish(region, outlet_events=None):
        outlet_events[orders].extra = {"region": region}

    with DAG("assets") as dag:
        wait = std.AssetEventSensor(task_id="wait", asset=orders, after=std.RunStart(), extra={"region": "eu"})
        publish.expand(region=["eu", "us"]) >> wait

    (event,) = dag.test().result("wait")

    assert (event["extra"], event["asset"]["name"], event["source_map_index"]) == ({"region": "eu"}, "orders", 0)

"""How one attempt ends, and what it reports."""

import json
import logging
import threading
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from rayflow.protocol.work import (
    DagCallback,
    Deferred,
    Failed,
    Fired,
    PlanRun,
    Rescheduled,
    Succeeded,
    TaskCallback,
)
from rayflow.runtime import reports, values
from rayflow.runtime.runner import Runner
from rayflow.states import DagRunType
from tests.support.running import DAY, assignment_for, checkout, code_of


class NoRuns:
    def call(self, request):
        return []


@pytest.fixture
def attempt(runner):
    def attempt(path, task_id="work", **fields):
        outcome = runner.run(assignment_for(path, task_id, **fields), NoRuns(), None)
        assert msgspec.msgpack.decode(msgspec.msgpack.encode(outcome), type=type(outcome)) == outcome
        return outcome

    return attempt


def result(outcome):
    assert isinstance(outcome, Succeeded), outcome
    return values.decode(outcome.xcoms["return_value"], None)


def test_a_quiet_task_prints_nothing_and_logging_goes_to_standard_output(write, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    path = write("""
        import logging
        with DAG("flow"):
            task(lambda: 1, task_id="quiet")()
            task(lambda: logging.getLogger("mine").info("hello"), task_id="loud")()
    """)
    runner = Runner(checkout)

    assert result(runner.run(assignment_for(path, "quiet"), None, None)) == 1
    assert capsys.readouterr() == ("", "")
    runner.run(assignment_for(path, "loud"), None, None)
    assert capsys.readouterr() == ("INFO - hello\n", "")


def test_a_traceback_has_the_users_frames_and_paths_and_no_secret(write, attempt, capsys, monkeypatch):
    monkeypatch.setenv("AIRFLOW_VAR_API_TOKEN", "made-up-token")
    source = """
        import helper
        from airflow.sdk import Variable
        with DAG("flow"):
            task(lambda: helper.call(Variable.get("api_token")), task_id="work")()
    """
    error = attempt(write(source, helper="def call(key): raise OSError(f'refused {key} \\udce9')")).error

    assert [line.split('"')[1] for line in error.splitlines() if line.startswith("  File")] == [
        "/home/ada/dags/flow.py",
        "/home/ada/dags/helper.py",
    ]
    assert error.endswith("OSError: refused *** \\udce9\n")
    assert capsys.readouterr().err == error


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("1 / 0", "/home/ada/dags/flow.py:5: ZeroDivisionError"),
        ("sys.exit(3)", "exits while it is imported"),
        ("pass", "no longer makes DAG 'flow'"),
        ("dag = DAG('flow')", "no longer makes task 'work'"),
        ("with DAG('flow'): task(lambda: (n for n in [1]).__next__, task_id='work')()", "the XCom 'return_value'"),
        ("with DAG('flow'): task(lambda: [1], task_id='work', multiple_outputs=True)()", "must be a dict"),
        ("with DAG('flow'): task(print).expand(end=task(lambda: 'text', task_id='work')())", "must be a list"),
        ("def work(): raise KeyboardInterrupt\nwith DAG('flow'): task(work)()", "KeyboardInterrupt"),
        ("def work(): raise ValueError('x' * 10**6)\nwith DAG('flow'): task(work)()", "cut short"),
    ],
)
def test_whatever_goes_wrong_is_a_failure_that_names_the_cause(source, message, write, attempt):
    outcome = attempt(write(source))

    assert isinstance(outcome, Failed) and message in outcome.error
    assert len(outcome.error) < reports.ERROR_LIMIT + 100


def test_rendered_fields_are_masked_and_bounded(write, attempt, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_DB", "postgres://ada:made-up-word@db.invalid")
    outcome = attempt(
        write("""
        with DAG("flow"):
            task(lambda *a, **k: None, task_id="work")(
                "{{ ds }} {{ conn.db.password }}", list(range(10**5)), password="other", blob=b"x" * 10**6
            )
    """)
    )
    fields = json.loads(outcome.rendered)

    assert fields["op_args"][0] == "2024-03-10 ***"
    assert fields["op_kwargs"] == {"password": "***", "blob": "<bytes of length 1000000>"}
    assert len(outcome.rendered) < reports.FIELD_LIMIT


@pytest.mark.parametrize(("ending", "status"), [("return", 0), ("sys.exit(4)", 4), ("raise ValueError", 1)])
def test_a_forked_child_exits_instead_of_reporting(ending, status, write, attempt):
    path = write(f"""
        def work():
            if child := os.fork():
                return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            {ending}
        with DAG("flow"): task(work, post_execute=lambda context, result: result is None and os._exit(9))()
    """)

    assert result(attempt(path)) == status


@pytest.mark.parametrize("wait", ["time.sleep(60)", "self.killed.wait(60)"])
def test_an_interrupt_runs_on_kill_and_fails_the_attempt(wait, write, attempt, runner, monkeypatch, capsys):
    started = threading.Event()
    monkeypatch.setattr(threading, "started", started, raising=False)
    path = write(f"""
        import threading
        class Slow(BaseOperator):
            def execute(self, context):
                self.killed = threading.Event()
                threading.started.set()
                {wait}
            def on_kill(self):
                self.killed.set()
                print("killed", get_current_context()["ti"].task_id)
        with DAG("flow"):
            Slow(task_id="work")
            task(lambda: 1, task_id="next")()
    """)
    stopper = threading.Thread(target=lambda: started.wait() and runner.interrupt())
    stopper.start()
    outcome = attempt(path)
    stopper.join()
    runner.interrupt()  # With nothing in hand.

    assert "stopped from outside" in outcome.error
    assert capsys.readouterr().out == "killed work\n"
    assert result(attempt(path, "next")) == 1


POLICY = """
    from airflow.sdk import ChainRetryPolicy, ExceptionRetryPolicy, RetryAction, RetryPolicy, RetryRule
    class Broken(RetryPolicy):
        def evaluate(self, **facts): raise RuntimeError
    rules = ExceptionRetryPolicy([
        RetryRule("builtins.PermissionError", RetryAction.FAIL),
        RetryRule([TimeoutError], retry_delay=timedelta(seconds=7)),
        RetryRule(OSError, RetryAction.RESCHEDULE, max_reschedules=2),
    ])
    def work(params): raise eval(params["error"])
    with DAG("flow"): task(work, retry_policy=ChainRetryPolicy([Broken(), rules]))()
"""


@pytest.mark.parametrize(
    ("error", "reschedules", "expected"),
    [
        ("PermissionError", 0, (False, None)),
        ("TimeoutError", 0, (True, 7)),
        ("ValueError", 0, (True, None)),
        ("AirflowFailException", 0, (False, None)),
        ("ConnectionError", 1, Rescheduled),
        ("ConnectionError", 2, (True, None)),
    ],
)
def test_a_retry_policy_decides_by_the_exception(error, reschedules, expected, write, attempt):
    outcome = attempt(write(POLICY), reschedules=reschedules, run={"conf": json.dumps({"error": error}).encode()})

    assert ((outcome.may_retry, outcome.retry_delay) if isinstance(outcome, Failed) else type(outcome)) == expected


SENSORS = """
    import threading
    from airflow.providers.standard.sensors.python import PythonSensor
    SEEN = []
    class Counts(BaseSensorOperator):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.seen = []
        def poke(self, context):
            self.seen.append(context["ti"].pauses)
            print(self.seen)
            return len(self.seen) == 3
    class Locks(BaseSensorOperator):
        def poke(self, context):
            return hasattr(self, "lock") or setattr(self, "lock", threading.Lock())
    class Submits(PythonSensor):
        def execute(self, context):
            return super().execute(context)
    with DAG("flow", default_args={"poke_interval": 60}):
        Counts(task_id="counts", pre_execute=lambda context: print("before"))
        PythonSensor(task_id="function", python_callable=lambda **context: False)
        task.sensor(task_id="decorated")(lambda n, ti: False).expand(n=[1])
        Locks(task_id="locks")
        PythonSensor(task_id="globals", python_callable=lambda: SEEN.append(0) or len(SEEN) == 2)
        Submits(task_id="submits", python_callable=lambda ti: ti.pauses)
        PythonSensor(task_id="brief", python_callable=lambda ti: ti.pauses, poke_interval=0.5)
        PythonSensor(task_id="limited", python_callable=bool, execution_timeout=timedelta(seconds=5))
"""


def test_a_poking_sensor_gives_its_worker_up_and_goes_on_in_another(write, attempt, capsys):
    path = write(SENSORS)
    first = attempt(path, "counts")
    second = Runner(checkout).run(assignment_for(path, "counts", resume=first.resume), None, None)

    assert first.at > datetime.now(UTC) + timedelta(seconds=30)
    assert isinstance(attempt(path, "counts", resume=second.resume), Succeeded)
    assert capsys.readouterr().out.splitlines() == ["before", "[0]", "[0, 1]", "[0, 1, 2]"]


def test_a_functions_sensor_gives_its_worker_up(write, attempt):
    path = write(SENSORS)

    assert attempt(path, "function").resume
    assert attempt(path, "decorated", map_index=0, map_path=(0,)).resume


@pytest.mark.parametrize("task_id", ["locks", "globals", "submits", "brief"])
def test_a_sensor_sleeps_if_it_could_not_go_on_elsewhere_or_the_wait_is_short(task_id, write, attempt, monkeypatch):
    slept = []
    monkeypatch.setattr("rayflow.runtime.attempt.time.sleep", slept.append)

    assert isinstance(attempt(write(SENSORS), task_id), Succeeded)
    assert len(slept) == 1


def test_execution_timeout_counts_across_pauses(write, attempt):
    path, start = write(SENSORS), datetime.now(UTC)
    paused = attempt(path, "limited", started_at=start)

    assert paused.at == start + timedelta(seconds=5)
    assert "execution_timeout" in attempt(path, "limited", resume=paused.resume, started_at=DAY).error


def test_a_deferral_ends_with_an_event_a_timeout_or_an_error(write, attempt):
    path = write("""
        from airflow.providers.standard.triggers.temporal import DateTimeTrigger
        from airflow.sdk import timezone
        class Waits(BaseOperator):
            def execute(self, context):
                trigger = DateTimeTrigger(timezone.datetime(2999, 1, 1))
                self.defer(trigger=trigger, method_name="back", kwargs={"n": 1}, timeout=60)
            def back(self, context, event, n):
                return [event.year, n]
        with DAG("flow"): Waits(task_id="work")
    """)
    deferred = attempt(path)

    assert isinstance(deferred, Deferred) and deferred.trigger is None
    assert deferred.timeout_at < deferred.wake_at == datetime(2999, 1, 1, tzinfo=UTC)
    assert result(attempt(path, resume=deferred.resume, fired=Fired())) == [2999, 1]
    assert "TaskDeferralTimeout" in attempt(path, resume=deferred.resume, fired=Fired(status="timeout")).error
    assert "no route" in attempt(path, resume=deferred.resume, fired=Fired(status="error", error="no route")).error


def test_outlets_and_aliases_become_events(write, attempt):
    outcome = attempt(
        write("""
        from airflow.sdk import AssetAlias, Metadata
        table, alias = Asset("table", "s3://b/t"), AssetAlias("latest")
        class Writes(BaseOperator):
            def execute(self, context):
                yield Metadata(table, {"rows": 3})
                context["outlet_events"][Asset.ref(name="table")].extra["day"] = context["logical_date"].date()
                for _ in range(2):
                    context["outlet_events"][alias].add(Asset("part"), extra={"n": 1})
        with DAG("flow"): Writes(task_id="work", outlets=[table, alias, Asset.ref(name="other")])
    """)
    )

    assert [(event.name, event.uri, event.extra, event.aliases) for event in outcome.asset_events] == [
        ("table", "s3://b/t", {"rows": 3, "day": "2024-03-10"}, ()),
        ("other", None, {}, ()),
        ("part", "part", {"n": 1}, ("latest",)),
    ]


@pytest.mark.parametrize(
    ("run_type", "expected"),
    [
        (DagRunType.SCHEDULED, "2024-03-03 2024-03-10 20240317 2024-03-09 2024-03-11"),
        (DagRunType.MANUAL, "2024-03-10 2024-03-10 20240310 2024-03-09 2024-03-11"),
    ],
)
def test_an_airflow_2_file_has_its_dates(run_type, expected, write, attempt):
    source = """
        from airflow import DAG
        from airflow.decorators import task
        with DAG("flow", schedule_interval="@weekly"):
            task(lambda text, **context: [text, context["execution_date"].day], task_id="work")(
                "{{ prev_ds }} {{ execution_date | ds }} {{ next_ds_nodash }} {{ yesterday_ds }} {{ tomorrow_ds }}"
            )
    """
    run = {"run_type": run_type, "data_interval_start": DAY, "data_interval_end": DAY + timedelta(7)}

    assert result(attempt(write(source, prelude=""), run=run)) == [expected, 10]


CALLBACKS = """
    from airflow.sdk import DeadlineAlert, DeadlineReference, SyncCallback
    SEEN = []
    def work():
        SEEN.append(0)
        os.environ["LEFT"] = "behind"
        raise LookupError("gone")
    def tell(context):
        print(repr(context["exception"]), context["ti"].state, SEEN, os.environ.get("LEFT"), context["ds"])
    late = SyncCallback(lambda context, who: print(who, context["deadline"]["deadline_time"].day), {"who": "ops"})
    with DAG(
        "flow",
        on_failure_callback=lambda context: print(context["reason"], context["dag_run"].run_id),
        sla_miss_callback=lambda dag, tasks, blocking, slas, tis: print(dag.dag_id, slas[0].task_id),
        deadline=DeadlineAlert(DeadlineReference.DAGRUN_QUEUED_AT, timedelta(1), late),
    ):
        task(work, on_failure_callback=[lambda context: 1 / 0, tell])()
"""


def test_a_callback_sees_what_its_attempt_left_or_after_a_crash_the_error(write, runner, capsys):
    work = assignment_for(write(CALLBACKS), "work")
    job = TaskCallback(attempt=work, event="failure", error="The worker died.")
    runner.run(work, None, None)

    assert "ZeroDivisionError" in runner.run_job(job, None, None).error
    Runner(checkout).run_job(job, None, None)
    assert capsys.readouterr().out.splitlines() == [
        "LookupError('gone') failed [0] behind 2024-03-10",
        "AirflowException('The worker died.') failed [] None 2024-03-10",
    ]


@pytest.mark.parametrize(
    ("event", "printed"), [("failure", "task_failure one"), ("sla_miss", "flow work"), ("deadline", "ops 10")]
)
def test_a_dags_callbacks_run_as_jobs(event, printed, write, runner, capsys):
    work = assignment_for(write(CALLBACKS), "work")
    job = DagCallback(code=work.code, run=work.run, event=event, reason="task_failure", task_ids=("work",), due=DAY)

    assert runner.run_job(job, NoRuns(), None).error is None
    assert capsys.readouterr().out == printed + "\n"


def test_a_users_timetable_plans_its_next_run(write, runner):
    path = write("""
        from airflow.timetables.base import DagRunInfo, Timetable
        class Once(Timetable):
            def next_dagrun_info(self, *, last_automated_data_interval, restriction):
                assert last_automated_data_interval is None, "asked twice"
                return DagRunInfo.exact(restriction.earliest)
        dag = DAG("flow", schedule=Once(), start_date=datetime(2024, 3, 10))
    """)
    plan = runner.run_job(PlanRun(code=code_of(path), dag_id="flow", last=None), None, None).plan

    assert plan.run_after == DAY
    assert "asked twice" in runner.run_job(PlanRun(code=code_of(path), dag_id="flow", last=plan), None, None).error


def test_a_custom_timetable_gives_its_runs_in_a_span(write, runner):
    path = write("""
        from airflow.timetables.trigger import CronTriggerTimetable
        class Daily(CronTriggerTimetable): pass
        dag = DAG("flow", schedule=Daily("0 0 * * *", timezone="UTC"), start_date=datetime(2020, 1, 1))
    """)

    def days(limit):
        job = PlanRun(code=code_of(path), dag_id="flow", last=None, span=(DAY, DAY + timedelta(2), limit))
        return [plan.logical_date.day for plan in runner.run_job(job, None, None).plans]

    assert (days(9), days(2)) == ([10, 11, 12], [10, 11])


def test_links_are_published_after_a_failure_and_providers_reach_xcoms(run):
    finished = run("""
        from airflow.sdk.execution_time.timeout import timeout
        from airflow.sdk.execution_time.xcom import XCom
        class Linked(BaseOperator):
            def execute(self, context):
                context["ti"].xcom_push("job", context["ti"].queue)
                with timeout(0.01, "Too slow"):
                    time.sleep(5)
            def publish_links(self, context):
                context["ti"].xcom_push("link", XCom.get_value(ti_key=context["ti"].key, key="job"))
        with DAG("flow"):
            Linked(task_id="a")
    """)

    assert "Too slow" in finished.get_task_instance("a").error
    assert finished.result("a", "link") == "default"

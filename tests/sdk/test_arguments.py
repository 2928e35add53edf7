from datetime import UTC, datetime, timedelta

import pendulum
import pytest

from rayflow import (
    DAG,
    Asset,
    AssetAlias,
    BaseOperator,
    DeadlineAlert,
    DeadlineReference,
    EmptyOperator,
    Param,
    SyncCallback,
    TaskGroup,
    task,
)
from rayflow.conf import check_conf
from rayflow.errors import BadInput
from rayflow.sdk.compile import to_spec
from rayflow.spec import DagSpec, Resources


class Query(BaseOperator):
    def __init__(self, *, conn_id, memory=None, retries=3, **kwargs):
        super().__init__(retries=retries, **kwargs)
        self.conn_id = conn_id
        self.memory = memory


class Report(Query):
    def __init__(self, *, title="", **kwargs):
        super().__init__(**kwargs)
        self.title = title


def spec_of(**kwargs):
    with DAG("d") as dag:
        EmptyOperator(task_id="t", **kwargs)
    return to_spec(dag).tasks[0]


def test_default_args_reach_every_class_and_the_nearest_wins():
    defaults = {"conn_id": "dag", "title": "dag", "owner": "dag", "retries": 1, "for_nobody": True}
    with DAG("d", default_args=defaults), TaskGroup("g", default_args={"title": "group", "owner": "group"}):
        report = Report(task_id="r", default_args={"owner": "task"}, retries=0)

    assert (report.conn_id, report.title, report.owner, report.retries) == ("dag", "group", "task", 0)


def test_a_subclass_keeps_its_own_meaning_of_memory_and_its_own_defaults_when_mapped():
    with DAG("d", default_args={"memory": "large", "num_cpus": 2}) as dag:
        plain = Query(task_id="plain", conn_id="c")
        Query.partial(task_id="mapped").expand(conn_id=["a"])

    assert plain.memory == "large"
    assert [(spec.resources, spec.retry.retries) for spec in to_spec(dag).tasks] == [(Resources(num_cpus=2), 3)] * 2


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"memory": "8Gi", "num_gpus": 0.5}, Resources(memory=8 * 2**30, num_gpus=0.5)),
        ({"memory": "1.5 GB", "isolated": True}, Resources(memory=1_500_000_000, isolated=True)),
        ({"resources": {"ssd": 1, "cpus": 2, "ram": 512}}, Resources(num_cpus=2, memory=2**29, custom={"ssd": 1})),
    ],
)
def test_resource_arguments_reach_the_spec(arguments, expected):
    assert spec_of(**arguments).resources == expected


def test_a_task_may_hold_slots_in_several_pools():
    assert spec_of(pool="db", pool_slots=2, pools={"api": 3}).pools == {"api": 3, "db": 2}
    assert spec_of().pools == {}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"retrys": 1}, "'retrys' .did you mean 'retries'"),
        ({"retries": -1}, "retries"),
        ({"trigger_rule": "sometimes"}, "trigger_rule.*'sometimes'"),
        ({"memory": "lots"}, "8Gi"),
        ({"num_cpus": float("nan")}, "num_cpus"),
        ({"num_gpus": 1.5}, "whole number"),
        ({"run_as_user": "root"}, "does not support run_as_user"),
        ({"executor_config": {"pod_override": 1}}, "does not support executor_config.*num_cpus"),
        ({"on_failure_callback": "notify"}, "on_failure_callback takes a function"),
    ],
)
def test_a_bad_or_unhonoured_argument_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        EmptyOperator(task_id="t", **arguments)
    with pytest.raises((TypeError, ValueError), match=message):
        EmptyOperator.partial(task_id="t", **arguments).expand(params=[{}])


def test_an_address_that_would_get_no_mail_is_accepted():
    assert spec_of(email=["a@example.com"], email_on_failure=False, email_on_retry=False).task_id == "t"


def test_a_setting_assigned_later_is_checked_too():
    operator = EmptyOperator(task_id="t")
    operator.retry_delay = 30

    assert operator.retry_delay == timedelta(seconds=30)
    with pytest.raises(TypeError, match="run_as_user"):
        operator.run_as_user = "root"


def test_a_wrong_call_of_a_decorated_function_fails_in_the_dag_file():
    @task
    def load(table, ds): ...

    with DAG("d"):
        load("orders")
        with pytest.raises(TypeError, match="missing the argument 'table'"):
            load()
        with pytest.raises(TypeError, match="'tabel'"):
            load.expand(tabel=[1])
        with pytest.raises(ValueError, match="not a str"):
            load.expand(table="orders")


def test_an_empty_operator_needs_a_worker_only_for_its_effects():
    assert spec_of(on_failure_callback=print).empty
    assert not spec_of(on_success_callback=print).empty
    assert not spec_of(outlets=[Asset("a")]).empty


def test_a_task_has_dates_in_the_spec_only_where_they_narrow_the_dags():
    with DAG("d", schedule="@daily", start_date=pendulum.datetime(2024, 1, 1, tz="Europe/Paris")) as dag:
        EmptyOperator(task_id="early", start_date=datetime(2020, 1, 1))
        EmptyOperator(task_id="late", start_date=datetime(2024, 6, 1))

    spec = to_spec(dag)
    assert (spec.schedule.timezone, spec.schedule.earliest) == ("Europe/Paris", datetime(2023, 12, 31, 23, tzinfo=UTC))
    assert [one.start_date for one in spec.tasks] == [None, datetime(2024, 6, 1, tzinfo=UTC)]
    assert spec.max_active_tasks is None


def test_schedule_interval_keeps_data_intervals():
    assert type(DAG("d", schedule_interval="@daily").timetable).__name__ == "CronDataIntervalTimetable"
    assert type(DAG("d", schedule="@daily").timetable).__name__ == "CronTriggerTimetable"


def test_assets_and_deadlines_survive_a_round_trip_through_json():
    a, b = Asset("S3://user:secret@bucket/a/?y=2&x=1"), Asset("b", extra={"tags": ("x",)})
    alert = DeadlineAlert(
        DeadlineReference.FIXED_DATETIME(datetime(2030, 1, 1)), timedelta(hours=1), SyncCallback(print)
    )
    with DAG("d", schedule=(a & b & Asset.ref(name="c")) | AssetAlias("alias"), deadline=alert) as dag:
        EmptyOperator(task_id="t", outlets=[a], sla=pendulum.duration(hours=2))

    spec = to_spec(dag)
    assert DagSpec.model_validate_json(spec.model_dump_json()) == spec
    assert [part.kind for part in spec.schedule.assets.parts[0].parts] == ["asset", "asset", "name"]
    assert spec.tasks[0].outlets[0].uri == "s3://bucket/a?x=1&y=2"
    assert "secret" not in spec.model_dump_json()


@pytest.mark.parametrize(
    ("conf", "message"),
    [
        ({"day": "2024-01-01", "n": 9}, "'n'.*maximum"),
        ({"day": "yesterday"}, "'day'.*date"),
        ({}, "'day'.*no default"),
    ],
)
def test_conf_is_checked_against_the_spec(conf, message):
    spec = to_spec(DAG("d", params={"n": Param(2, type="integer", maximum=8), "day": Param(format="date")}))

    check_conf(spec, {"day": "2024-01-01", "extra": 1})
    with pytest.raises(BadInput, match=message):
        check_conf(spec, conf)


def test_a_schema_cannot_point_outside_itself():
    spec = to_spec(DAG("d", params={"p": Param(1, schema={"$ref": "other.json"})}))

    with pytest.raises(BadInput, match="not part of it"):
        check_conf(spec, {})

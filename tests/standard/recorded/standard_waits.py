"""Built-in sensors end the same way whether they loop or defer, and so do calendar branches."""

from datetime import time, timedelta

from airflow.providers.standard.operators.datetime import BranchDateTimeOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.latest_only import LatestOnlyOperator
from airflow.providers.standard.sensors.date_time import DateTimeSensor, DateTimeSensorAsync
from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
from airflow.providers.standard.sensors.time_delta import TimeDeltaSensor, WaitSensor
from airflow.providers.standard.sensors.weekday import DayOfWeekSensor
from airflow.sdk import DAG

FAR = timedelta(days=36500)

with DAG(
    "standard_waits",
    schedule=None,
    default_args={"poke_interval": 0.2, "timeout": 0.5, "retries": 1, "retry_delay": timedelta(0)},
):
    TimeDeltaSensor(task_id="past", delta=timedelta(hours=1))
    TimeDeltaSensor(task_id="past_deferrable", delta=timedelta(hours=1), deferrable=True)
    TimeDeltaSensor(task_id="never_fail", delta=FAR, never_fail=True)
    TimeDeltaSensor(task_id="never_fail_deferrable", delta=FAR, never_fail=True, deferrable=True)
    TimeDeltaSensor(task_id="times_out_deferrable", delta=FAR, deferrable=True)
    DateTimeSensorAsync(task_id="async_past", target_time="{{ ds }}")
    DateTimeSensor(task_id="soft", target_time="2100-01-01", soft_fail=True)
    WaitSensor(task_id="wait", time_to_wait=timedelta(seconds=1))
    DayOfWeekSensor(task_id="wrong_day", week_day="Monday", use_task_logical_date=True)
    latest = LatestOnlyOperator(task_id="latest")
    ask = BranchDateTimeOperator(
        task_id="ask",
        follow_task_ids_if_true="yes",
        follow_task_ids_if_false="no",
        target_lower=time(22),
        target_upper=time(2),
        use_task_logical_date=True,
    )
    latest >> ask >> [EmptyOperator(task_id="yes"), EmptyOperator(task_id="no")]
    latest >> ExternalTaskSensor(task_id="external", external_dag_id="standard_waits", external_task_id="latest")

from datetime import UTC, datetime, timedelta

import bodies
from airflow.providers.standard.sensors.date_time import DateTimeSensorAsync
from airflow.sdk import DAG, task


@task
def times(dag_run=None):
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    bodies.mark("head")
    return [(tomorrow + timedelta(seconds=index)).isoformat() for index in range(dag_run.conf["size"])]


with DAG("time_waits", schedule=None):
    DateTimeSensorAsync.partial(task_id="wait").expand(target_time=times())

import bodies
from airflow.sdk import DAG, Asset, task

table = Asset("table")


@task(outlets=[table])
def producer():
    bodies.mark("producer")


@task
def consumer():
    bodies.mark("consumer")


with DAG("asset_event", schedule=None):
    producer()

with DAG("asset_consumer", schedule=[table]):
    consumer()

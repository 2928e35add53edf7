import bodies
from airflow.sdk import DAG, task
from bench_settings import FAN_OUT


@task
def step(name):
    bodies.mark(name)


with DAG("fan_out", schedule=None):
    names = ["head", *[f"item_{index}" for index in range(FAN_OUT)], "tail"]
    head, *items, tail = [step.override(task_id=name)(name) for name in names]
    head >> items >> tail

import os

import bodies
from airflow.sdk import DAG, task


@task
def step(name):
    bodies.mark(name)


with DAG("fan_out", schedule=None):
    names = ["head", *[f"item_{index}" for index in range(int(os.environ["BENCH_FAN_OUT"]))], "tail"]
    head, *items, tail = [step.override(task_id=name)(name) for name in names]
    head >> items >> tail

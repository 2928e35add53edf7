import bodies
from airflow.sdk import DAG, chain, task
from bench_settings import CHAIN


@task
def step(name):
    bodies.mark(name)


with DAG("chain", schedule=None):
    names = [f"step_{index}" for index in range(CHAIN)]
    chain(*[step.override(task_id=name)(name) for name in names])

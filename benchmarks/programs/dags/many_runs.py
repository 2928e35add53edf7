import bodies
from airflow.sdk import DAG, chain, task


@task
def step(index, dag_run=None):
    bodies.mark(bodies.short_chain(dag_run.conf["size"])[index])


with DAG("many_runs", schedule=None, max_active_runs=10_000):
    chain(*[step.override(task_id=f"step_{index}")(index) for index in range(10)])

import bodies
from airflow.sdk import DAG, task


@task(scratch=True)
def produce(dag_run=None):
    return bodies.produce(dag_run.conf["size"])


@task(zero_copy=True)
def consume(array, dag_run=None):
    bodies.consume(array, dag_run.conf["size"])


with DAG("pass_scratch", schedule=None):
    consume(produce())

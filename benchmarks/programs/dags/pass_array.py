import bodies
from airflow.sdk import DAG, task


@task
def produce(dag_run=None):
    return bodies.produce(dag_run.conf["size"])


@task
def consume(array, dag_run=None):
    bodies.consume(array, dag_run.conf["size"])


with DAG("pass_array", schedule=None):
    consume(produce())

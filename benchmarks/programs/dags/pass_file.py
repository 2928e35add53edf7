import bodies
from airflow.sdk import DAG, task


@task
def produce(dag_run=None):
    return bodies.save(bodies.produce(dag_run.conf["size"]))


@task
def consume(path, dag_run=None):
    bodies.consume(bodies.load(path), dag_run.conf["size"])


with DAG("pass_file", schedule=None):
    consume(produce())

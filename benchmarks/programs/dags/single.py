import bodies
from airflow.sdk import DAG, task


@task
def only():
    bodies.mark("only")


with DAG("single", schedule=None):
    only()

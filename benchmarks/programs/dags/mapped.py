import bodies
from airflow.sdk import DAG, task


@task
def head(dag_run=None):
    bodies.mark("head")
    return list(range(dag_run.conf["size"]))


@task
def item(index):
    bodies.mark(f"item_{index}")


@task
def tail():
    bodies.mark("tail")


with DAG("mapped", schedule=None):
    item.expand(index=head()) >> tail()

import bodies
import requests
from airflow.providers.http.operators.http import HttpOperator
from airflow.sdk import DAG, BaseHook, chain, task
from bench_settings import CHAIN


@task
def bare():
    """The operator's own work, with nothing around it."""
    url = f"http://127.0.0.1:{BaseHook.get_connection('bench').port}/ping"
    for index in range(CHAIN):
        requests.get(url).raise_for_status()
        bodies.mark(f"bare_{index}")


def mark(context, result):
    bodies.mark(context["ti"].task_id)


with DAG("provider", schedule=None, default_args={"http_conn_id": "bench", "method": "GET", "endpoint": "ping"}):
    chain(bare(), *[HttpOperator(task_id=f"step_{index}", post_execute=mark) for index in range(CHAIN)])

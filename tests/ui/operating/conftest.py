"""One server for each database, driven by Airflow's official client."""

from types import SimpleNamespace

import airflow_client.client as airflow
import pytest

from tests.support.rest import checked
from tests.support.server import Server

HEAD = """
import time
from datetime import datetime
from pathlib import Path
from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import DAG, Asset, BaseHook, BaseOperator, TaskGroup, Variable, task

def wait_for(conf):
    while "gate" in conf and not Path(conf["gate"]).exists():
        time.sleep(0.02)

def step(dag_run, ti):
    wait_for(dag_run.conf)
    if dag_run.conf.get("fail") == ti.task_id and ti.try_number == 1:
        raise ValueError("as asked")
    return ti.try_number

def chain(dag_id, **options):
    with DAG(dag_id, **options) as dag:
        first = task(step, task_id="a")()
        with TaskGroup("middle"):
            second = task(step, task_id="b")()
        first >> second >> task(step, task_id="c")()
    return dag
"""

FILES = {
    "chains.py": """
for name in ("read", "clear", "span", "mark", "doomed", "fuzz"):
    globals()[name] = chain(name, tags=["chain", name], default_args={"owner": name})
for name in ("fill", "steer", "part"):
    globals()[name] = chain(name, schedule="@hourly", start_date=datetime(2200, 1, 1), is_paused_upon_creation=False)
past = chain("past", schedule="@hourly", start_date=datetime(2200, 1, 1), default_args={"depends_on_past": True})
pooled = chain("pooled", default_args={"pool": "wanted"})
often = chain("often", schedule="* * * * *", start_date=datetime(2200, 1, 1))
""",
    "others.py": """
class Echo(BaseOperator):
    template_fields = ["text"]
    def __init__(self, text, **options):
        super().__init__(**options)
        self.text = text
    def execute(self, context):
        context["ti"].xcom_push("_link_Report", "https://example.test/report")
        wait_for({"gate": context["dag_run"].conf["gate"] + "2"})

with DAG("templated"):
    task(step, task_id="first")() >> Echo(task_id="echo", text="use {{ var.value.api_password }}")

with DAG("question"):
    ApprovalOperator(task_id="ask", subject="Go?")

with DAG("fetching"):
    task(lambda: BaseHook.get_connection("red_db").host, task_id="fetch")()

with DAG("fed", schedule=Asset("feed"), is_paused_upon_creation=False):
    task(step)()
""",
    "red/own.py": """
with DAG("red_dag", schedule="@daily", start_date=datetime(2200, 1, 1),
         tags=["red_tag"], is_paused_upon_creation=False):
    made = [Asset("red_asset"), Asset("shared")]
    make = task(step, outlets=made)
    make() >> ApprovalOperator(task_id="ask", subject="red_question")

with DAG("red_fetching"):
    task(lambda: BaseHook.get_connection("red_db").host, task_id="fetch")()
""",
    "red/gone.py": """
with DAG("red_gone"):
    task(step, outlets=[Asset("red_merger"), Asset("shared")])()
""",
    "removed.py": "removed = chain('removed')",
    "secretive.py": """
from airflow.sdk import Param
from airflow.providers.standard.operators.hitl import HITLOperator
secret = Variable.get("api_password")
params = {"key": Param(secret, minLength=8)}
with DAG("secretive", params=params, doc_md=secret, description=secret):
    asked = HITLOperator(task_id="ask", subject="Go?", options=["Go"], params=params, doc_md=secret)
    task(lambda params, answer: params["key"] == answer["params_input"]["key"] == secret, task_id="is_whole")(
        answer=asked.output
    )
""",
    "red/red_broken.py": "raise ValueError('red_error')",
    "blue/own.py": """
blue = chain("blue_dag")
with DAG("blue_reader"):
    task(step, inlets=[Asset("shared")])()
""",
}


@pytest.fixture(scope="package", params=["sqlite", "postgresql"])
def server(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("operating")
    for name, text in FILES.items():
        (root / "dags" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "dags" / name).write_text(HEAD + text)
    env = {"AIRFLOW_VAR_API_PASSWORD": "hunter2-value"}
    if request.param == "postgresql":
        env["RAYFLOW_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
    with Server(root / "home", root / "dags", env) as server:
        yield server


@pytest.fixture(scope="package")
def client(server):
    """The client's APIs, by the names of its modules: `client.dag_run` is a `DagRunApi`."""
    login = {"username": "admin", "password": server.env["RAYFLOW_ADMIN_PASSWORD"]}
    token = checked(server.api.post("/auth/token", json=login))["access_token"]
    with airflow.ApiClient(airflow.Configuration(host=server.url, access_token=token)) as connection:
        kinds = [getattr(airflow, name) for name in dir(airflow) if name.endswith("Api")]
        yield SimpleNamespace(**{k.__module__.rpartition(".")[2].removesuffix("_api"): k(connection) for k in kinds})


def tries(server, dag_id, run_id):
    """Once the run has ended: each task's state and try."""
    server.wait(dag_id, run_id)
    return {each["task_id"]: (each["state"], each["try_number"]) for each in server.instances(dag_id, run_id)}

"""One server for all tests of the pages, with a private team's DAG in which every text tries to be HTML."""

import pytest

from rayflow_actors.parser import compiler
from tests.support.rest import checked
from tests.support.server import Server
from tests.support.wait import until
from tests.support.web import PASSWORD

SLY = '<u x="1">sly</u>'

_PRIVATE = f"""
from datetime import datetime
from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import DAG, Asset, Label, Param, TaskGroup, task
from rayflow import log_metrics

SLY = {SLY!r}
with DAG(
    "red_dag", SLY, dag_display_name=SLY, tags=[SLY], doc_md=SLY + " [a](javascript:a)", default_args={{"owner": SLY}},
    params={{"p": Param(SLY, description=SLY, title=SLY)}}, schedule="@daily", start_date=datetime(2200, 1, 1),
):
    @task(task_display_name=SLY, doc_md=SLY, outlets=[Asset(name="red_asset", uri="red://a", extra={{SLY: SLY}})])
    def work(text):
        print(text)
        log_metrics({{SLY: 1}}, step=1)
        return text

    @task(map_index_template=SLY)
    def each(text):
        print(text)
        raise ValueError(text)

    with TaskGroup("group", tooltip=SLY):
        work(SLY) >> Label(SLY) >> each.expand(text=[SLY])
    ApprovalOperator(task_id="ask", subject=SLY, body=SLY)
"""


@pytest.fixture(scope="package")
def server(tmp_path_factory, postgres):
    root = tmp_path_factory.mktemp("web")
    # `serve_web` on the same database sets this password too, and another would end the logins.
    env = {"RAYFLOW_DATABASE_URL": postgres.new_database(), "RAYFLOW_ADMIN_PASSWORD": PASSWORD}
    with Server(root / "home", root / "dags", env) as server:
        yield server
    compiler.close()  # `serve_web` starts one in this process.


@pytest.fixture(scope="package")
def post(server):
    return lambda path, **body: checked(server.api.post(f"/api/v2/{path}", json=body))


@pytest.fixture(scope="package")
def private(server, post):
    """The ids of the red team's things, by their names in the routes' paths."""
    post("teams", name="red", folders=["red"], is_private=True)
    post("pools", name="red_pool", slots=1, team_name="red", description=SLY)
    post("variables", key="red_variable", value=SLY, team_name="red", description=SLY)
    post("connections", connection_id="red_connection", conn_type=SLY, host=SLY, team_name="red")
    pipeline = {"description": SLY, "tags": [SLY], "tasks": {"a": {"operator": "EmptyOperator", "doc": SLY}}}
    checked(server.api.put("/api/v2/pipelines/red_pipeline?team=red", json=pipeline))
    server.add_dag("red/red_file", _PRIVATE)
    server.add_dag("red/red_broken", f"import airflow  # DAG\nraise ValueError({SLY!r})")
    run_id = server.trigger("red_dag", {SLY: SLY}, dag_run_id="red_run", note=SLY)
    day = "2024-01-01T00:00:00Z"
    backfill = post("backfills", dag_id="red_dag", from_date=day, to_date=day, task_ids=["group.work"])
    until(lambda: all(server.count_instances("red_dag", run_id, state) for state in ("failed", "deferred")))
    until(lambda: checked(server.api.get("/api/v2/importErrors"))["total_entries"])
    (asset,) = checked(server.api.get("/api/v2/assets?name_pattern=red_"))["assets"]
    return {"dag_id": "red_dag", "run_id": run_id, "backfill_id": backfill["id"], "asset_id": asset["id"]}

"""The API and the pages of a running `rayflow standalone`."""

import signal

import pytest

from tests.support.cli import rayflow
from tests.support.rest import checked
from tests.support.server import Server
from tests.support.wait import until
from tests.support.web import serve_web

DAGS = """
import os, time
from pathlib import Path
from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import DAG, Asset, Param, task

with DAG("work", description="<script>alert(1)</script>", tags=["demo"], params={"n": Param(60, type="integer")}):
    @task
    def items(params, ti):
        print("first line\\nsecond line")
        ti.xcom_push("a/b", "x" * 100_000)
        return list(range(params["n"]))

    @task
    def square(x):
        return x * x

    @task
    def trap():
        class Trap:
            def __reduce__(self):
                return os.mkdir, (os.environ["TRAP"],)
        return Trap()

    @task
    def fail():
        raise ValueError("<b>broken</b>")

    square.expand(x=items()), trap(), fail()

with DAG("nightly", schedule="@daily"):
    task(lambda: 1, task_id="one")()

with DAG("pooled"):
    @task(pool="narrow", pool_slots=2)
    def hold(dag_run):
        print("before")
        while not Path(dag_run.conf["gate"]).exists():
            time.sleep(0.02)
        print("after")
    hold()

with DAG("asking"):
    ApprovalOperator(task_id="ask", subject="Ship it?", params={"reason": Param("none", type="string")})

with DAG("consumer", schedule=Asset("sales"), is_paused_upon_creation=False):
    task(lambda: 1, task_id="one", outlets=[Asset("report")])()
"""


@pytest.fixture(scope="module")
def server(shared_database, tmp_path_factory):
    root = tmp_path_factory.mktemp("standalone")
    (root / "dags").mkdir()
    (root / "dags" / "all.py").write_text(DAGS)
    (root / "dags" / "broken.py").write_text("from airflow.sdk import DAG\nraise ValueError('<i>oops</i>')\n")
    env = {"RAYFLOW_DATABASE_URL": shared_database, "TRAP": str(root / "trap")}
    with Server(root / "home", root / "dags", env) as server:
        yield server


@pytest.fixture(scope="module")
def work(server):
    """The path of a finished run."""
    server.wait("work", server.trigger("work", {"n": 60}, dag_run_id="first", note="Hello"))
    return "/api/v2/dags/work/dagRuns/first"


def get(server, path, **params):
    return checked(server.api.get(path, params=params))


def test_dags_are_there_as_soon_as_it_is_healthy(server):
    page = get(server, "/api/v2/dags", limit=2, offset=1, order_by="-dag_id")

    assert ([dag["dag_id"] for dag in page["dags"]], page["total_entries"]) == (["pooled", "nightly"], 5)
    assert [dag["dag_id"] for dag in get(server, "/api/v2/dags", tags="demo")["dags"]] == ["work"]
    assert [dag["dag_id"] for dag in get(server, "/api/v2/dags", dag_id_pattern="IGHT")["dags"]] == ["nightly"]
    assert get(server, "/api/v2/dags", offset=99) == {"dags": [], "total_entries": 5}


def test_a_dag_is_paused_and_unpaused(server):
    for paused in (True, False):
        assert checked(server.api.patch("/api/v2/dags/work", json={"is_paused": paused}))["is_paused"] is paused
        assert get(server, "/api/v2/dags", paused=paused, tags="demo")["total_entries"] == 1
    assert server.api.patch("/api/v2/dags/nothing", json={"is_paused": True}).status_code == 404


def test_an_import_error_is_listed_printed_and_shown(server):
    (error,) = get(server, "/api/v2/importErrors")["import_errors"]

    assert (error["filename"], error["line"]) == ("broken.py", 2)
    assert "oops" in get(server, f"/api/v2/importErrors/{error['import_error_id']}")["stack_trace"]
    assert "&lt;i&gt;oops" in server.api.get("/dags").text
    until(lambda: "broken.py:2" in server.output)


def test_a_run_shows_how_it_was_triggered_and_how_it_ended(server, work):
    run = get(server, work)
    expected = {"state": "failed", "conf": {"n": 60}, "note": "Hello", "triggering_user_name": "admin"}

    assert {key: run[key] for key in expected} == expected
    assert run in get(server, "/api/v2/dags/~/dagRuns", state="failed")["dag_runs"]
    assert run not in get(server, "/api/v2/dags/work/dagRuns", state="success")["dag_runs"]


def test_a_refused_trigger_names_the_cause_and_adds_no_run(server, work):
    before = server.runs("work")
    for dag_id, body, status, cause in [
        ("work", {"dag_run_id": "first"}, 409, "first"),
        ("work", {"conf": {"n": "many"}}, 400, "integer"),
        ("work", {"dag_run_id": "a/b"}, 400, "run id"),
        ("nothing", {}, 404, "nothing"),
    ]:
        response = server.api.post(f"/api/v2/dags/{dag_id}/dagRuns", json=body)
        assert (response.status_code, cause in response.text) == (status, True)
    assert server.runs("work") == before


def test_instances_are_paged_filtered_and_fetched(server, work):
    page = get(server, f"{work}/taskInstances/square/listMapped", limit=2, offset=10)

    assert ([each["map_index"] for each in page["task_instances"]], page["total_entries"]) == ([10, 11], 60)
    assert get(server, f"{work}/taskInstances/square/10") == page["task_instances"][0]
    assert len({each["id"] for each in server.instances("work", "first")}) == 63
    assert get(server, f"{work}/taskInstances", state="failed")["task_instances"] == [
        failed := get(server, f"{work}/taskInstances/fail")
    ]
    assert "ValueError" in failed["error"]
    assert "map index" in server.api.get(f"{work}/taskInstances/square").json()["detail"]


def test_xcoms_of_any_size_are_served_and_pickles_never_loaded(server, work):
    listed = get(server, f"{work}/taskInstances/items/xcomEntries")["xcom_entries"]

    assert [each["key"] for each in listed] == ["a/b", "return_value"]
    assert server.xcom("work", "first", "items", "a/b") == "x" * 100_000
    assert server.xcom("work", "first", "square", map_index=7) == 49
    assert server.xcom("work", "first", "trap") == "<Trap>"
    assert not (server.home.parent / "trap").exists()
    assert server.api.get(f"{work}/taskInstances/items/xcomEntries/other").status_code == 404


def test_a_log_is_served_by_lines(server, work):
    log = get(server, f"{work}/taskInstances/items/logs/1")

    assert {"event": "second line"} in log["content"]
    assert log["continuation_token"] is None
    assert server.api.get(f"{work}/taskInstances/items/logs/2").status_code == 404


def test_a_task_says_that_it_waits_for_a_pool_and_starts_when_that_grows(server, tmp_path):
    pool, gate = "/api/v2/pools/narrow", tmp_path / "gate"
    assert server.api.post("/api/v2/pools", json={"name": "narrow", "slots": 0}).status_code == 201
    assert server.api.post("/api/v2/pools", json={"name": "narrow", "slots": 9}).status_code == 409
    run_id = server.trigger("pooled", {"gate": str(gate)})
    hold = f"/api/v2/dags/pooled/dagRuns/{run_id}/taskInstances/hold"

    until(lambda: "narrow" in (get(server, hold)["waiting_for"] or ""))
    assert get(server, pool)["scheduled_slots"] == 2

    assert checked(server.api.patch(pool, json={"slots": 3}))["slots"] == 3
    until(lambda: get(server, hold)["state"] == "running" and "before" in server.log("pooled", run_id, "hold"))
    assert [get(server, pool)[name] for name in ("running_slots", "open_slots")] == [2, 1]

    token = get(server, f"{hold}/logs/1")["continuation_token"]
    gate.touch()
    assert server.wait("pooled", run_id)["state"] == "success"
    rest = str(get(server, f"{hold}/logs/1", token=token)["content"])
    assert "after" in rest and "before" not in rest

    assert [server.api.delete(pool).status_code for _ in range(2)] == [204, 404]
    assert get(server, "/api/v2/pools")["pools"] == []


def test_a_question_is_listed_and_answered_once(server):
    run_id = server.trigger("asking")
    path = f"/api/v2/dags/asking/dagRuns/{run_id}/taskInstances/ask/-1/hitlDetails"
    open_ones = "/api/v2/dags/~/dagRuns/~/hitlDetails"
    (question,) = until(lambda: get(server, open_ones, response_received=False)["hitl_details"])
    answer = {"chosen_options": ["Approve"], "params_input": {"reason": "tested"}}

    assert (question["subject"], question["params"]["reason"]["value"]) == ("Ship it?", "none")
    assert server.api.patch(path, json={"chosen_options": ["Maybe"]}).status_code == 400
    assert checked(server.api.patch(path, json=answer))["responded_by"]["name"] == "admin"
    assert server.api.patch(path, json=answer).status_code == 409
    assert server.wait("asking", run_id)["state"] == "success"
    assert get(server, path)["params_input"] == {"reason": "tested"}
    assert get(server, open_ones, response_received=False)["total_entries"] == 0


def test_a_posted_asset_event_starts_the_dag_that_waits_for_it(server):
    report, sales = get(server, "/api/v2/assets", order_by="name")["assets"]
    assert (sales["scheduled_dags"][0]["dag_id"], report["producing_tasks"][0]["task_id"]) == ("consumer", "one")

    posted = checked(server.api.post("/api/v2/assets/events", json={"asset_id": sales["id"], "extra": {"rows": 3}}))
    (produced,) = until(lambda: get(server, "/api/v2/assets/events", source_dag_id="consumer")["asset_events"])
    (event,) = get(server, "/api/v2/assets/events", asset_id=sales["id"])["asset_events"]

    assert (event["id"], event["extra"]["rows"], produced["asset_id"]) == (posted["id"], 3, report["id"])
    assert [run["run_id"] for run in event["created_dagruns"]] == [produced["source_run_id"]]


def test_run_uses_the_engine_that_is_there_and_leaves_it_running(server):
    result = rayflow("run", server.folder / "all.py", "--dag", "nightly", env=server.env)

    assert result.returncode == 0, result.stderr
    assert [(run["state"], run["triggered_by"]) for run in server.runs("nightly")] == [("success", "cli")]
    assert get(server, "/api/v2/dags/nightly")["is_paused"]
    assert server.is_healthy()


def test_the_web_server_and_the_parser_are_started_again(server):
    dead = server.processes("rayflow_ui.server") + server.processes("parser")
    for process in dead:
        process.kill()

    until(lambda: set(server.processes("parser")) - set(dead) and server.is_healthy())
    assert get(server, "/api/v2/dags/work")["dag_id"] == "work"


def test_ctrl_c_stops_everything_and_the_pages_still_load_without_an_engine(server, work, shared_database):
    unfinished = server.trigger("asking")

    assert server.stop(signal.SIGINT) == 0
    assert "Traceback" not in server.output
    with serve_web(server.home, shared_database) as web:
        for path in ("/dags", "/dags/work", "/dags/work/runs/first", f"/dags/asking/runs/{unfinished}"):
            assert web.api.get(path).status_code == 200
        assert get(web, f"/api/v2/dags/asking/dagRuns/{unfinished}/taskInstances/ask")["waiting_for"] is None

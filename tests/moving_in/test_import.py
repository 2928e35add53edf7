import json
from contextlib import closing
from functools import partial

import pytest

from tests.support.airflow_api import PASSWORD, TOKEN, AirflowApi, day, run_id
from tests.support.cli import invoke
from tests.support.rest import checked
from tests.support.server import Server
from tests.support.wait import until

DAGS = """
from datetime import UTC, datetime
from airflow.sdk import DAG, task

def daily(dag_id, **options):
    with DAG(dag_id, schedule="@daily", catchup=True, start_date=datetime(2024, 1, 1, tzinfo=UTC),
             end_date=datetime(2024, 1, 6, tzinfo=UTC), default_args={"depends_on_past": True}, **options) as dag:
        task(lambda n: n, task_id="part").expand(n=[1, 2]) >> task(lambda: 1, task_id="load")()
    return dag

for name in "whole resting again unfinished odd recent denied blocked".split():
    globals()[name] = daily(name)
born_active = DAG("born_active", is_paused_upon_creation=False)
task(lambda: 1, task_id="load", dag=born_active)()
"""
TASKS = ["part", "load"]
PARTS = {"part": ["success", "success"]}


@pytest.fixture(scope="module")
def server(postgres, tmp_path_factory):
    """On PostgreSQL, which is the stricter about what it is given. An import has no SQL for one database alone."""
    root, env = tmp_path_factory.mktemp("moving"), {"RAYFLOW_DATABASE_URL": postgres.new_database()}
    (root / "dags").mkdir()
    (root / "dags/flows.py").write_text(DAGS)
    with Server(root / "home", root / "dags", env) as running:
        running.wait_for_dag("born_active")
        yield running


@pytest.fixture
def airflow():
    with closing(AirflowApi()) as api:
        yield api


@pytest.fixture
def move(server, airflow):
    def run(*words, code=0, as_json=True):
        env = server.env | {"AIRFLOW_API_TOKEN": TOKEN}
        text = invoke("import-airflow", airflow.url, *words, *["--json"] * as_json, env=env, code=code).stdout
        return json.loads(text) if as_json else text

    return run


def with_runs(airflow, dag_id, days, **options):
    airflow.add_dag(dag_id, TASKS, **options)
    for number in range(1, days + 1):
        airflow.put_run(dag_id, number, tasks=PARTS)


def counts(report):
    return {fate: n for fate in ("added", "updated", "unchanged", "kept") if (n := report["dags"][0][fate])}


def states(server, dag_id, number):
    return [one["state"] for one in server.instances(dag_id, run_id(number))]  # load, part 0, part 1


def is_paused(server, dag_id):
    return server.wait_for_dag(dag_id)["is_paused"]


def mark(server, dag_id, number, task_id, state):
    path = f"/api/v2/dags/{dag_id}/dagRuns/{run_id(number)}/taskInstances/{task_id}"
    checked(server.api.patch(path, json={"new_state": state}))


@pytest.mark.slow
def test_catch_up_goes_on_after_the_history_and_waits_for_what_failed_there(server, airflow, move):
    with_runs(airflow, "whole", 3)
    airflow.put_run("whole", 4, "failed", PARTS | {"load": "failed"}, conf={"a": 1}, note="bad\0file")
    with_runs(airflow, "resting", 1, is_paused=True)

    assert counts(move("--dry-run", "--cut-over")) == {"added": 4}
    assert server.runs("whole") == [] and is_paused(server, "whole")
    assert "--cut-over" in move(as_json=False)
    assert len(server.runs("whole")) == 4 and is_paused(server, "whole")
    assert counts(move("--cut-over")) == {"unchanged": 4}

    until(lambda: len(server.runs("whole")) == 6)
    until(lambda: states(server, "whole", 5) == [None, "success", "success"])
    failed = server.run("whole", run_id(4))
    assert (failed["state"], failed["conf"], failed["note"]) == ("failed", {"a": 1}, "bad\ufffdfile")
    assert server.api.get(f"/dags/whole/runs/{run_id(4)}").status_code == 200
    assert server.log("whole", run_id(4), "load") == ""
    cleared = {"dag_run_id": run_id(4), "only_failed": True, "dry_run": False}
    checked(server.api.post("/api/v2/dags/whole/clearTaskInstances", json=cleared))
    assert server.wait("whole", run_id(6))["state"] == "success"
    assert server.run("whole", run_id(1))["start_date"].startswith("2024-01-01")
    assert is_paused(server, "resting")

    airflow.put_run("whole", 5, "failed", {"load": "failed"})
    checked(server.api.patch("/api/v2/dags/whole", json={"is_paused": True}))
    report = move("--cut-over", code=1)
    assert counts(report) == {"unchanged": 4, "kept": 1} and report["left_behind"] == ["whole"]
    assert states(server, "whole", 4) == states(server, "whole", 5) == ["success"] * 3


@pytest.mark.slow
def test_again_it_brings_what_changed_there_unless_that_changed_here(server, airflow, move):
    airflow.has_cursors = False
    with_runs(airflow, "again", 5)
    for number in (1, 2, 5):
        airflow.put_run("again", number, "failed", {"part": ["success", "failed", "failed"], "load": "upstream_failed"})
    move()
    mark(server, "again", 2, "load", "skipped")
    for number in (1, 2):
        airflow.put_run("again", number, tasks=PARTS, took=90)
    airflow.put_run("again", 5, "failed", PARTS)  # Its tasks were marked, and the run shows nothing of that.

    assert counts(move()) == {"updated": 2, "kept": 1, "unchanged": 2}
    assert states(server, "again", 1) == states(server, "again", 5) == ["success"] * 3
    assert states(server, "again", 2) == ["skipped", "success", "failed", "failed"]


@pytest.mark.slow
def test_an_unfinished_run_holds_its_dag_back_until_it_is_given_up(server, airflow, move):
    with_runs(airflow, "unfinished", 6)
    airflow.put_run("unfinished", 5, "running", {"part": ["success", "running"], "load": None})

    report = move("--cut-over", code=1)
    assert report["dags"][0]["unfinished"] == [run_id(5)] and is_paused(server, "unfinished")
    until(lambda: (server.wait_for_dag("unfinished")["next_dagrun_logical_date"] or "").startswith("2024-01-05"))

    assert counts(move("--cut-over", "--fail-unfinished")) == {"added": 1, "unchanged": 5}
    assert states(server, "unfinished", 5) == ["failed", "success", "failed"]
    assert not is_paused(server, "unfinished")


@pytest.mark.slow
def test_what_rayflow_lacks_is_named_and_the_rest_fits(server, airflow, move):
    airflow.add_dag("odd", [*TASKS, "dropped"])
    airflow.add_dag("elsewhere", [])
    tasks = {"load": ["success", "failed"], "part": ["success", "removed"]}
    airflow.put_run("odd", 1, "failed", tasks, dag_run_id="by/hand", run_type="asset_materialization")

    report = move()

    assert (report["dags"][0]["tasks_lacking"], report["dags_lacking"]) == (["dropped"], ["elsewhere"])
    (run,) = server.runs("odd")
    assert run["dag_run_id"].startswith("by_hand_") and run["run_type"] == "manual"
    found = [(one["task_id"], one["map_index"], one["state"]) for one in server.instances("odd", run["dag_run_id"])]
    assert found == [("load", -1, "failed"), ("part", 0, "success")]
    assert counts(move()) == {"unchanged": 1}


@pytest.mark.slow
def test_since_keeps_the_last_run_and_older_ones_are_not_caught_up(server, airflow, move):
    with_runs(airflow, "recent", 5)
    airflow.refusals["taskInstances"] = [503]

    assert counts(move("--since", day(100).isoformat(), "--cut-over")) == {"added": 1}

    until(lambda: len(server.runs("recent")) > 1)
    assert server.wait("recent", run_id(6))["state"] == "success"
    assert {run["dag_run_id"] for run in server.runs("recent")} == {run_id(5), run_id(6)}


@pytest.mark.slow
def test_a_dag_whose_history_cannot_be_read_is_not_unpaused(server, airflow, move):
    with_runs(airflow, "denied", 2)
    airflow.refusals["taskInstances"] = [403]

    assert "denied: its history is not in" in move("--cut-over", code=1, as_json=False)
    assert is_paused(server, "denied")


@pytest.mark.slow
def test_a_dag_that_was_born_active_is_paused_until_the_cut_over(server, airflow, move):
    airflow.add_dag("born_active", ["load"])
    move()
    assert is_paused(server, "born_active")

    move("--cut-over")
    airflow.dags["born_active"]["is_paused"] = True
    move()
    assert not is_paused(server, "born_active")


@pytest.mark.slow
def test_no_mask_is_stored_and_nothing_is_unpaused_while_something_is_in_doubt(server, airflow, move):
    airflow.add_dag("blocked", TASKS)
    airflow.put_run("blocked", 6)
    airflow.scheduler = "healthy"
    values = {"mark": "1", "rules": '{"a": 1}', "api_key": "***", "nested": '{"password": "***"}', "python": "3.1"}
    airflow.variables = [{"key": key, "value": value} for key, value in values.items()]
    airflow.connections = [
        {"connection_id": name, "conn_type": "http", "schema": "s", **more}
        for name, more in {"open": {}, "locked": {"password": "***"}, "extra": {"extra": '{"token": "***"}'}}.items()
    ]
    airflow.pools = [{"name": "default_pool", "slots": 128}, {"name": "warehouse", "slots": 3}]
    checked(server.api.post("/api/v2/variables", json={"key": "rules", "value": '{\n  "a": 1\n}'}))

    report = move()
    assert (report["variables"]["added"], report["variables"]["unchanged"]) == (["mark"], ["rules"])
    assert report["variables"]["missing"] == ["api_key", "nested", "python"]
    assert report["connections"]["missing"] == ["locked", "extra"]
    assert [one["schema"] for one in checked(server.api.get("/api/v2/connections"))["connections"]] == ["s"]
    assert checked(server.api.get("/api/v2/variables"))["total_entries"] == 2
    assert checked(server.api.get("/api/v2/pools/warehouse"))["slots"] == 3

    airflow.variables[0]["value"] = "2"
    airflow.variables.append({"key": "reds", "value": "x", "team_name": "red"})
    text = move("--cut-over", code=1, as_json=False)
    for part in (
        "scheduler is alive",
        "--despite secrets",
        "Some values differ",
        "airflow connections export",
        "'red'",
    ):
        assert part in text
    assert is_paused(server, "blocked") and checked(server.api.get("/api/v2/variables/mark"))["value"] == "1"

    airflow.variables.pop()
    move("--cut-over", "--despite", "scheduler", "--despite", "secrets", "--existing", "overwrite")
    assert not is_paused(server, "blocked") and checked(server.api.get("/api/v2/variables/mark"))["value"] == "2"


def test_a_wrong_login_address_or_pattern_is_named(airflow, home):
    def refusal(*words, url=airflow.url, **env):
        return invoke("import-airflow", url, "--dry-run", *words, env=env, code=2).stderr

    as_ada = partial(refusal, "--user", "ada", AIRFLOW_PASSWORD=PASSWORD)

    assert "set AIRFLOW_API_TOKEN" in refusal()
    assert "Set AIRFLOW_PASSWORD" in refusal("--user", "ada")
    assert "Airflow refused the login: Invalid credentials" in as_ada(AIRFLOW_PASSWORD="wrong")
    assert "no DAG that matches 'sales_*'" in as_ada("--dag", "sales_*")
    assert "go with --cut-over" in as_ada("--fail-unfinished")
    assert "hunter2" not in as_ada(url=airflow.url.replace("//", "//ada:hunter2@"))
    airflow.refusals["dags"] = [404]
    assert "Airflow 2's is not supported" in as_ada()

"""The command line against a running installation: on its database with SQLite, and over HTTP with PostgreSQL."""

import json
import threading
from functools import partial

import pytest

from tests.support.cli import invoke
from tests.support.rest import checked
from tests.support.wait import until
from tests.ui.operating.conftest import HEAD, tries

DAGS = """
from datetime import timedelta
from airflow.timetables.base import DagRunInfo, DataInterval, Timetable

class Noons(Timetable):
    def infer_manual_data_interval(self, *, run_after):
        return DataInterval(run_after, run_after)

    def next_dagrun_info(self, *, last_automated_data_interval, restriction):
        last = last_automated_data_interval
        return DagRunInfo.exact(last.end + timedelta(days=1) if last else restriction.earliest.replace(hour=12))

noons = chain("cli_noons", schedule=Noons(), start_date=datetime(2200, 1, 1), is_paused_upon_creation=False)
one = chain("cli_one", description="[red]\\x1b]0;title\\x07")
two = chain("cli_two")

with DAG("cli_talk"):
    @task(outlets=[Asset("cli_asset")])
    def talk(dag_run):
        print("begun \\x1b[1mbold")
        wait_for(dag_run.conf)
        print("ended")
    talk() >> ApprovalOperator(task_id="ask", subject="Ship?")
"""


@pytest.fixture(scope="module")
def env(server):
    file = server.add_dag("cli", HEAD + DAGS)
    server.wait_for_dag("cli_talk")
    if "RAYFLOW_DATABASE_URL" in server.env:
        token = checked(server.api.post("/api/v2/users/admin/tokens", json={"name": "cli"}))["access_token"]
        yield {"RAYFLOW_API_URL": server.url, "RAYFLOW_API_TOKEN": token}
    else:
        yield server.env
    file.unlink()
    until(lambda: checked(server.api.get("/api/v2/dags/cli_talk"))["is_stale"])


@pytest.fixture
def run(env):
    return partial(invoke, env=env)


@pytest.fixture
def ask(run):
    return lambda *args, **more: json.loads(run(*args, "-o", "json", **more).stdout)


def test_dags_are_listed_and_their_text_steers_no_terminal(run, ask):
    table = run("dags", "list", "--pattern", "cli_one", "--columns", "dag_id,description").stdout

    assert table == "dag_id   description\ncli_one  [red]\\x1b]0;title\\x07\n"
    assert ask("dags", "details", "cli_one")["description"] == "[red]\x1b]0;title\x07"
    assert [each["task_id"] for each in ask("tasks", "list", "cli_one")] == ["a", "middle.b", "c"]
    assert '"a" -> "middle.b"' in run("dags", "show", "cli_one").stdout
    assert "red_error" in run("dags", "list-import-errors", code=1).stdout
    assert [(each["dag_num"], each["task_num"]) for each in ask("dags", "report") if each["file"] == "cli.py"] == [
        (4, 11)
    ]
    assert "no DAG 'nothing'" in run("dags", "details", "nothing", "-o", "json", code=2).stderr


def test_dag_ids_are_completed(env):
    asked = {"_RAYFLOW_COMPLETE": "bash_complete", "COMP_WORDS": "rayflow dags pause cli_t", "COMP_CWORD": "3"}

    assert invoke(env=env | asked).stdout.split() == ["plain,cli_talk", "plain,cli_two"]


def test_many_dags_are_paused_once_that_is_confirmed(run, ask):
    many = ("^cli_(one|two)$", "--treat-dag-id-as-regex")

    assert "--yes" in run("dags", "pause", *many, input="n\n", code=2).stderr
    assert ask("dags", "list", "--pattern", "cli_", "--paused") == []
    assert ask("dags", "pause", *many, "-y") == [{"dag_id": name, "is_paused": True} for name in ("cli_one", "cli_two")]
    for name in ("cli_one", "cli_two"):
        assert ask("dags", "unpause", name) == [{"dag_id": name, "is_paused": False}]


def test_a_failed_run_is_explained_cleared_marked_and_deleted(server, run, ask):
    started = ("dags", "trigger", "cli_one", "-r", "r", "-l", "2024-05-01", "-c", '{"fail": "middle.b"}', "--wait")

    assert ask(*started, code=1)["state"] == "failed"
    assert "as asked" in run("why", "cli_one", "latest").stdout
    assert ask("why", "cli_one", "2024-05-01", "c")[0]["reason"] == "A task before it has failed."
    assert "to be cleared: 2" in run("tasks", "clear", "cli_one", "-t", "^mid", "-d", code=2).stderr
    assert run("tasks", "state", "cli_one", "c", "r").stdout == "upstream_failed\n"

    run("dags", "clear", "cli_one", "--run-id", "r", "--only-failed", input="y\n")
    assert tries(server, "cli_one", "r") == {"a": ("success", 1), "middle.b": ("success", 2), "c": ("success", 1)}
    assert run("tasks", "xcom", "cli_one", "middle.b", "r").stdout == "2\n"
    assert "as asked" in run("tasks", "logs", "cli_one", "middle.b", "r", "--try-number", "1").stdout
    assert ask("tasks", "details", "cli_one", "a", "r")["resources"]

    run("tasks", "mark", "cli_one", "c", "r", "failed", "-y")
    until(lambda: run("dags", "state", "cli_one", "r").stdout == "failed\n")
    run("dags", "delete-run", "cli_one", "r", "-y")
    assert ask("dags", "list-runs", "cli_one") == []
    assert [each["event"] for each in ask("audit", "--run-id", "r", "--dag-id", "cli_one", "--limit", "2")] == [
        "delete_dag_run",
        "patch_task_instance",
    ]


def test_a_log_is_followed_to_the_letter_and_a_question_answered(server, run, ask, tmp_path):
    gate = tmp_path / "gate"
    run("dags", "trigger", "cli_talk", "-r", "r", "-c", json.dumps({"gate": str(gate)}))
    until(lambda: ask("why", "cli_talk", "r", "talk")[0]["reason"] == "It is running.")
    assert "talk" in ask("why", "cli_talk", "r", "ask")[0]["reason"]

    def open_gate():
        try:
            until(lambda: "begun" in server.log("cli_talk", "r", "talk"), 10)
        finally:
            gate.touch()

    (opener := threading.Thread(target=open_gate)).start()
    followed = run("tasks", "logs", "cli_talk", "talk", "r", "--follow").stdout
    opener.join()

    assert followed == run("tasks", "logs", "cli_talk", "talk", "r").stdout
    assert "begun \x1b[1mbold\nended\n" in followed
    assert until(lambda: ask("approvals", "list", "cli_talk"))[0]["subject"] == "Ship?"
    run("approvals", "answer", "cli_talk", "ask", "r", "Approve")
    assert server.wait("cli_talk", "r")["state"] == "success"
    assert ask("approvals", "list", "cli_talk") == []
    assert [each["source_run_id"] for each in ask("assets", "events", "--name", "cli_asset")] == ["r"]

    made = ask("assets", "materialize", "--name", "cli_asset")["dag_run_id"]
    assert ask("dags", "cancel", "cli_talk", made, "-y")["dag_run_id"] == made
    assert server.wait("cli_talk", made)["state"] == "failed"


def test_a_custom_timetable_is_backfilled(run, ask):
    span = ("backfill", "create", "--dag-id", "cli_noons", "--from-date", "2024-01-01", "--to-date", "2024-01-03")
    noons = ["2024-01-01T12:00:00Z", "2024-01-02T12:00:00Z"]

    assert [each["logical_date"] for each in ask(*span, "--dry-run")] == noons
    done = ask(*span, "--wait")
    assert (done["state"], done["runs"]["success"]) == ("completed", 2)
    assert [each["logical_date"] for each in ask("backfill", "dates", done["id"])] == noons
    assert ask("backfill", "list", "--dag-id", "cli_noons")[0]["id"] == done["id"]
    assert ask("dags", "list-runs", "cli_noons", "--no-backfill") == []


def test_a_dag_is_rolled_back_and_released(server, run, ask):
    server.add_dag("cli", HEAD + DAGS + "# Edited.\n")
    until(lambda: len(ask("dags", "versions", "cli_two")) == 2)

    assert ask("dags", "roll-back", "cli_two", "1", "-y")["version_number"] == 1
    assert run("dags", "source", "cli_two").stdout == HEAD + DAGS
    assert ask("dags", "roll-back", "cli_two", "--release", "-y")["version_number"] == 2

"""The operations, first with no engine and then with one."""

import pytest
from sqlalchemy import update

from rayflow.client.api import Api
from rayflow.client.http import Http
from rayflow.documents.faults import InvalidDocument
from rayflow.errors import BadInput, Conflict, Forbidden, NotFound
from rayflow_actors.parser import compiler
from rayflow_storage.tables.dags import dag, version
from tests.support.cli import invoke, rayflow
from tests.support.server import Server
from tests.support.wait import until
from tests.support.web import web as web

EMPTY = {"tasks": {"a": {"operator": "EmptyOperator"}}}


def echo(text):
    return {
        "tasks": [{"task_id": "say", "operator": "airflow.operators.bash.BashOperator", "bash_command": f"echo {text}"}]
    }


def token_of(web):
    return web.api.headers["Authorization"].split()[1]


@pytest.fixture(scope="module", autouse=True)
def no_children_left():
    yield
    compiler.close()


@pytest.fixture(scope="module")
def admin(web):
    with Api(Http(web.url, token_of(web))) as api:
        yield api


def member(web, admin, team):
    admin.teams.create(team, is_private=True)
    admin.users.create(team, role="operator", teams=[team])
    return Api(Http(web.url, admin.tokens.create(team, "test").access_token))


def test_a_fault_gets_a_422_with_its_place_and_the_previous_version_stays(web, admin):
    text = "# Kept.\r\ntasks:\r\n  a: {operator: EmptyOperator}\r\n"
    assert [admin.pipelines.put("kept", text).outcome for _ in range(2)] == ["created", "unchanged"]

    refused = web.api.put("/api/v2/pipelines/kept", content=text.replace("}", ", queue: none}"))

    assert refused.status_code == 422
    assert [(each["loc"], each["line"]) for each in refused.json()["detail"]] == [(["tasks", "a", "queue"], 3)]
    found = admin.pipelines.get("kept")
    assert (found.version_number, found.source, found.document) == (1, text, EMPTY)
    assert web.api.put("/api/v2/pipelines/kept", content=b"\xff").status_code == 422


def test_many_are_stored_together_or_not_at_all(admin):
    with pytest.raises(InvalidDocument) as raised:
        admin.pipelines.put_all({"many_a": EMPTY, "many_b": {"tasks": 1}})
    assert raised.value.faults[0].path == ("many_b", "tasks")
    assert list(admin.pipelines.list(dag_id_pattern="many_")) == []

    admin.pipelines.put_all({"many_a": EMPTY, "many_b": EMPTY})
    done = admin.pipelines.put_all({"many_a": EMPTY, "many_b": echo(1), "many_c": EMPTY})

    assert done == {"created": ["many_c"], "updated": ["many_b"], "unchanged": ["many_a"]}
    assert admin.pipelines.get("many_b", version_number=1).document == EMPTY


def test_a_team_has_its_own_list_and_its_own_ids(web, admin):
    with member(web, admin, "red") as red, member(web, admin, "blue") as blue:
        with pytest.raises(InvalidDocument, match="allowed"):
            red.pipelines.put("reds", echo(1))
        with pytest.raises(Forbidden):
            red.pipelines.set_operators(["BashOperator"], team="red")
        admin.pipelines.set_operators(["BashOperator", "EmptyOperator"], team="red")
        assert [each["label"] for each in red.pipelines.palette().operators] == ["BashOperator", "EmptyOperator"]
        assert red.pipelines.put("reds", echo(1)).team == "red"

        assert not blue.pipelines.validate("blues", echo(1)).is_valid
        assert list(blue.pipelines.list(teams=["red"])) == []
        with pytest.raises(NotFound):
            blue.pipelines.get("reds")
        with pytest.raises(Conflict):
            blue.pipelines.put_all({"reds": EMPTY})
        with pytest.raises(Forbidden):
            blue.pipelines.put("blues", echo(1), team="red")

        red.pipelines.put("reds", EMPTY)
        admin.pipelines.set_operators(["EmptyOperator"], team="red")
        with pytest.raises(BadInput, match="Version 1 cannot be used"):
            red.dags.roll_back("reds", 1)
        admin.pipelines.set_operators(None, team="red")
        with pytest.raises(BadInput, match="Version 1 cannot be used"):
            red.dags.roll_back("reds", 1)

        red.dags.roll_back("reds", 2)
        admin.pipelines.put("reds", echo(3))
        with pytest.raises(BadInput, match="Version 3 cannot be used"):
            red.dags.roll_back("reds", None)


def test_a_pipeline_gets_only_its_own_teams_pools(admin):
    admin.teams.create("pooled")
    admin.pools.create("theirs", 1, team_name="pooled")
    document = {"tasks": {"a": {"operator": "EmptyOperator", "pool": "theirs"}}}

    assert [admin.pipelines.validate("p", document, team=each).is_valid for each in (None, "pooled")] == [False, True]


def test_one_of_many_is_stored_as_it_was_understood(admin):
    admin.pipelines.put_all("worded: {tags: [no], tasks: {a: {operator: EmptyOperator, warm: no}}}")

    assert "warm: no\n" in admin.pipelines.get("worded").source


def test_a_pipeline_does_not_revive_the_code_of_a_file_that_had_its_id(web, admin):
    admin.pipelines.put("heir", echo("old"))
    admin.dags.roll_back("heir", 1)
    with web.site.backend.database.write() as connection:
        connection.execute(update(version).where(version.c.dag_id == "heir").values(origin="/dags", file="old.py"))
        connection.execute(update(dag).where(dag.c.dag_id == "heir").values(is_stale=True))

    with member(web, admin, "green") as green:
        assert not green.pipelines.put("heir", EMPTY).is_pinned
        assert [each.task_id for each in green.dags.tasks("heir")] == ["a"]
        with pytest.raises(BadInput, match="may not submit code"):
            green.dags.roll_back("heir", 1)


def test_to_validate_stores_nothing_and_gives_both_forms(admin):
    good, bad = (admin.pipelines.validate("dry", each) for each in (EMPTY, "tasks: {a: {operator: Nope}}"))

    assert (good.is_valid, good.yaml) == (True, "tasks:\n  a:\n    operator: EmptyOperator\n")
    assert good.tasks == [{"task_id": "a", "operator": "EmptyOperator", "group": None, "upstream": []}]
    assert (bad.faults[0]["loc"], bad.document) == (["tasks", "a", "operator"], {"tasks": {"a": {"operator": "Nope"}}})
    assert list(admin.pipelines.list(dag_id_pattern="dry")) == []
    assert admin.pipelines.schema()["required"] == ["tasks"]


def test_the_commands(web, tmp_path):
    env, file = {"RAYFLOW_API_URL": web.url, "RAYFLOW_API_TOKEN": token_of(web)}, tmp_path / "typed.yaml"
    file.write_text("tasks:\n  a: {operator: EmptyOperator, retries: x}\n")
    assert f"{file}:2: tasks.a.retries" in invoke("pipelines", "validate", file, env=env, code=2).output
    file.write_text("tasks: {a: {operator: EmptyOperator}}\n")

    assert "'typed' is created" in invoke("pipelines", "put", file, env=env).output
    assert invoke("pipelines", "get", "typed", env=env).stdout == file.read_text()
    assert "typed" in invoke("pipelines", "list", env=env).stdout
    listed = invoke("pipelines", "operators", "--allow", "var", "--forbid", "TimeSensor", env=env).stdout
    assert "\nvar" in listed and ".TimeSensor" not in listed
    assert "\nvar" not in invoke("pipelines", "operators", "--reset", env=env).stdout


@pytest.mark.slow
def test_documents_are_ordinary_dags_on_the_engine(tmp_path):
    folder = tmp_path / "dags"
    (folder / "ops").mkdir(parents=True)
    (folder / "config.yaml").write_text("tasks: {{ not yaml")
    (folder / "ops/flow.yml").write_text("filed: {tasks: {say: {operator: BashOperator, bash_command: echo filed}}}")
    with Server(tmp_path / "home", folder) as server, Api(Http(server.url, token_of(server))) as api:

        def said(dag_id):
            run_id = server.trigger(dag_id)
            assert server.wait(dag_id, run_id)["state"] == "success"
            return server.xcom(dag_id, run_id, "say")

        api.variables.create("word", "one")
        api.pipelines.put_all({"sent": echo("{{ var.value.word }}"), "other": echo("other")})
        api.pipelines.put("sent", echo("two") | {"schedule": "@daily", "start_date": "2200-01-01"})
        assert [said(each) for each in ("sent", "other", "filed")] == ["two", "other", "filed"]
        span = {"dag_id": "sent", "from_date": "2026-01-01T00:00:00Z", "to_date": "2026-01-02T00:00:00Z"}
        backfill = server.api.post("/api/v2/backfills", json=span).json()["id"]
        until(lambda: api.backfills.get(backfill).runs.get("success") == 2, 60, "the backfill")
        api.dags.roll_back("sent", 1)
        assert said("sent") == "one"
        with pytest.raises(Conflict):
            api.pipelines.put("filed", EMPTY)
        api.pipelines.delete("other")
        assert [each.dag_id for each in api.pipelines.list()] == ["sent"]

        assert list(api.dags.import_errors()) == []
        api.teams.create("ops", ["ops"])
        api.pipelines.set_operators(["EmptyOperator"], team="ops")
        [error] = until(lambda: list(api.dags.import_errors()), 60, "the file to be read again")
        assert "allowed" in error.stack_trace

    checked = rayflow("check", folder, env={"RAYFLOW_HOME": str(tmp_path / "other")})
    assert (checked.returncode, checked.stdout.splitlines()[-1]) == (0, "Files that run as they are: 1 of 1")

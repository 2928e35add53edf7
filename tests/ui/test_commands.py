"""The commands that work with no server up."""

import json
import os
import stat
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import click
import pytest
import yaml
from sqlalchemy import update

from benchmarks.seeding import seed
from rayflow.client.api import Api
from rayflow.client.http import Http
from rayflow.settings import load_settings
from rayflow_storage.tables.runs import instance, run
from rayflow_ui.backend import Backend
from rayflow_ui.cli import layout, main
from tests.support.cli import invoke, rayflow
from tests.support.web import PASSWORD, serve_web

pytestmark = pytest.mark.usefixtures("home")

TRIED = """
from airflow.sdk import DAG, BaseHook, Variable, task

GREETING = Variable.get("greeting")

with DAG("tried", params={"n": 1}):
    @task
    def first(params):
        Variable.set("seen", "yes")
        print(GREETING, BaseHook.get_connection("db").password, Variable.get("seen"))
        return list(range(params["n"]))

    @task(retries=3, trigger_rule="one_failed")
    def last(params, ds):
        raise ValueError(f"{params['n']} on {ds}")

    @task
    def total(numbers):
        print("total", sum(numbers))

    total(first()) >> last()
"""


def ask(*args, **more):
    return json.loads(invoke(*args, "-o", "json", **more).stdout)


def test_every_command_has_help():
    context = click.Context(main)
    for name in main.commands:
        for rest in [[], *([each] for each in getattr(main.resolve_command(context, [name])[1], "commands", ()))]:
            assert invoke(name, *rest, "--help").stdout.split("\n\n")[1].strip()[:8] != "Options:", (name, rest)


@pytest.mark.parametrize("ending", ["json", "yaml", "env"])
def test_secrets_come_back_from_a_private_file_to_the_letter(tmp_path, ending):
    value, other = 'two\r\n"lines" \x1b[0m é ***', {"RAYFLOW_HOME": str(tmp_path / "other")}
    invoke("variables", "set", "api_token", value)
    invoke("connections", "add", "db", "--conn-uri", "postgres://me:p%40ss@host:5/db?a=1", "--conn-port", "6")

    for kind in ("variables", "connections"):
        (file := tmp_path / f"{kind}.{ending}").write_text("longer than what is exported " * 100)
        file.chmod(0o644)
        invoke(kind, "export", file)
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert "Created: 1." in invoke(kind, "import", file, env=other).stderr

    invoke("rotate-fernet-key", env=other)
    assert invoke("variables", "get", "api_token", env=other).stdout_bytes == f"{value}\n".encode()
    assert ask("variables", "list", "--show-values")[0]["value"] == ask("connections", "get", "db")["password"] == "***"
    shown = ask("connections", "get", "db", "--show-secrets", env=other)
    assert [shown[name] for name in ("password", "port", "schema", "extra")] == ["p@ss", 6, "db", '{"a": "1"}']


def test_a_file_with_a_bad_entry_imports_nothing(tmp_path):
    (file := tmp_path / "a.yaml").write_text("\ufeffgood: http://host\r\nbad: {port: eighty}\r\n")
    assert "'bad'" in invoke("connections", "import", file, code=2).stderr
    (file := tmp_path / "pools.json").write_text('\ufeff{"good": {"slots": 1}, "bad": {"slots": -2}}')
    assert "slots" in invoke("pools", "import", file, code=2).stderr

    assert ask("connections", "list") == ask("pools", "list") == []


def test_an_export_does_not_lose_whose_a_secret_is():
    invoke("teams", "create", "red")
    invoke("variables", "set", "theirs", "--team-name", "red", input="1\n")
    invoke("variables", "set", "theirs", "2")
    invoke("variables", "set", "ours", "3")

    assert "--all-teams" in invoke("variables", "export", "-", code=2).stderr
    assert json.loads(invoke("variables", "export", "-", "--team-name", "red").stdout) == {"theirs": "2"}
    assert json.loads(invoke("variables", "export", "-", "--team-name", "").stdout) == {"ours": "3"}


def test_pools_are_set_imported_and_printed_in_each_form(tmp_path):
    (file := tmp_path / "pools.json").write_text(
        '{"default_pool": {"slots": 128}, "gpu": {"slots": 2, "description": "a\\tb", "include_deferred": false}}'
    )
    invoke("pools", "import", file)
    invoke("pools", "set", "gpu", "-1")
    listed = ("pools", "list", "--columns", "name,slots,description")

    assert invoke(*listed, "-o", "plain").stdout == "name\tslots\tdescription\ngpu\t-1\ta\\tb\n"
    assert yaml.safe_load(invoke(*listed, "-o", "yaml").stdout) == ask(*listed)
    assert json.loads(invoke("pools", "export", "-").stdout) == {"gpu": {"slots": -1, "description": "a\tb"}}
    assert "no column 'colour'" in invoke("pools", "list", "--columns", "colour", code=2).stderr


def test_a_user_made_here_works_on_the_server_which_gives_out_no_secret(home):
    invoke("users", "create", "-u", "otto", "-r", "Op", "-p", PASSWORD, "-e", "otto@example.com", "-f", "Otto")
    invoke("variables", "set", "api_token", "hunter2")
    with serve_web(home, f"sqlite:///{home / 'rayflow.db'}") as web:
        remote = {"RAYFLOW_API_URL": web.url, "RAYFLOW_HOME": str(home / "none")}
        token = invoke("tokens", "create", "t", "-u", "otto", env=remote, input=f"{PASSWORD}\n").stdout
        remote["RAYFLOW_API_TOKEN"] = token

        assert ask("users", "me", env=remote)["role"] == "operator"
        for command in (("get", "api_token"), ("export", "-")):
            assert "no secrets" in invoke("variables", *command, env=remote, code=2).stderr
        code = "import sys; from rayflow_ui.cli import main; main(['dags', 'list'], standalone_mode=False); "
        program = [sys.executable, "-c", code + "print(*sys.modules)"]
        loaded = subprocess.run(program, env=os.environ | remote, capture_output=True, text=True, check=True)
        assert {"pydantic", "sqlalchemy", "yaml", "msgspec"}.isdisjoint(loaded.stdout.split())
        invoke("tokens", "delete", "t", env=remote)
        assert "revoked" in invoke("users", "me", env=remote, code=2).stderr


def test_cleaning_through_the_api_prunes_the_audit_log(home, database_url):
    with serve_web(home, database_url) as web, Api(Http(web.url, username="admin", password=PASSWORD)) as api:
        api.pools.create("old", 1)
        between = datetime.now(UTC)
        api.pools.delete("old")
        before = [each.event for each in api.audit.list()]

        assert api.system.clean(between, dry_run=True).audit_entries == len(before) - 1
        assert [each.event for each in api.audit.list()] == before
        assert api.system.clean(between).audit_entries == len(before) - 1
        assert [each.event for each in api.audit.list()] == ["delete_pool", "clean_database"]


def test_the_latest_instances_are_found_also_in_long_and_unfinished_runs(home, database_url):
    with serve_web(home, database_url) as web, Api(Http(web.url, username="admin", password=PASSWORD)) as api:
        seed(web.site.backend.database, 5, 1000)
        last = max(datetime.fromisoformat(each.start_date) for each in api.tasks.list())
        with web.site.backend.database.write() as connection:
            for key, task_id, start, end in (
                (1, "task_1", None, None),
                (2, "task_2", last + timedelta(days=1), last + timedelta(days=2)),
                (3, "task_3", last - timedelta(days=900), last + timedelta(days=3)),
            ):
                connection.execute(update(run).where(run.c.key == key).values(ended_at=end))
                chosen = instance.c.run_key == key, instance.c.task_id == task_id
                connection.execute(update(instance).where(*chosen).values(started_at=start))
        every = sorted((each.start_date or "9" for each in api.tasks.list()), key=lambda text: text.rstrip("Z"))[::-1]

        for offset, limit in ((0, 1), (0, 3), (2, 20), (995, 10)):
            found = api.tasks.list(order_by=["-start_date"], offset=offset, limit=limit)
            assert [each.start_date or "9" for each in found] == every[offset : offset + limit]


def test_tests_use_stored_secrets_and_runs_and_store_nothing(tmp_path):
    (file := tmp_path / "tried.py").write_text(TRIED)
    invoke("variables", "set", "greeting", "hello")
    invoke("connections", "add", "db", "--conn-type", "generic", "--conn-password", "hunter2-value")

    whole = rayflow("dags", "test", "tried", "-f", file, "-c", '{"n": 4}')
    assert whole.returncode == 0, whole.stderr
    assert "hello *** yes" in whole.stdout and "total 6" in whole.stdout
    assert [each["key"] for each in ask("variables", "list")] == ["greeting"]

    one = rayflow("tasks", "test", "tried", "last", "2024-05-01", "--dagfile-path", file, "-t", '{"n": 7}')
    assert one.returncode == 1
    assert (one.stdout + one.stderr).count("ValueError: 7 on 2024-05-01") == 1

    assert rayflow("run", file, "--conf", '{"n": 20000}').returncode == 0
    again = rayflow("tasks", "test", "tried", "total", "latest")
    assert "total 199990000" in again.stdout, again.stderr

    assert json.loads(rayflow("dags", "pause", "tried", "-o", "json").stdout)[0]["is_paused"]
    with closing(Backend(load_settings())) as backend:
        assert not any(backend.gateway.statuses())


def test_plugins_beside_a_folder_named_dags_are_used_unless_airflow_home_is_set(tmp_path, monkeypatch):
    for name, text in {"dags/a.py": "import airflow, helper  # dag", "plugins/helper.py": "", "b/c.py": ""}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)

    assert rayflow("check", tmp_path / "dags").returncode == 0
    for given, path, expected in (("", "dags/a.py", str(tmp_path)), ("/other", "dags", "/other"), ("", "b", "")):
        monkeypatch.setenv("AIRFLOW_HOME", given)
        layout.adopt(tmp_path / path)
        assert os.environ["AIRFLOW_HOME"] == expected

"""Rolling back, teams, and what else people ask of the catalogue while the parser runs."""

import os

import psutil
import pytest
from sqlalchemy import delete, insert

from rayflow.errors import NotFound
from rayflow.protocol.lookups import StoredConnection, StoredVariable
from rayflow.settings import load_settings
from rayflow_actors.parser import pulse
from rayflow_storage import catalog, dags, schema
from rayflow_storage.files import Files
from rayflow_storage.ownership import Ownership
from rayflow_storage.snapshots import source_text
from rayflow_storage.tables import metadata
from rayflow_storage.vault import Vault
from tests.support.wait import until


def change(project, function, *arguments):
    with catalog.writing(project.database) as connection:
        return function(connection, *arguments)


def add(project, table, **row):
    with project.database.write() as connection:
        connection.execute(insert(metadata.tables[table]).values(row))


def seen(project, dag_id):
    """The DAG's task, its tags and the helper that a new run would get."""
    spec, folder = project.current(dag_id)
    tags = [row.name for row in project.rows("dag_tag", dag_id=dag_id)]
    return spec.tasks[0].task_id, *tags, (folder / "helper.py").read_text()


def test_a_rolled_back_dag_keeps_its_code_through_edits_and_restarts(each_project):
    project = each_project
    project.write("helper.py", "N = 'one'")
    for name in ("a.py", "b.py"):
        project.write_dag(name, before="from helper import N", arguments="tags=[N]", task="task_id=N")
    project.start()
    project.write("helper.py", "N = 'two'")
    until(lambda: project.versions("a") == 2)

    change(project, catalog.roll_back, "a", 1)
    project.write("helper.py", "N = 'three'")
    until(lambda: project.versions("a") == project.versions("b") == 3)
    project.start()

    assert project.row("a").is_pinned and seen(project, "a") == ("one", "one", "N = 'one'")
    assert not project.row("b").is_pinned and seen(project, "b") == ("three", "three", "N = 'three'")
    with pytest.raises(NotFound, match="no version 4"):
        change(project, catalog.roll_back, "a", 4)

    project.write("helper.py", "1 / 0")
    until(lambda: project.row("a").has_import_errors)
    change(project, catalog.roll_back, "a", None)
    assert not project.row("a").is_pinned and seen(project, "a") == ("three", "three", "N = 'three'")


def test_rolling_back_keeps_the_templates_that_were_edited_while_the_version_was_current(each_project):
    project = each_project

    def template():
        return (project.current("a")[1] / "q.sql").read_text()

    project.write("q.sql", "january")
    project.write_dag("a.py")
    project.start()
    project.write("q.sql", "february")
    until(lambda: template() == "february")
    project.write_dag("a.py", before="# A bad edit.")
    until(lambda: project.versions("a") == 2)
    project.write("q.sql", "march")
    until(lambda: template() == "march")

    for number, month in [(1, "february"), (2, "march")]:
        change(project, catalog.roll_back, "a", number)
        assert template() == month


def test_a_private_teams_dag_id_stays_its_own_when_its_file_has_gone(project):
    schema.prepare(project.database)
    add(project, "team", name="red", folders=["red"], is_private=True)
    own = project.write_dag("red/layoffs.py", "etl")
    project.start()
    project.write_dag("mine.py", "etl")
    error = until(lambda: project.errors().get("mine.py"))
    assert "belongs to another team" in error.message and "layoffs" not in error.message

    own.unlink()
    project.start()
    assert (project.row("etl").team, project.row("etl").is_stale, list(project.errors())) == ("red", True, ["mine.py"])


def test_a_parser_that_hangs_is_told_from_one_that_works_or_is_gone(project):
    project.start()
    home, process = project.settings.home, psutil.Process(project.parser.pid)
    process.suspend()
    try:
        until(lambda: process.status() == psutil.STATUS_STOPPED)
        os.utime(home / pulse.FILE, (0, 0))
        assert pulse.has_stalled(home)
    finally:
        process.resume()
    until(lambda: not pulse.has_stalled(home))

    project.parser.stop()
    os.utime(home / pulse.FILE, (0, 0))
    assert not pulse.has_stalled(home)


def test_a_file_belongs_to_the_team_with_the_longest_match():
    team_of = Ownership({"data": "data", "data/ml": "ml"}, watched="/dags").team_of

    assert [team_of("/dags", file) for file in ("data/a.py", "data/ml/x/a.py", "data/mlops/a.py", "database/a.py")] == [
        *("data", "ml", "data", None)
    ]
    assert team_of("/dags/data/ml", "a.py") == "ml"


def test_teams_own_dags_errors_and_pools(each_project):
    project = each_project
    schema.prepare(project.database)
    add(project, "team", name="data", folders=["./data/"], is_private=False)
    add(project, "pool", name="gpus", slots=1, include_deferred=False, team="ml")
    project.write_dag("data/ml/plain.py")
    project.write_dag("data/ml/train.py", task="task_id='t', pool='gpus'")
    project.start()
    error = project.errors()["data/ml/train.py"]
    assert (project.row("plain").team, error.team, error.line) == ("data", "data", 4)
    assert "'gpus'" in error.message and "'ml'" not in error.message and not project.row("train")

    add(project, "team", name="ml", folders=["data/ml"], is_private=False)

    assert change(project, catalog.assign_teams) == ["plain"]
    assert project.row("plain").team == until(lambda: project.row("train")).team == "ml"
    assert not project.errors()


def test_a_requested_import_is_timed_and_brings_a_deleted_dag_back(project):
    text = project.write_dag("a.py", before="import time; time.sleep(0.05)  # Größe").read_text()
    project.start()
    (first,) = project.rows("dag_file")
    assert first.parse_seconds >= 0.05

    change(project, catalog.request_parse, str(project.folder), "a.py")
    until(lambda: project.rows("dag_file")[0].parsed_at > first.parsed_at)
    assert project.versions("a") == 1

    with project.database.write() as connection:
        for table in ("dag", "dag_version"):
            connection.execute(delete(metadata.tables[table]))
    change(project, catalog.request_parse, str(project.folder), "a.py")
    until(lambda: project.row("a"))
    with project.database.read() as connection:
        assert source_text(Files(project.settings.storage_url), dags.get(connection, "a").version.code) == text


def test_top_level_code_gets_its_teams_variables_and_connections_but_never_the_key(project, monkeypatch):
    monkeypatch.setenv("RAYFLOW_FERNET_KEY", "a" * 43 + "=")
    monkeypatch.setenv("RAYFLOW_DATABASE_URL", project.settings.database_url.get_secret_value())
    schema.prepare(project.database)
    add(project, "team", name="data", folders=["data"], is_private=False)
    vault = Vault(load_settings())
    with project.database.write() as connection:
        vault.put(connection, [StoredVariable(key="table", value="sales", team="data")])
        vault.put(connection, [StoredConnection(conn_id="db", conn_type="generic", password="hunter2")])
    sdk = "import os; from airflow.sdk import Connection, Variable"
    for file in ("data/ours.py", "theirs.py"):
        project.write_dag(file, before=sdk, task="task_id=Variable.get('table', 'unknown')")
    project.write_dag("sets.py", before=f"{sdk}; Variable.set('seen', [n for n in os.environ if 'RAYFLOW_' in n])")
    project.write_dag("leaks.py", before=f"{sdk}; raise ValueError(Connection.get('db').password)")

    project.start()

    assert [project.current(dag_id)[0].tasks[0].task_id for dag_id in ("ours", "theirs")] == ["sales", "unknown"]
    assert project.errors()["leaks.py"].message == "ValueError: ***" and "hunter2" not in str(project.errors())
    with project.database.read() as connection:
        assert vault.get(connection, StoredVariable, "seen").value == "[]"


def test_a_changed_policy_is_applied_at_the_next_start(project, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    project.write_dag("a.py")
    (config := tmp_path / "config").mkdir()
    for tag in ("first", "second"):
        (config / "airflow_local_settings.py").write_text(f"def dag_policy(dag):\n    dag.tags = {{{tag!r}}}")
        project.start()
        assert [row.name for row in project.rows("dag_tag")] == [tag]

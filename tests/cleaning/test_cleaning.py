"""Cleaning beside a running engine and parser: on PostgreSQL with S3, and through the command on SQLite."""

import json
import os
from contextlib import closing
from datetime import UTC, datetime

import pytest
from sqlalchemy import select

from rayflow.errors import Conflict, NotFound
from rayflow.settings import load_settings
from rayflow_actors.commands import DagsChanged
from rayflow_storage import catalog, tenancy
from rayflow_storage.tables import metadata
from rayflow_ui.backend import Backend
from rayflow_ui.operations.cleaning import clean, delete_dag, delete_runs
from tests.support.cli import rayflow
from tests.support.server import Server
from tests.support.wait import until

DAG = """
import os, time
from rayflow import DAG, task

with DAG({dag_id!r}):
    @task
    def large(dag_run):
        while os.path.exists(dag_run.conf.get("wait_for", "")):
            time.sleep(0.02)
        print("line of log\\n" * 30_000)
        return {word!r} * 500_000

    @task
    def word(text):
        return text[:3]

    word(large())
"""


def column(backend, table, name, **where):
    with backend.database.read() as connection:
        return sorted(connection.scalars(select(metadata.tables[table].c[name]).filter_by(**where)))


def keys_with_files(backend):
    return [sorted({int(path.split("/")[1]) for path, *_ in backend.files.walk(top)}) for top in ("xcoms", "logs")]


@pytest.fixture(scope="module")
def server(tmp_path_factory, postgres, s3):
    folder = tmp_path_factory.mktemp("cleaning")
    env = {"RAYFLOW_DATABASE_URL": postgres.new_database(), "RAYFLOW_STORAGE_URL": s3.new_bucket(), **s3.env}
    with Server(folder / "home", folder / "dags", env) as server:
        yield server


@pytest.fixture
def site(server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    with closing(Backend(load_settings())) as backend:
        yield server, backend


def publish(site, dag_id, word):
    server, backend = site
    before = column(backend, "dag", "file_version_id", dag_id=dag_id)
    server.add_dag(dag_id, DAG.format(dag_id=dag_id, word=word))
    until(lambda: column(backend, "dag", "file_version_id", dag_id=dag_id) != before)


def run(server, dag_id):
    run_id = server.trigger(dag_id)
    server.wait(dag_id, run_id)
    return run_id, server.xcom(dag_id, run_id, "word")


def roll_back(backend, dag_id, number):
    with catalog.writing(backend.database) as connection:
        catalog.roll_back(connection, dag_id, number)
    backend.gateway.tell_all(DagsChanged(dag_ids=(dag_id,)))


def test_cleaning_takes_what_is_old_and_leaves_what_is_needed(site):
    server, backend = site
    for word in ("one", "two", "six"):
        publish(site, "d", word)
        latest, _ = run(server, "d")
    publish(site, "d", "ten")
    roll_back(backend, "d", 2)
    key = column(backend, "dag_run", "key")[-1]
    for path in (f"xcoms/{key}/superseded-0", "logs/7/of-an-interrupted-cleaning.log", "packs/never-committed"):
        backend.files.write(path, [b"litter"])
    now = datetime.now(UTC)

    foreseen = clean(backend, now, dry_run=True)
    assert len(column(backend, "dag_run", "key")) == 3
    assert clean(backend, now) == foreseen

    assert (foreseen.runs, foreseen.versions) == (2, 1) and foreseen.snapshots and foreseen.bytes > 3_000_000
    assert column(backend, "dag_version", "number") == [2, 3, 4]
    assert column(backend, "spec", "digest") == sorted(set(column(backend, "dag_version", "spec_digest")))
    assert keys_with_files(backend) == [[key], [key]]
    assert not backend.files.exists(f"xcoms/{key}/superseded-0") and not backend.files.exists("packs/never-committed")
    assert server.log("d", latest, "large").count("line of log") == 30_000
    assert all(map(backend.files.exists, filter(None, column(backend, "xcom", "path", task_id="large"))))
    assert not any(dict(clean(backend, now)).values())
    assert run(server, "d")[1] == "two"

    # The parser has stored this very code before, in a pack that is now gone.
    roll_back(backend, "d", None)
    publish(site, "d", "one")
    assert run(server, "d")[1] == "one" and column(backend, "dag_version", "number")[-1] == 5


def test_runs_and_dags_are_deleted_only_once_their_work_is_done(site, tmp_path):
    server, backend = site
    publish(site, "gone", "one")
    done, _ = run(server, "gone")
    (tmp_path / "gate").touch()
    busy = server.trigger("gone", {"wait_for": str(tmp_path / "gate")})
    keys = column(backend, "dag_run", "key", dag_id="gone")

    with pytest.raises(Conflict, match="still at work"):
        delete_dag(backend, "gone")
    with pytest.raises(NotFound, match="nonesuch"):
        delete_runs(backend, "gone", [done, "nonesuch"])
    assert column(backend, "dag_run", "key", dag_id="gone") == keys

    delete_runs(backend, "gone", [done])
    (tmp_path / "gate").unlink()
    assert server.wait("gone", busy)["state"] == "success"
    delete_dag(backend, "gone")
    assert not column(backend, "dag_run", "key", dag_id="gone")
    assert all(set(keys).isdisjoint(found) for found in keys_with_files(backend))

    clean(backend, datetime.now(UTC))
    with catalog.writing(backend.database) as connection:
        catalog.request_parse(connection, str(server.folder), "gone.py")
    assert run(server, "gone")[1] == "one"


def test_the_command_and_the_retention_setting_clean_a_local_home(home, tmp_path):
    with Server(home, tmp_path / "dags") as server, closing(Backend(load_settings())) as backend:
        publish((server, backend), "d", "one")
        for _ in range(3):
            run(server, "d")
        keys, ends = (column(backend, "dag_run", name) for name in ("key", "ended_at"))
        server.stop()

        assert rayflow("db", "clean", "--before", "2999-01-01").returncode == 2  # Nobody has said yes.
        result = rayflow("db", "clean", "--before", ends[1].isoformat(), "--yes", "-o", "json")
        assert json.loads(result.stdout)["runs"] == 1, result.stderr
        assert keys_with_files(backend) == [keys[1:], keys[1:]]

        (home / "rayflow.toml").write_text("retention_days = 1e-9")
        server.start()
        until(lambda: "past retention_days (runs: 1," in server.output)
        assert "apply_retention" in server.api.get("/api/v2/eventLogs").text
        assert os.listdir(home / "storage/xcoms") == [str(keys[2])]


def test_storage_that_another_installation_uses_is_not_cleaned(site):
    _, backend = site
    tenancy.announce(backend.files, "another")
    try:
        with pytest.raises(Conflict, match="delete the file installations/another"):
            clean(backend, datetime.now(UTC))
    finally:
        backend.files.remove("installations/another")

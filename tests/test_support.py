"""Every other test trusts these parts."""

import os
import shutil
import subprocess
import sys
from contextlib import closing

import psycopg2
import pytest

from tests.support.cli import REPOSITORY
from tests.support.processes import Program, is_alive
from tests.support.wait import until


def query(url, statement):
    with closing(psycopg2.connect(url)) as connection, connection, connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchone()[0]


def test_postgres_is_durable_private_and_can_be_restarted(postgres):
    url = postgres.new_database()
    query(url, "CREATE TABLE kept AS SELECT 7 AS n; SELECT 1")
    postgres.stop()
    try:
        with pytest.raises(psycopg2.OperationalError):
            query(url, "SELECT 1")
    finally:
        postgres.start()

    assert query(url, "SELECT n FROM kept") == 7
    assert query(url, "SHOW fsync") == query(url, "SHOW synchronous_commit") == "on"
    assert query(url, "SHOW listen_addresses") == "127.0.0.1"


def test_kill_reaches_a_descendant_whose_parent_has_gone(tmp_path):
    program = Program(["sh", "-c", "sleep 60 & wait"], tmp_path / "log")
    [orphan] = until(lambda: program.processes("sleep"))
    program.process.kill()
    program.process.wait()
    assert is_alive(orphan)

    program.kill()

    assert not is_alive(orphan)


@pytest.mark.parametrize(("no_skips", "summary"), [("", "1 passed, 1 skipped"), ("1", "1 failed, 1 passed")])
def test_a_run_inherits_no_settings_and_ci_allows_no_skip(tmp_path, no_skips, summary):
    shutil.copy(REPOSITORY / "tests/conftest.py", tmp_path)
    (tmp_path / "test_inner.py").write_text(
        "import os, pytest\n"
        "def test_skips(): pytest.skip('missing')\n"
        "def test_clean(): assert 'theirs' not in os.environ.values()\n"
    )
    theirs = dict.fromkeys(["RAYFLOW_HOME", "RAYFLOW_DATABASE_URL", "AIRFLOW_VAR_X", "AWS_PROFILE"], "theirs")
    env = os.environ | theirs | {"RAYFLOW_TEST_NO_SKIPS": no_skips, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-o", f"pythonpath={REPOSITORY}"]

    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert summary in result.stdout
    assert result.returncode == (1 if no_skips else 0)

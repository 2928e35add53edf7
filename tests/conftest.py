"""Fixtures for every area, and the rule that CI skips nothing."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.environment import isolate
from tests.support.processes import unwind_on_sigterm

NO_SKIPS = os.environ.get("RAYFLOW_TEST_NO_SKIPS") == "1"
SLOW_ON_POSTGRESQL = ("test_faults.py", "test_resources.py", "test_waiting_and_stopping.py")


def pytest_configure(config):
    # Before collection, since a test module may read settings as it is imported.
    folder = tempfile.TemporaryDirectory(prefix="rayflow-tests-", ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    isolate(Path(folder.name) / "home")
    unwind_on_sigterm()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_repeat = item.path.name in SLOW_ON_POSTGRESQL and "[postgresql" in item.name
        if (item.path.parent.name == "engine" and is_repeat) or item.path.parent.name == "cluster":
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))


def _refuse_skip(report):
    if NO_SKIPS and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"RAYFLOW_TEST_NO_SKIPS=1 allows no skip. {report.longrepr[-1]}"
    return report


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A RAYFLOW_HOME for this test alone, not yet made. Tests that do not ask for one share a temporary home."""
    monkeypatch.setenv("RAYFLOW_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def postgres():
    """A test that stops it must start it again."""
    from tests.support.postgres import NOT_INSTALLED, Postgres, find_programs

    if not find_programs():
        pytest.skip(NOT_INSTALLED)
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """A new, empty database."""
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path / 'test.db'}"
        return
    server = request.getfixturevalue("postgres")
    url = server.new_database()
    yield url
    server.start()
    server.drop_database(url)  # This also ends connections that the test left open.


@pytest.fixture
def database(database_url):
    """The same, opened and with its tables."""
    from rayflow_storage import schema
    from rayflow_storage.database import Database

    with closing(Database(database_url)) as opened:
        schema.prepare(opened)
        yield opened


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def shared_database(request, tmp_path_factory):
    """One database for all tests of a module."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path_factory.mktemp('database') / 'rayflow.db'}"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    from tests.support.s3 import S3

    with closing(S3(tmp_path_factory.mktemp("s3") / "log")) as server:
        yield server


@pytest.fixture(params=["folder", "s3"])
def storage_url(request, tmp_path, monkeypatch):
    """New, empty storage, which this process and all that it starts can use."""
    if request.param == "folder":
        return str(tmp_path / "storage")
    server = request.getfixturevalue("s3")
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    return server.new_bucket()

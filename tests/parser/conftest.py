import textwrap
from contextlib import closing

import pytest
from sqlalchemy import select

from rayflow.settings import load_settings
from rayflow_actors.children import Child
from rayflow_storage import dags
from rayflow_storage.checkouts import Checkouts
from rayflow_storage.database import Database
from rayflow_storage.files import Files
from rayflow_storage.tables import metadata


class Project:
    """A folder of DAG files, a home, and a parser if it is started."""

    def __init__(self, folder):
        self.folder = folder
        self.settings = load_settings()
        self.database = Database(self.settings.database_url.get_secret_value())
        self.checkout = Checkouts(Files(self.settings.storage_url), self.settings.home / "checkouts")
        self.parser = None

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(".draft")
        draft.write_text(textwrap.dedent(text))
        return draft.replace(path)

    def write_dag(self, name, dag_id=None, *, before="", arguments="", task='task_id="only"'):
        """`before` starts on line 2. If it is one line, the DAG is on line 3 and its task on line 4."""
        head = f"from rayflow import DAG, Asset, EmptyOperator\n{before}\n"
        dag_id = dag_id or name.rpartition("/")[2].removesuffix(".py")
        return self.write(name, f"{head}with DAG({dag_id!r}, {arguments}):\n    EmptyOperator({task})\n")

    def start(self, **arguments):
        self.close()
        self.parser = Child("rayflow_actors.parser", **{"source": str(self.folder)} | arguments)
        self.parser.wait_until_ready()

    def close(self):
        if self.parser:
            self.parser.stop()
        self.database.close()

    def rows(self, table, **where):
        with self.database.read() as connection:
            return connection.execute(select(metadata.tables[table]).filter_by(**where)).all()

    def row(self, dag_id):
        return next(iter(self.rows("dag", dag_id=dag_id)), None)

    def versions(self, dag_id):
        return len(self.rows("dag_version", dag_id=dag_id))

    def errors(self):
        return {row.file: row for row in self.rows("import_error")}

    def current(self, dag_id):
        """The spec and the folder that a new run would get."""
        with self.database.read() as connection:
            version = dags.get(connection, dag_id).version
            return dags.get_spec(connection, version.spec_digest), self.checkout(version.code)


@pytest.fixture
def project(tmp_path, home):
    """On SQLite."""
    (folder := tmp_path / "my dägs").mkdir()
    with closing(Project(folder)) as made:
        yield made


@pytest.fixture
def each_project(database_url, monkeypatch, request):
    monkeypatch.setenv("RAYFLOW_DATABASE_URL", database_url)
    return request.getfixturevalue("project")


@pytest.fixture
def postgres_project(postgres, monkeypatch, request):
    monkeypatch.setenv("RAYFLOW_DATABASE_URL", postgres.new_database())
    request.addfinalizer(postgres.start)
    return request.getfixturevalue("project")

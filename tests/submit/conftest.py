import itertools
import linecache
import sys
import textwrap

import pytest

import rayflow
from tests.support.server import Server


class Notebook(dict):
    """Runs cells as IPython does: in one `__main__` namespace, with their source only in `linecache`."""

    _numbers = itertools.count(1)

    def __init__(self):
        super().__init__(__name__="__main__", rayflow=rayflow, DAG=rayflow.DAG, task=rayflow.task)

    def __call__(self, cell):
        name, source = f"<ipython-input-{next(self._numbers)}-0123456789ab>", textwrap.dedent(cell)
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        exec(compile(source, name, "exec"), self)
        return self.get("dag")


@pytest.fixture
def cell(tmp_path, monkeypatch):
    """Its working folder is `tmp_path`, from which it can import."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield Notebook()
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(vars(module).get("__spec__")):
            del sys.modules[name]


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("submit")
    with Server(root / "home", root / "dags") as server:
        yield server


@pytest.fixture(scope="package")
def client(server):
    with rayflow.connect(server.url, username="admin", password=server.env["RAYFLOW_ADMIN_PASSWORD"]) as client:
        yield client

import itertools
import textwrap

import pytest

from rayflow.runtime.runner import Runner
from rayflow.sdk.compile import to_spec
from rayflow.testing import manual_run
from rayflow.testing.driver import Driver
from rayflow.testing.world import MemorySpill, World
from tests.support.running import DAY, checkout, code_of, only_dag

PRELUDE = """\
import os, sys, time
from datetime import timedelta
from rayflow import DAG, Asset, BashOperator, Connection, Variable, get_current_context, task
from rayflow import check_metric, keep_warm, log_metrics

def note(text):
    with open({notes!r}, "a") as file:
        print(text, file=file)
"""


class Worker:
    """Runs one DAG file after another as a worker would, with a cache that lasts between their runs."""

    def __init__(self, folder):
        self.runner = Runner(checkout)
        self.spill = MemorySpill()
        self._folder, self._numbers, self._cache = folder, itertools.count(), {}
        self._notes = folder / "notes"

    def write(self, source, **helpers):
        folder = self._folder / f"snapshot{next(self._numbers)}"
        folder.mkdir()
        for name, text in helpers.items():
            path = folder / f"{name.replace('__', '/', name.startswith('pkg'))}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_text(textwrap.dedent(text))
        (folder / "flow.py").write_text(PRELUDE.format(notes=str(self._notes)) + textwrap.dedent(source))
        return folder / "flow.py"

    def spec(self, source, **helpers):
        with only_dag(self.write(source, **helpers)) as dag:
            return to_spec(dag)

    def run(self, source, *, conf=None, day=DAY, **helpers):
        path = self.write(source, **helpers)
        with only_dag(path) as dag:
            spec = to_spec(dag)

        def world(info, run):
            made = World(info, run)
            made.cache, made.spill = self._cache, self.spill
            return made

        driver = Driver(spec, code_of(path), manual_run(spec, day, None, conf), self.runner, world)
        return driver.run_to_end()

    def notes(self):
        """Those since the last call."""
        self._notes.touch()
        lines = self._notes.read_text().splitlines()
        self._notes.unlink()
        return lines


@pytest.fixture
def worker(tmp_path):
    return Worker(tmp_path)

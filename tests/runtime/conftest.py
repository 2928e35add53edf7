import itertools
import textwrap

import pytest

from rayflow.runtime.runner import Runner
from tests.support.running import checkout, run_file

PRELUDE = """\
import os, sys, time
from datetime import datetime, timedelta
from airflow.sdk import DAG, Asset, BaseOperator, BaseSensorOperator, get_current_context, task, task_group
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
"""


@pytest.fixture
def runner():
    return Runner(checkout)


@pytest.fixture
def write(tmp_path):
    """Writes a snapshot: a DAG file, and helper modules by name."""
    numbers = itertools.count()

    def write(source, prelude=PRELUDE, **helpers):
        folder = tmp_path / f"snapshot {next(numbers)}"
        folder.mkdir()
        for name, text in helpers.items():
            (folder / f"{name}.py").write_text(textwrap.dedent(text))
        (folder / "flow.py").write_text(prelude + textwrap.dedent(source))
        return folder / "flow.py"

    return write


@pytest.fixture
def run(write, runner):
    def run(source, **helpers):
        return run_file(write(source, **helpers), runner=runner)

    return run

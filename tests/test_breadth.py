"""The benchmark of breadth flags the right steps, and still runs. No test here looks at a time."""

import subprocess
import sys

import pytest

from benchmarks.breadth.growth import Column, markdown
from benchmarks.breadth.shapes import SHAPES
from tests.support.cli import REPOSITORY


def test_only_a_long_step_that_outgrows_its_job_is_flagged():
    seconds = {"Linear": (0.1, 1.1), "Square": (0.1, 10), "Short": (0.001, 0.05)}

    text = markdown([Column("Dense", "edges", (100, 1000), seconds)])

    assert "| Linear | 1,100 (11x) |\n| Square | **10,000 (100x)** |\n| Short | 50 (50x) |" in text
    assert text.endswith("Grows faster than its job: Dense: Square.")


@pytest.mark.slow
def test_every_shape_takes_every_step():
    command = [sys.executable, "-m", "benchmarks.breadth", "--quick", "--database", "sqlite"]

    text = subprocess.check_output(command, cwd=REPOSITORY, text=True)

    (last,) = [line for line in text.splitlines() if line.startswith("| REST: delete the DAG")]
    assert last.count("x)") == len(SHAPES)

"""The harness counts and compares correctly, and still runs. No test here looks at a time."""

import json
import subprocess
import sys

import pytest

from benchmarks.marks import Mark, Marks, WrongTasks
from benchmarks.measuring import Figure
from benchmarks.report import Report
from tests.support.cli import REPOSITORY


@pytest.mark.parametrize("ran", ["a", "aab", "abc"])
def test_a_task_that_is_missing_repeated_or_unexpected_fails_the_workload(tmp_path, ran):
    marks = Marks(tmp_path / "marks")
    marks.path.write_text("".join(f"{name} 1 2\n" for name in ran))

    with pytest.raises(WrongTasks):
        marks.take(["a", "b"])


def test_half_a_line_is_left_for_the_next_look(tmp_path):
    marks = Marks(tmp_path / "marks")
    marks.path.write_text("a 1 2\nb 3")
    assert marks.take(["a"]) == {"a": Mark(1, 2)}

    marks.path.write_text("a 1 2\nb 3 4\n")
    assert marks.take(["b"]) == {"b": Mark(3, 4)}


def test_ratios_say_how_many_times_better_the_first_column_is():
    def figures(lags, rate):
        return {"lag": Figure("lag", lags, percentile=99), "rate": Figure("rate", [rate], more_is_better=True)}

    report = Report("", figures={"ours": figures(list(range(1, 101)), 1000), "theirs": figures([49.5], 250)})

    assert "| lag | 99 | 49.5 (0.5x) |\n| rate | 1,000 | 250 (4x) |" in report.markdown()


def test_the_command_measures_rayflow(tmp_path):
    options = ["--quick", "-s", "rayflow-sqlite", "-w", "chain", "-w", "array", "--json", tmp_path / "out.json"]

    table = subprocess.check_output([sys.executable, "-m", "benchmarks", *options], cwd=REPOSITORY, text=True)

    figures = json.loads((tmp_path / "out.json").read_text())["figures"]["Rayflow, SQLite"]
    assert [len(figure["samples"]) for figure in figures.values()] == [4, 4, 1]
    assert all(label in table for label in figures)

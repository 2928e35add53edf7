"""The harness counts and compares correctly, and still runs. No test here looks at a time."""

import json
import re
import socket
import subprocess
import sys
from datetime import date

import pytest

from benchmarks.collector import collecting
from benchmarks.marks import Mark, Marks, WrongTasks
from benchmarks.measuring import Figure
from benchmarks.report import Report
from benchmarks.scale.fleet import Fleet, dag_id, task_names
from benchmarks.shards import Result, predicted
from benchmarks.workloads import FAN_OUT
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


def test_targets_are_judged_and_losses_named_from_the_same_figures():
    def rate(value):
        return {FAN_OUT: Figure(FAN_OUT, [value], more_is_better=True)}

    figures = {"Rayflow, PostgreSQL": rate(1000), "Temporal": rate(250), "Bare Ray": rate(2000)}

    text = Report("", figures=figures).markdown()

    assert "| 4x Temporal: met, 4x; 100x Airflow: not measured | 10x Temporal: **missed**, 4x |" in text
    assert [line for line in text.splitlines() if " wins: " in line] == [f"- Bare Ray wins: {FAN_OUT}."]


def test_a_repeated_message_is_one_mark_but_a_repeated_task_is_two(tmp_path):
    marks = Marks(tmp_path / "marks")
    with collecting(marks.path, "127.0.0.1") as (host, port, token), socket.socket(type=socket.SOCK_DGRAM) as link:
        link.settimeout(60)
        link.connect((host, port))
        link.send(b"stranger 0 c 0.5")
        for message in ("1 a", "1 a", "2 b", "3 b"):
            link.send(f"{token} {message} 0.5".encode())
            link.recv(16)

    assert marks.take(["a", "b", "b"]).keys() == {"a", "b"}


@pytest.mark.parametrize(("dags", "files"), [(10, 1), (10, 10), (200, 45)])
def test_a_fleet_has_each_dag_once_and_five_tasks_on_average(tmp_path, dags, files):
    Fleet(dags, files).write(tmp_path, date(2024, 1, 1))

    by_file = [re.findall(r'"(pipeline_\d+)"', path.read_text()) for path in tmp_path.rglob("*.py")]
    assert len(by_file) == files and all(by_file)
    assert sorted(name for names in by_file for name in names) == sorted(map(dag_id, range(dags)))
    assert len(set(task_names(range(dags)))) == 5 * dags


def test_the_first_part_to_fill_sets_the_predicted_ceiling():
    cpu = {"Shards": 0.0004, "Dispatcher": 0.00001, "PostgreSQL": 0.0002, "Workers": 0.001}
    result = Result(shards=8, rate=1000, cpu=cpu, commit_seconds=0.0001, tasks_in_a_commit=4)

    assert "about 16,000 tasks a second (8 shards, with a core each), with 16 cores" in predicted(result, 8, 32)
    assert "about 20,000 tasks a second (PostgreSQL, on 4 cores)" in predicted(result, 64, 4)


def test_the_command_measures_rayflow(tmp_path):
    options = ["--quick", "-s", "rayflow-sqlite", "-w", "chain", "-w", "array", "--out", tmp_path]

    table = subprocess.check_output([sys.executable, "-m", "benchmarks", *options], cwd=REPOSITORY, text=True)

    figures = json.loads((tmp_path / "peers.json").read_text())["figures"]["Rayflow, SQLite"]
    assert [len(figure["samples"]) for figure in figures.values()] == [4, 4, 1]
    assert all(label in table for label in figures)


@pytest.mark.slow
def test_the_scale_tool_runs_every_shape_of_dag_once(tmp_path):
    command = [sys.executable, "-m", "benchmarks.scale", "--dags", "10", "--out", tmp_path, "restart"]

    text = subprocess.check_output(command, cwd=REPOSITORY, text=True)

    assert "until 10 due DAGs have begun a task" in text
    assert sorted(path.name for path in tmp_path.glob("*.md")) == ["scale-parse.md", "scale-restart.md"]

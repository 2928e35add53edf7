"""The short form of the chaos harness."""

import json
import subprocess
import sys

import pytest

from benchmarks.chaos.faults import FAULTS, HARMLESS
from tests.support.cli import REPOSITORY

pytestmark = pytest.mark.timeout(900)


def storm(*options, kinds):
    command = [sys.executable, "-m", "benchmarks.chaos", "storm", "--rate=30", *options]
    done = subprocess.run(
        [*command, *(f"--kind={kind}" for kind in kinds)], cwd=REPOSITORY, capture_output=True, text=True
    )
    assert done.stdout.rstrip().endswith("}"), done.stdout[-2000:] + done.stderr[-6000:]
    return json.loads(done.stdout.splitlines()[-1])


def test_running_tasks_do_not_notice_faults_of_the_control_plane():
    result = storm("--faults=0", "--tasks=300", kinds=HARMLESS)

    assert result["violations"] == []
    assert result["by_kind"].keys() == set(HARMLESS)


def test_no_promise_is_broken_when_tasks_are_lost():
    kinds = FAULTS.keys() - {*HARMLESS, "eat memory"}  # That needs gigabytes, and test_memory.py has it.
    result = storm("--faults=0", "--tasks=300", kinds=sorted(kinds))

    assert result["violations"] == []
    assert result["by_kind"].keys() == kinds


def test_the_checker_finds_fault_without_fencing():
    result = storm("--faults=20", "--tasks=0", "--without=fencing", kinds=["cut a commit (late)"])

    assert "every run ended" in {promise for promise, _ in result["violations"]}


def test_the_checker_finds_fault_without_the_outbox():
    result = storm("--faults=4", "--tasks=0", "--without=outbox", kinds=["cut a commit (after)"])

    assert {promise for promise, _ in result["violations"]} == {"each asset event consumed once"}

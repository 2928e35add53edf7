"""The short form of the chaos harness."""

import json
import subprocess
import sys

import pytest

from benchmarks.chaos.faults import FAULTS
from tests.support.cli import REPOSITORY

pytestmark = pytest.mark.timeout(900)


def storm(*options, kinds):
    command = [sys.executable, "-m", "benchmarks.chaos", "storm", "--rate=30", *options]
    done = subprocess.run(
        [*command, *(f"--kind={kind}" for kind in kinds)], cwd=REPOSITORY, capture_output=True, text=True
    )
    assert done.stdout.rstrip().endswith("}"), done.stdout[-2000:] + done.stderr[-6000:]
    return json.loads(done.stdout.splitlines()[-1])


def test_each_kind_of_fault_breaks_no_promise():
    kinds = [kind for kind in FAULTS if kind != "eat memory"]  # That needs gigabytes, and test_memory.py has it.
    result = storm("--faults=0", "--tasks=500", kinds=kinds)

    assert result["violations"] == []
    assert result["by_kind"].keys() == set(kinds)
    assert result["tasks"] >= 500


@pytest.mark.parametrize(
    ("safeguard", "promises"),
    [
        ("fencing", {"every run ended", "no success that did not happen", "no task before its upstreams"}),
        ("outbox", {"each asset event consumed once"}),
    ],
)
def test_the_checker_finds_fault_without(safeguard, promises):
    result = storm(
        "--faults=25", "--tasks=0", f"--without={safeguard}", kinds=["cut a commit (late)", "cut a commit (after)"]
    )

    assert promises & {promise for promise, _ in result["violations"]}

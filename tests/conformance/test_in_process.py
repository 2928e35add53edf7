"""Every case ends as it did on Airflow: through `dag.test()`, and through a worker's `Runner`."""

import json
from datetime import datetime
from pathlib import Path

import pytest

from rayflow.exceptions import ParamValidationError
from tests.support.running import only_dag, run_file

CASES = Path(__file__).parent / "cases"
NAMES = sorted(path.stem for path in CASES.glob("*.json"))
# dag.test() keeps the caller's module, so its tasks share that module's globals.
NEEDS_A_WORKER = {"process_state_isolation"}


def through_dag_test(path, logical_date, conf):
    with only_dag(path) as dag:
        return dag.test(logical_date=logical_date, run_conf=conf)


def through_a_runner(path, logical_date, conf):
    return run_file(path, logical_date=logical_date, conf=conf)


@pytest.mark.parametrize(
    ("name", "run"),
    [(name, through_dag_test) for name in NAMES if name not in NEEDS_A_WORKER]
    + [(name, through_a_runner) for name in NAMES],
)
def test_a_case_ends_as_on_airflow(name, run, monkeypatch):
    expected = json.loads((CASES / f"{name}.json").read_text())
    for variable, value in expected.pop("env").items():
        monkeypatch.setenv(variable, value)
    arguments = CASES / f"{name}.py", datetime.fromisoformat(expected["logical_date"]), expected["conf"]

    if "rejected" in expected:
        with pytest.raises(ParamValidationError):
            run(*arguments)
    else:
        assert run(*arguments).record() == expected

"""Every case ends on the real engine as it did on Airflow, through `rayflow run --json`.

The cases share one engine, which has the variables of them all, and several run at once.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.cli import rayflow
from tests.support.server import Server

FOLDER = Path(__file__).parent / "cases"
CASES = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}


def run(name, env):
    case = CASES[name]
    options = ["--json", "--logical-date", case["logical_date"], "--conf", json.dumps(case["conf"])]
    return rayflow("run", FOLDER / f"{name}.py", *options, env=env | case["env"])


@pytest.fixture(scope="module")
def results(request, tmp_path_factory):
    """A future for each case that was selected."""
    names = [item.callspec.params["name"] for item in request.session.items if item.module is request.module]
    variables = [pair for case in CASES.values() for pair in case["env"].items()]
    assert len(dict(variables)) == len(set(variables)), "Two cases give one variable different values."
    folder = tmp_path_factory.mktemp("conformance")
    with Server(folder / "home", folder / "dags", dict(variables)) as server, ThreadPoolExecutor(4) as commands:
        yield {name: commands.submit(run, name, {"RAYFLOW_HOME": str(server.home)}) for name in names}
        commands.shutdown(cancel_futures=True)


@pytest.mark.parametrize("name", CASES)
def test_a_case_ends_as_on_airflow(name, results):
    expected, result = CASES[name], results[name].result()

    assert result.returncode == (2 if "rejected" in expected else int(expected["state"] == "failed")), result.stderr
    assert json.loads(result.stdout) == expected | {"env": {}}

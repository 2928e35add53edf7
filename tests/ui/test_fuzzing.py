"""Requests that schemathesis makes up from our own OpenAPI document. None may get a 5xx.

For a longer search: FUZZ_EXAMPLES=100 pytest tests/ui/test_fuzzing.py --timeout 0
"""

import os
import random

import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings

from tests.support.rest import checked
from tests.support.server import Server
from tests.ui.operating.conftest import HEAD

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 2))
# Made-up ids nearly all get 404, so most are replaced with those of things that exist.
REAL = {"dag_id": "fuzz", "run_id": "one", "task_id": "a", "try_number": 1, "map_index": -1, "version_number": 1}
STEERING = ("state", "shards")  # These would stop or reshard the server under test.


def test_no_request_gets_a_server_error(postgres, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Hypothesis keeps files in the working directory.
    # PostgreSQL, because it refuses more than SQLite does.
    with Server(tmp_path / "home", tmp_path / "dags", {"RAYFLOW_DATABASE_URL": postgres.new_database()}) as server:
        server.add_dag("fuzz", HEAD + "dag = chain('fuzz', schedule='@yearly', start_date=datetime(2200, 1, 1))")
        server.wait("fuzz", server.trigger("fuzz", dag_run_id="one", logical_date="2024-01-01T00:00:00Z"))
        schema = schemathesis.openapi.from_dict(checked(server.api.get("/openapi.json")))
        operations = [each.ok() for each in schema.get_all_operations()]
        # What takes things away comes last.
        operations.sort(key=lambda each: (each.method == "delete" or "clean" in each.path, -len(each.path)))
        failures = [failure for operation in operations for failure in _try(server, operation)]

        assert len(operations) > 90
        assert checked(server.api.get("/api/v2/engine"))["state"] == "running"
        assert failures == []
        assert "Traceback" not in server.output


def _try(server, operation):
    failures, chance = [], random.Random(1)

    @seed(1)
    @settings(
        max_examples=EXAMPLES,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy())
    def send(case):
        for part in (case.path_parameters, case.body):
            if isinstance(part, dict) and chance.random() < 0.8:
                part.update({name: REAL[name] for name in REAL if name in part})
        if case.path == "/api/v2/engine" and isinstance(case.body, dict):
            case.body.update({name: None for name in STEERING if name in case.body})
        response = case.call(base_url=server.url, headers={"Authorization": server.api.headers["Authorization"]})
        if response.status_code >= 500:
            failures.append((case.method, case.path, case.path_parameters, case.query, case.body, response.text))

    send()
    return failures[:2]

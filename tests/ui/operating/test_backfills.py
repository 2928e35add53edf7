"""Backfills of hourly DAGs."""

from datetime import UTC, datetime

import airflow_client.client as airflow
import pytest
from airflow_client.client.exceptions import ApiException

from tests.support.rest import checked
from tests.support.wait import until
from tests.ui.operating.conftest import tries


def hour(number):
    return datetime(2024, 1, 1, number, tzinfo=UTC)


def body(dag_id, last, **fields):
    return airflow.BackfillPostBody(**{"dag_id": dag_id, "from_date": hour(0), "to_date": hour(last)} | fields)


def finished(server, backfill_id):
    path = f"/api/v2/backfills/{backfill_id}"
    until(lambda: checked(server.api.get(path))["completed_at"])
    return checked(server.api.get(path))


def test_a_backfill_fills_the_gaps_and_redoes_what_it_is_asked_to(server, client):
    server.wait("fill", server.trigger("fill", dag_run_id="good", logical_date=hour(1).isoformat()))
    server.wait("fill", server.trigger("fill", {"fail": "c"}, dag_run_id="bad", logical_date=hour(2).isoformat()))

    def preview(**fields):
        found = client.backfill.create_backfill_dry_run(body("fill", 3, **fields))
        return [each.logical_date.hour for each in found.backfills]

    assert preview() == [0, 3]
    assert preview(reprocess_behavior="completed", run_backwards=True) == [3, 2, 1, 0]
    assert preview(reprocess_behavior="failed") == [0, 2, 3]

    created = client.backfill.create_backfill(body("fill", 3, reprocess_behavior="failed"))
    assert finished(server, created.id)["runs"] == {"queued": 0, "running": 0, "success": 3, "failed": 0}
    dates = checked(server.api.get(f"/api/v2/backfills/{created.id}/dates"))["dates"]
    assert [each["step"] for each in dates] == ["create", "exists", "redo", "create"]
    assert client.backfill.list_backfills("fill").backfills[0].completed_at
    assert client.backfill.get_backfill(created.id).reprocess_behavior == "failed"


def test_a_run_of_a_cancelled_backfill_can_be_cleared_and_the_others_stay_stopped(server, client, tmp_path):
    gate = tmp_path / "gate"
    created = client.backfill.create_backfill(body("steer", 9, max_active_runs=2, dag_run_conf={"gate": str(gate)}))
    until(lambda: len(server.runs("steer")) == 2)
    with pytest.raises(ApiException, match="under way already"):
        client.backfill.create_backfill(body("steer", 9))

    assert client.backfill.pause_backfill(created.id).is_paused
    assert not client.backfill.unpause_backfill(created.id).is_paused
    assert client.backfill.cancel_backfill(created.id).completed_at
    first, second = (server.wait("steer", run["dag_run_id"])["dag_run_id"] for run in server.runs("steer"))
    gate.touch()
    client.dag_run.clear_dag_run("steer", first, airflow.DAGRunClearBody(dry_run=False))

    assert server.wait("steer", first)["state"] == "success"
    assert {run["dag_run_id"]: run["state"] for run in server.runs("steer")} == {first: "success", second: "failed"}


def test_a_backfill_may_start_from_one_task(server):
    asked = body("part", 0).model_dump(mode="json", exclude_none=True, exclude={"additional_properties"})
    created = server.api.post("/api/v2/backfills", json=asked | {"task_ids": ["middle"], "include_downstream": True})
    finished(server, checked(created)["id"])
    (run,) = server.runs("part")

    assert tries(server, "part", run["dag_run_id"]) == {"middle.b": ("success", 1), "c": ("success", 1)}
    for more, steps in [({}, ["redo"]), ({"task_ids": ["c"]}, [])]:
        preview = checked(server.api.post("/api/v2/backfills/dry_run", json=asked | more))
        assert [each["step"] for each in preview["backfills"]] == steps


@pytest.mark.parametrize(
    ("dag_id", "fields", "cause"),
    [
        ("often", {"from_date": datetime(1000, 1, 1, tzinfo=UTC)}, "at most 100,000 runs"),
        ("often", {"from_date": hour(2)}, "after to_date"),
        ("often", {"from_date": hour(0).replace(year=2999), "to_date": hour(1).replace(year=2999)}, "future"),
        ("often", {"max_active_runs": 0}, "max_active_runs"),
        ("read", {}, "no periodic schedule"),
        ("nothing", {}, "no DAG"),
    ],
)
def test_a_bad_backfill_is_refused_with_its_cause(client, dag_id, fields, cause):
    with pytest.raises(ApiException, match=cause) as refusal:
        client.backfill.create_backfill(body(dag_id, 1, **fields))

    assert 400 <= refusal.value.status < 500
    assert client.backfill.list_backfills("often").total_entries == 0


def test_a_preview_refuses_what_the_backfill_would(client):
    for ask in (client.backfill.create_backfill_dry_run, client.backfill.create_backfill):
        with pytest.raises(ApiException, match="cannot go backwards"):
            ask(body("past", 3, run_backwards=True))

"""Clearing, marking, cancelling and deleting."""

import airflow_client.client as airflow
import pytest
from airflow_client.client.exceptions import ApiException

from tests.support.rest import checked
from tests.support.wait import until
from tests.ui.operating.conftest import tries


def clear(client, dag_id, **fields):
    found = client.task_instance.post_clear_task_instances(dag_id, airflow.ClearTaskInstancesBody.from_dict(fields))
    return sorted((each.dag_run_id, each.task_id) for each in found.task_instances)


def test_a_preview_changes_nothing_and_a_clear_runs_what_failed_again(server, client):
    run_id = server.trigger("clear", {"fail": "middle.b"})
    before = tries(server, "clear", run_id)

    assert clear(client, "clear", dag_run_id=run_id) == [(run_id, "c"), (run_id, "middle.b")]
    assert tries(server, "clear", run_id) == before
    assert client.event_log.get_event_logs(run_id=run_id, event="clear_task_instances").total_entries == 0

    clear(client, "clear", dag_run_id=run_id, dry_run=False, note="Again")
    assert tries(server, "clear", run_id) == {"a": ("success", 1), "middle.b": ("success", 2), "c": ("success", 1)}
    assert client.task_instance.get_task_instance("clear", run_id, "c").note == "Again"
    assert client.event_log.get_event_logs(run_id=run_id, event="clear_task_instances").total_entries == 1


def test_a_cleared_try_stays_on_record(server, client):
    run_id = server.trigger("clear", {"fail": "middle.b"})
    server.wait("clear", run_id)
    clear(client, "clear", dag_run_id=run_id, dry_run=False)
    server.wait("clear", run_id)

    history = client.task_instance.get_task_instance_tries("clear", run_id, "middle.b").task_instances
    assert [(each.try_number, each.state) for each in history] == [(1, "failed"), (2, "success")]
    assert client.task_instance.get_task_instance_try_details("clear", run_id, "middle.b", 1).state == "failed"


def test_runs_are_chosen_by_date_and_tasks_by_edge_or_group(server, client):
    for day in "123":
        server.wait("span", server.trigger("span", dag_run_id=day, logical_date=f"2024-01-0{day}T00:00:00Z"))
    server.wait("span", server.trigger("span", dag_run_id="undated"))

    def chosen(**fields):
        return [f"{run} {task}" for run, task in clear(client, "span", only_failed=False, **fields)]

    assert chosen(dag_run_id="2", task_ids=["a"], include_past=True) == ["1 a", "2 a"]
    assert chosen(dag_run_id="2", task_ids=["a"], include_future=True) == ["2 a", "3 a"]
    assert chosen(dag_run_id="2", task_ids=["a"], include_past=True, include_future=True) == ["1 a", "2 a", "3 a"]
    assert chosen(start_date="2024-01-03T00:00:00Z", task_ids=["middle"], include_upstream=True) == [
        "3 a",
        "3 middle.b",
    ]
    assert chosen(dag_run_id="1", task_ids=["middle.b"], include_downstream=True) == ["1 c", "1 middle.b"]
    for fields, cause in [
        ({"task_ids": ["nothing"]}, "no task or task group"),
        ({"dag_run_id": "undated", "include_past": True}, "no logical date"),
        ({"start_date": "2024-02-01T00:00:00Z", "end_date": "2024-01-01T00:00:00Z"}, "after end_date"),
        ({"dag_run_id": "9"}, "no run"),
    ]:
        with pytest.raises(ApiException, match=cause):
            chosen(dry_run=False, **fields)
    assert {each["try_number"] for each in server.instances("span", "~")} == {1}


def test_marking_a_failed_task_lets_what_follows_run(server, client):
    run_id, instances = server.trigger("mark", {"fail": "middle.b"}), client.task_instance
    server.wait("mark", run_id)
    success = airflow.PatchTaskInstanceBody(new_state="success")

    assert (
        instances.patch_task_instance_dry_run("mark", run_id, "middle.b", success).task_instances[0].state == "failed"
    )
    assert instances.patch_task_group_instances("mark", run_id, "middle", success).task_instances[0].state == "success"
    until(lambda: server.run("mark", run_id)["state"] == "success")

    skipped = airflow.PatchTaskInstanceBody(new_state="skipped", note="Not needed")
    (marked,) = instances.patch_task_instance("mark", run_id, "c", skipped).task_instances
    assert (marked.state, marked.note) == ("skipped", "Not needed")
    server.wait("mark", run_id)
    run = client.dag_run.patch_dag_run("mark", run_id, airflow.DAGRunPatchBody(state="failed", note="Bad data"))
    assert (run.state, run.note) == ("failed", "Bad data")
    # The client cannot parse this answer: any task instance fits both of the models of which it wants exactly one.
    preview = client.dag_run.clear_dag_run_without_preload_content("mark", run_id, airflow.DAGRunClearBody())
    assert preview.json()["total_entries"] == 3


def test_a_run_is_cancelled_and_only_then_can_it_or_its_dag_be_deleted(server, client, tmp_path):
    run_id = server.trigger("doomed", {"gate": str(tmp_path / "never")})
    run = f"/api/v2/dags/doomed/dagRuns/{run_id}"
    until(lambda: server.count_instances("doomed", run_id, "running"))

    assert [each["task_id"] for each in checked(server.api.get(f"{run}/why"))["waiting"]] == ["middle.b", "c"]
    assert [server.api.delete(path).status_code for path in (run, "/api/v2/dags/doomed")] == [409, 409]
    with pytest.raises(ApiException, match="is running"):
        clear(client, "doomed", dry_run=False, only_failed=False, prevent_running_task=True)

    checked(server.api.post(f"{run}/cancel"))
    assert server.wait("doomed", run_id)["error"] == "Cancelled by admin."
    until(lambda: server.api.delete(run).status_code == 204)
    assert server.runs("doomed") == []
    client.dag.delete_dag("doomed")
    events = [each.event for each in client.event_log.get_event_logs(dag_id="doomed").event_logs]
    assert events[-3:] == ["cancel_dag_run", "delete_dag_run", "delete_dag"]
    client.dag_parsing.reparse_dag_file(client.dag.get_dag("read").file_token)
    server.wait_for_dag("doomed")


def test_cleaning_previews_unless_told_otherwise(server):
    run_id = server.trigger("clear")
    server.wait("clear", run_id)

    assert checked(server.api.post("/api/v2/db/clean", json={"before": "2999-01-01T00:00:00Z"}))["runs"] >= 1
    old = {"before": "2001-01-01T00:00:00Z", "dry_run": False}
    assert checked(server.api.post("/api/v2/db/clean", json=old))["runs"] == 0
    assert server.run("clear", run_id)["state"] == "success"

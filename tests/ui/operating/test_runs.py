"""What replies about runs hide, which DAGs get runs, and how runs are found."""

from tests.support.rest import checked
from tests.support.wait import until

DAGS = "/api/v2/dags"


def test_replies_hide_secrets_and_tasks_get_them_even_if_a_form_sends_the_masks_back(server):
    run_id = server.trigger("secretive", {"key": "***", "db": {"password": "hunter2-other"}, "max_tokens": 5})
    run = f"{DAGS}/secretive/dagRuns/{run_id}"
    until(lambda: checked(server.api.get(f"{run}/hitlDetails"))["total_entries"])
    answer = {"chosen_options": ["Go"], "params_input": {"key": "***"}}
    checked(server.api.patch(f"{run}/taskInstances/ask/-1/hitlDetails", json=answer))

    conf = server.wait("secretive", run_id)["conf"]
    assert conf == {"db": {"password": "***"}, "max_tokens": 5}
    assert server.xcom("secretive", run_id, "is_whole") is True
    for path in (f"{DAGS}/secretive/details", f"{DAGS}/secretive/tasks", f"{run}/hitlDetails"):
        assert "***" in (text := server.api.get(path).text) and "hunter2" not in text
    assert server.api.post(f"{DAGS}/secretive/dagRuns", json={"conf": conf}).status_code == 400


def test_runs_are_found_by_duration_and_update_and_a_removed_file_gets_no_more(server, client):
    run = server.wait("removed", server.trigger("removed"))
    ended = client.dag_run.get_dag_run("removed", run["dag_run_id"]).end_date

    def count(**filters):
        return client.dag_run.get_dag_runs("removed", order_by=["-duration"], **filters).total_entries

    assert [count(duration_gte=run["duration"] + off) for off in (-0.001, 0.001)] == [1, 0]
    assert (count(updated_at_gte=ended), count(updated_at_gt=ended)) == (1, 0)
    for filters, expected in [({"duration_gte": 0, "updated_at_lte": ended}, 3), ({"duration_gt": 99}, 0)]:
        assert client.task_instance.get_task_instances("removed", "~", **filters).total_entries == expected
    assert "removed" in [each.dag_id for each in client.dag.get_dags(order_by=["-last_run_start_date"]).dags]

    (server.folder / "removed.py").unlink()
    until(lambda: checked(server.api.get(f"{DAGS}/removed"))["is_stale"])
    span = {"dag_id": "removed", "from_date": "2024-01-01T00:00:00Z", "to_date": "2024-01-02T00:00:00Z"}
    assert server.api.post("/api/v2/backfills", json=span).status_code == 404
    assert server.api.post(f"{DAGS}/removed/dagRuns", json={}).status_code == 404

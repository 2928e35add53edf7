"""What Airflow's client reads, and the things that it creates and edits."""

import json
from contextlib import closing
from datetime import UTC, datetime

import airflow_client.client as airflow
import pytest
from airflow_client.client.exceptions import ApiException, NotFoundException
from prometheus_client.parser import text_string_to_metric_families

from rayflow.protocol.lookups import StoredConnection
from rayflow.settings import Settings
from rayflow_storage.database import Database
from rayflow_storage.vault import Vault
from tests.support.rest import checked
from tests.support.wait import until

DAY = datetime(2024, 1, 1, tzinfo=UTC)


@pytest.fixture(scope="package")
def run(server, client):
    body = airflow.TriggerDAGRunPostBody(dag_run_id="one", logical_date=DAY, conf={"token": "conf-secret"})
    assert client.dag_run.trigger_dag_run("read", body).triggering_user_name == "admin"
    server.wait("read", "one")
    return "read", "one"


def ids(page):
    return [each.dag_id for each in page.dags]


def test_dags_are_found_by_each_filter(client, run):
    dags = client.dag.get_dags

    assert ids(dags(tags=["chain"], order_by=["-dag_id"], limit=2, offset=1)) == ["read", "mark"]
    assert dags(tags=["chain"], limit=1).total_entries == 6
    assert ids(dags(tags=["chain", "read"], tags_match_mode="all")) == ["read"]
    assert ids(dags(owners=["mark", "ear"])) == ["mark"]
    assert ids(dags(has_asset_schedule=True)) == ["fed"]
    assert ids(dags(dag_id_pattern="RE_D", last_dag_run_state=airflow.DagRunState.SUCCESS)) == ["read"]
    assert client.dag.get_dag_tags(tag_name_pattern="cha").tags == ["chain"]
    assert client.dag.get_dag_details("read").latest_dag_version.version_number == 1
    (stats,) = client.dag_stats.get_dag_stats(["read"]).dags
    assert {each.state.value: each.count for each in stats.stats if each.count} == {"success": 1}


def test_tasks_sources_and_import_errors_are_served(client):
    assert [task.task_id for task in client.task.get_tasks("read").tasks] == ["a", "c", "middle.b"]
    assert client.task.get_task("read", "a").downstream_task_ids == ["middle.b"]
    assert client.task.get_task("read", "a").retry_delay.seconds == 300
    assert "def chain" in client.dag_source.get_dag_source("read").content
    (error,) = client.import_error.get_import_errors(filename_pattern="broken").import_errors
    assert "red_error" in client.import_error.get_import_error(error.import_error_id).stack_trace
    assert client.monitor.get_health().scheduler.status == "healthy"
    assert client.version.get_version().version.startswith("3.")


def test_a_file_is_imported_again_on_request(client):
    before = client.dag.get_dag("question")
    client.dag_parsing.reparse_dag_file(before.file_token)

    until(lambda: client.dag.get_dag("question").last_parsed_time > before.last_parsed_time)


def test_runs_and_instances_are_found_within_and_across_dags(client, run):
    runs, instances = client.dag_run.get_dag_runs, client.task_instance.get_task_instances

    assert [each.dag_run_id for each in runs("~", dag_id_pattern="read", logical_date_lte=DAY).dag_runs] == ["one"]
    assert runs("read", logical_date_lt=DAY).total_entries == 0
    assert [each.task_id for each in instances(*run, order_by=["-start_date"]).task_instances] == ["c", "middle.b", "a"]
    assert [each.task_id for each in instances(*run, task_group_id="middle").task_instances] == ["middle.b"]
    assert instances(*run, pool=["default_pool"], state=["success"], limit=1).total_entries == 3
    assert instances("~", "~", run_id_pattern="one", task_id="a", logical_date_gte=DAY).total_entries == 1
    assert client.task_instance.get_task_instance(*run, "a").state == "success"
    assert client.task_instance.get_log(*run, "a", 1).continuation_token is None


def test_xcoms_are_created_changed_and_deleted(client, run):
    xcoms = client.x_com
    new = airflow.XComCreateBody(key="a/b", value={"n": [1]})

    assert xcoms.create_xcom_entry("read", "a", "one", new).value == {"n": [1]}
    with pytest.raises(ApiException, match="409"):
        xcoms.create_xcom_entry("read", "a", "one", new)
    assert xcoms.update_xcom_entry("read", "a", "one", "a/b", airflow.XComUpdateBody(value=2)).value == 2
    assert [each.key for each in xcoms.get_xcom_entries(*run, "a").xcom_entries] == ["a/b", "return_value"]
    xcoms.delete_xcom_entry("read", "a", "one", "a/b")
    with pytest.raises(NotFoundException):
        xcoms.get_xcom_entry("read", "a", "one", "a/b")


def test_a_sensitive_variable_is_never_shown_whether_its_task_waits_runs_or_has_ended(server, client, tmp_path):
    client.variable.post_variable(airflow.VariableBody(key="api_password", value="hunter2-value"))
    run_id = server.trigger("templated", {"gate": str(tmp_path / "gate")})
    path = f"/api/v2/dags/templated/dagRuns/{run_id}/taskInstances/echo"

    for state, gate in ((None, "gate"), ("running", "gate2"), ("success", "none")):
        until(lambda state=state: server.api.get(path).json()["state"] == state)
        for each in (path, f"/dags/templated/runs/{run_id}", "/api/v2/variables", "/api/v2/eventLogs?limit=1000"):
            assert "hunter2" not in server.api.get(each).text
        if state is None:
            (why,) = client.task_instance.get_task_instance_dependencies("templated", run_id, "echo").dependencies
            assert "upstream first" in why.reason
        (tmp_path / gate).touch()
    assert checked(server.api.get(path))["rendered_fields"] == {"text": "use ***"}
    links = client.extra_links.get_extra_links("templated", run_id, "echo")
    assert links.extra_links == {"Report": "https://example.test/report"}


def test_variables_are_kept_changed_and_deleted(client):
    variables = client.variable

    assert variables.post_variable(airflow.VariableBody(key="a/b", value={"n": 1})).value == '{"n": 1}'
    changed = airflow.VariableBody(key="a/b", value="x", description="Why")
    assert variables.patch_variable("a/b", changed, update_mask=["description"]).value == '{"n": 1}'
    assert [each.description for each in variables.get_variables(variable_key_pattern="A/").variables] == ["Why"]
    variables.delete_variable("a/b")
    with pytest.raises(NotFoundException):
        variables.get_variable("a/b")


def test_a_connection_that_is_sent_back_masked_keeps_its_secrets(server, client):
    extra = json.dumps({"api_key": "extra-secret", "region": "north"})
    body = airflow.ConnectionBody(connection_id="db", conn_type="x", password="pass-secret", schema="s", extra=extra)
    shown = client.connection.post_connection(body)
    assert (shown.password, shown.var_schema, json.loads(shown.extra)["api_key"]) == ("***", "s", "***")

    edited = airflow.ConnectionBody.from_dict(shown.to_dict() | {"extra": shown.extra.replace("north", "south")})
    client.connection.patch_connection("db", edited)
    assert checked(server.api.post("/api/v2/keys/rotate"))["encrypted"] >= 1
    with closing(Database(server.env.get("RAYFLOW_DATABASE_URL", f"sqlite:///{server.home}/rayflow.db"))) as database:
        with database.read() as connection:
            stored = Vault(Settings().model_copy(update={"home": server.home})).get(connection, StoredConnection, "db")
        assert stored.password == "pass-secret"
        assert json.loads(stored.extra) == {"api_key": "extra-secret", "region": "south"}
    assert "-secret" not in str(client.connection.get_connections()) + str(client.event_log.get_event_logs(limit=1000))
    client.connection.delete_connection("db")
    with pytest.raises(NotFoundException):
        client.connection.get_connection("db")


def test_pools_are_managed_and_measured(server, client, run):
    client.pool.post_pool(airflow.PoolBody(name="narrow", slots=1))
    assert client.pool.patch_pool("narrow", airflow.PoolPatchBody(slots=3), update_mask=["slots"]).open_slots == 3

    families = text_string_to_metric_families(server.api.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    assert [each.value for each in samples if each.labels == {"pool": "narrow"}] == [3, 0, 0]
    for name in ("task_lag_seconds_count", "shard_commit_seconds_sum", "parse_all_seconds", "scheduler_healthy"):
        assert sum(each.value for each in samples if each.name == f"rayflow_{name}") > 0, name
    client.pool.delete_pool("narrow")
    assert client.pool.get_pools(pool_name_pattern="narrow").pools == []


def test_an_asset_event_starts_a_run_that_names_it(server, client):
    (asset,) = client.asset.get_assets(dag_ids=["fed"]).assets
    posted = client.asset.create_asset_event(airflow.CreateAssetEventsBody(asset_id=asset.id))
    (run,) = until(lambda: server.runs("fed"))

    (event,) = client.dag_run.get_upstream_asset_events("fed", run["dag_run_id"]).asset_events
    assert (event.id, event.created_dagruns[0].dag_id) == (posted.id, "fed")


def test_a_question_is_answered(server, client):
    run_id, instances = server.trigger("question"), client.task_instance
    until(lambda: instances.get_hitl_details("question", "~", response_received=False).hitl_details)
    instances.update_hitl_detail(
        "question", run_id, "ask", -1, airflow.UpdateHITLDetailPayload(chosen_options=["Approve"])
    )

    assert instances.get_hitl_detail("question", run_id, "ask", -1).responded_by_user.name == "admin"


def test_many_dags_are_paused_at_once_and_each_has_it_in_its_log(client):
    for paused in (True, False):
        page = client.dag.patch_dags(airflow.DAGPatchBody(is_paused=paused), tags=["chain"], limit=2)
        assert ([each.is_paused for each in page.dags], page.total_entries) == ([paused] * 2, 6)
        assert client.dag.get_dags(tags=["chain"], paused=paused).total_entries == 6

    logged = client.event_log.get_event_logs(dag_id="span", event="patch_dags").event_logs
    assert [json.loads(each.extra)["is_paused"] for each in logged] == [True, False]
    with pytest.raises(ApiException, match="Say which"):
        client.dag.patch_dags(airflow.DAGPatchBody(is_paused=True))


def test_a_trigger_is_in_the_event_log_without_its_conf(client, run):
    (event,) = client.event_log.get_event_logs(dag_id="read", included_events=["trigger_dag_run"]).event_logs

    assert (event.owner, event.run_id, json.loads(event.extra)["conf"]) == ("admin", "one", "***")
    assert client.event_log.get_event_log(event.event_log_id) == event


def test_a_dag_is_rolled_back_and_forward_and_a_run_is_redone_on_either_version(server, client):
    source = "from airflow.sdk import DAG, task\nwith DAG('edited'):\n    task(lambda: {}, task_id='t')()"

    def result(run_id):
        server.wait("edited", run_id)
        return server.xcom("edited", run_id, "t")

    server.add_dag("edited", source.format(1))
    first = server.trigger("edited")
    assert result(first) == 1
    server.add_dag("edited", source.format(2))
    until(lambda: client.dag_version.get_dag_versions("edited").total_entries == 2)
    assert "lambda: 1" in client.dag_source.get_dag_source("edited", version_number=1).content

    for number, expected in ((1, 1), (None, 2)):
        rolled = checked(server.api.put("/api/v2/dags/edited/rollback", json={"version_number": number}))
        assert (rolled["version_number"], result(server.trigger("edited"))) == (expected, expected)
    for on_latest, expected in ((False, 1), (True, 2)):
        body = airflow.DAGRunClearBody(dry_run=False, run_on_latest_version=on_latest)
        client.dag_run.clear_dag_run("edited", first, body)
        assert result(first) == expected
    assert server.api.put("/api/v2/dags/edited/rollback", json={"version_number": 9}).status_code == 404

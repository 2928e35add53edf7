"""Logging in, and refusing bad requests. None of it needs an engine."""

import re
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta

import pytest
from fastapi import FastAPI
from msgspec import structs
from sqlalchemy import event, select

from rayflow_actors.commands import ShardStatus
from rayflow_storage.listings import paging
from rayflow_storage.tables.audit import entry
from rayflow_storage.tables.users import token, user
from rayflow_ui import access
from rayflow_ui.api.routing import Route, add_operation
from rayflow_ui.app import MAX_BODY
from rayflow_ui.operations import users
from rayflow_ui.operations.caller import Caller, Forbidden, Role
from tests.support.rest import checked
from tests.support.web import PASSWORD, serve_web

RULES = {
    "anyone": "create_token get_health get_version",
    "viewer": """
        get_dags get_dag get_dag_details get_dag_tags get_dag_stats get_tasks get_task get_dag_versions get_dag_version
        get_dag_source get_import_errors get_import_error get_dag_runs get_dag_run why get_log get_extra_links
        get_xcom_entries get_xcom_entry get_task_instances get_mapped_task_instances get_task_instance stream_logs
        get_task_instance_tries get_task_instance_try get_task_instance_dependencies get_hitl_details get_hitl_detail
        list_backfills get_backfill get_backfill_dates get_assets get_asset get_asset_events get_upstream_asset_events
        get_pools get_pool get_teams get_team get_event_logs get_event_log get_metrics get_me change_password
        get_progress get_dag_metrics get_task_instance_metrics
        get_pipelines get_pipeline get_pipeline_schema get_operator_list get_engine
    """,
    "user": """
        submit_dag get_result put_pipeline put_pipelines validate_pipeline get_palette
        trigger_dag_run patch_dag_run clear_dag_run cancel_dag_run delete_dag_run patch_dag patch_dags reparse_dag_file
        create_xcom_entry update_xcom_entry delete_xcom_entry clear_task_instances patch_task_instance
        patch_task_instance_dry_run patch_task_group_instances patch_task_group_instances_dry_run update_hitl_detail
        create_backfill create_backfill_dry_run pause_backfill unpause_backfill cancel_backfill create_asset_event
    """,
    "operator": """
        delete_dag roll_back_dag post_pool patch_pool delete_pool get_variables get_variable post_variable
        patch_variable delete_variable get_connections get_connection post_connection patch_connection delete_connection
        import_pools import_variables import_connections delete_pipeline
    """,
    # Tokens, because they are another user's.
    "admin": """
        get_users get_user post_user patch_user delete_user get_tokens post_token delete_token post_team patch_team
        delete_team rotate_keys clean_database get_shards get_dag_files put_operator_list patch_engine
    """,
}
RUNS = "/api/v2/dags/d/dagRuns"
SECRET = "a long secret"


@pytest.fixture(scope="module")
def web(shared_database, tmp_path_factory):
    with serve_web(tmp_path_factory.mktemp("home"), shared_database) as web:
        yield web


def log_in(web, name, password):
    return web.api.post("/auth/token", json={"username": name, "password": password})


def bearer(response):
    assert response.status_code == 201
    return {"Authorization": f"Bearer {response.json()['access_token']}"}


def add_user(web, name, role="viewer"):
    checked(web.api.post("/api/v2/users", json={"username": name, "password": SECRET, "role": role}))


def test_each_route_admits_exactly_the_roles_that_it_should(web):
    callers = [{"Authorization": ""}]
    for role in Role:
        add_user(web, f"a_{role}", role)
        callers.append(bearer(log_in(web, f"a_{role}", SECRET)))
    needs = {name: rank for rank, names in enumerate(RULES.values()) for name in names.split()}

    seen = set()
    for path, methods in web.api.get("/openapi.json").json()["paths"].items():
        for method, route in methods.items():
            name = route["operationId"].removesuffix("_by_map_index")
            seen.add(name)
            body = {"name": "t"} if name == "post_token" else None
            for rank, headers in enumerate(callers):
                status = web.api.request(method, re.sub("{.*?}", "1", path), json=body, headers=headers).status_code
                if rank < needs[name]:
                    assert status == (403 if rank else 401), (name, rank)
                else:
                    assert status not in (401, 403, 500), (name, rank)
    assert seen == needs.keys()


def test_a_route_without_a_rule_cannot_be_added():
    api = FastAPI()
    api.router.route_class = Route
    with pytest.raises(TypeError, match="has no rule"):
        api.get("/open")(lambda: None)
    with pytest.raises(TypeError, match="has no rule"):
        add_operation(api, "Open", "GET", "/open", lambda caller: None)


def test_an_operation_checks_its_caller_itself_and_submitting_code_is_a_right_of_its_own(web):
    operator = Caller(web.site.backend, "otto", Role.OPERATOR)

    with pytest.raises(Forbidden, match="role admin"):
        users.delete_user(operator, "admin")
    with pytest.raises(Forbidden, match="submit code"):
        replace(operator, role=Role.ADMIN).require_code_right()
    assert checked(web.api.get("/api/v2/me"))["may_submit_code"]


def test_operations_load_no_web_framework():
    code = "from rayflow_ui.operations import backfills, runs, surgery, users; import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert {"fastapi", "starlette", "pendulum", "cryptography", "argon2"}.isdisjoint(loaded)


def test_a_revoked_token_and_a_changed_role_hold_at_once_on_every_server(web, shared_database, tmp_path):
    add_user(web, "robot", "operator")
    own = "/api/v2/users/robot/tokens"
    headers = bearer(web.api.post(own, json={"name": "ci"}, headers=bearer(log_in(web, "robot", SECRET))))

    with serve_web(tmp_path / "home", shared_database) as other:
        assert other.api.get("/api/v2/variables", headers=headers).status_code == 200
        assert other.api.post(own, json={"name": "more"}, headers=headers).status_code == 403
        checked(web.api.patch("/api/v2/users/robot", json={"role": "viewer"}))
        assert other.api.get("/api/v2/variables", headers=headers).status_code == 403
        assert [each["name"] for each in checked(other.api.get(own, headers=headers))["tokens"]] == ["ci"]
        web.api.delete(f"{own}/ci")
        assert other.api.get("/api/v2/me", headers=headers).status_code == 401


def test_a_trigger_costs_one_query_for_an_admin_and_no_commit_before_it_is_sent(web, monkeypatch):
    statements, engine = [], web.site.backend.database.engine

    def note(connection, cursor, statement, *_):
        statements.append(statement.split()[0])

    def refuse(*_):
        raise Forbidden(" ".join(statements))

    monkeypatch.setattr(web.site.backend.gateway, "send", refuse)
    event.listen(engine, "before_cursor_execute", note)
    try:
        assert web.api.post(RUNS, json={}).json()["detail"] == "SELECT"
    finally:
        event.remove(engine, "before_cursor_execute", note)


def test_only_an_admin_reads_changes_to_users_and_a_refused_one_is_not_logged(web):
    add_user(web, "reader")
    assert web.api.post("/api/v2/users", json={"username": "ghost", "teams": ["none"]}).status_code == 404
    logged = web.api.get("/api/v2/eventLogs?event=post_user").text

    assert "reader" in logged and "ghost" not in logged
    assert web.api.get("/api/v2/eventLogs", headers=bearer(log_in(web, "reader", SECRET))).json()["event_logs"] == []


def test_a_huge_list_is_counted_only_some_way_past_its_page(web, monkeypatch):
    for number in range(4):
        checked(web.api.post("/api/v2/pools", json={"name": f"p{number}", "slots": 1}))
    monkeypatch.setattr(paging, "COUNTED_AHEAD", 3)
    pages = [checked(web.api.get(f"/api/v2/eventLogs?event=post_pool&limit=1&offset={at}")) for at in (0, 2)]

    assert [(page["total_entries"], page["total_entries_limit"]) for page in pages] == [(3, 3), (4, None)]


def test_the_last_admin_stays(database_url, tmp_path):
    with serve_web(tmp_path / "home", database_url) as web:
        assert web.api.delete("/api/v2/users/admin").status_code == 409
        assert web.api.patch("/api/v2/users/admin", json={"role": "user"}).status_code == 409


def test_health_is_red_while_a_shard_is_stalled(web, monkeypatch):
    fine = ShardStatus(shard=0, shards=1, on_demand=False, has_dispatcher=True, runs=1, busy_workers=0, queued=1)
    monkeypatch.setattr(web.site, "has_parser", False)
    for status, expected in ((fine, 200), (structs.replace(fine, stalled="secret_dag waits"), 503)):
        monkeypatch.setattr(web.site.backend.gateway, "statuses", lambda status=status: [status])
        response = web.api.get("/api/v2/monitor/health")
        assert response.status_code == expected
    assert response.json()["scheduler"]["detail"] == "Shard 0 has stalled."


def test_the_api_has_a_page_that_loads_nothing_from_elsewhere(web):
    page = web.api.get("/docs").text

    assert '<a href="#NewBackfill">' in page and '<h3 id="NewBackfill">' in page
    assert "<script" not in page and "//" not in page


def test_a_wrong_password_and_an_unknown_user_look_alike(web):
    wrong, unknown = log_in(web, "admin", "guess"), log_in(web, "nobody", "guess")

    assert (wrong.status_code, wrong.text) == (401, unknown.text)


def test_failed_logins_are_limited_for_that_user_alone(web, monkeypatch):
    monkeypatch.setattr(access, "MAX_FAILURES", 2)
    add_user(web, "careless")

    statuses = [log_in(web, "careless", password).status_code for password in ("a", "b", SECRET)]

    assert statuses == [401, 401, 429]
    assert log_in(web, "admin", PASSWORD).status_code == 201


def test_the_database_holds_neither_passwords_nor_tokens(web):
    with web.site.backend.database.read() as connection:
        stored = repr([connection.execute(select(table)).all() for table in (user, token, entry)])

    assert "$argon2id$" in stored
    assert PASSWORD not in stored and SECRET not in stored
    assert web.api.headers["Authorization"].split()[1] not in stored


def test_an_expired_token_is_refused(web, monkeypatch):
    monkeypatch.setattr(access, "LOGIN_LIFE", timedelta(0))

    assert web.api.get("/api/v2/dags", headers=bearer(log_in(web, "admin", PASSWORD))).status_code == 401


def test_a_new_password_ends_the_old_logins(web):
    add_user(web, "moving")
    headers = bearer(log_in(web, "moving", SECRET))
    for current, status in (("a guess", 403), (SECRET, 204)):
        change = {"current_password": current, "password": "another secret"}
        assert web.api.put("/api/v2/me/password", json=change, headers=headers).status_code == status

    assert web.api.get("/api/v2/dags", headers=headers).status_code == 401


def test_a_restart_keeps_the_password_and_the_logins(web):
    headers = bearer(log_in(web, "admin", PASSWORD))

    assert access.prepare_admin(web.site.backend, None) is None
    assert access.prepare_admin(web.site.backend, PASSWORD) is None
    assert web.api.get("/api/v2/dags", headers=headers).status_code == 200


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"conf": ', "not JSON"),
        (b"\xff\xfe\xfd", "not JSON"),
        ('{"conf": {"a": "\\u0000"}}', "NUL"),
        ('{"conf": {"\\ud800": 1}}', "Unicode"),
        ('{"conf": {"a": NaN}}', "finite"),
        ('{"conf": {"a": 1e999}}', "finite"),
        pytest.param('{"conf": {"a": ' + "9" * 5000 + "}}", "64 bits", id="huge"),
        pytest.param('{"conf": {"a": ' + "[" * 100 + "]" * 100 + "}}", "nested", id="deep"),
        pytest.param("[" * 100_000, "nested", id="deeper"),
        ('{"conf": []}', "conf"),
        ('{"config": {}}', "config"),
        ('{"partition_key": "a"}', "partition_key"),
        ('{"logical_date": "0001-01-01T00:00:00+10:00"}', "year"),
        ('{"data_interval_start": "2026-01-01T00:00:00Z"}', "go together"),
    ],
)
def test_a_bad_body_is_refused_with_its_cause(web, body, cause):
    response = web.api.post(RUNS, content=body, headers={"Content-Type": "application/json"})

    assert response.status_code == 422
    assert cause in response.text


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/api/v2/dags/a%00b", 400, "NUL"),
        ("/api/v2/dags?tags=%00", 400, "NUL"),
        ("/dags?q=%00", 400, "NUL"),
        ("/dags?offset=-1", 400, "offset"),
        ("/api/v2/dags?offset=" + "9" * 30, 422, "offset"),
        ("/api/v2/assets/" + "9" * 30, 422, "asset_id"),
        (f"{RUNS}/r/taskInstances/t/{2**31}", 422, "map_index"),
        ("/api/v2/dags?order_by=password", 400, "Cannot order by"),
        ("/api/v2/dags?is_favorite=true", 422, "is_favorite"),
        (f"{RUNS}?state=sleeping", 422, "state"),
        ("/api/v2/dags/%FF", 404, "no DAG"),
        (RUNS, 404, "no DAG"),
    ],
)
def test_a_bad_url_is_refused_with_its_cause(web, path, status, cause):
    response = web.api.get(path)

    assert response.status_code == status
    assert cause in response.text


def test_an_oversized_body_is_refused_with_or_without_a_length(web):
    body = b'{"note": "' + b"x" * MAX_BODY + b'"}'
    headers = {"Content-Type": "application/json", "Connection": "close"}

    assert web.api.post(RUNS, content=body, headers=headers).status_code == 413
    assert web.api.post(RUNS, content=iter([body]), headers=headers).status_code == 413


def test_without_an_engine_health_is_red_and_a_trigger_says_why(web):
    health, trigger = web.api.get("/api/v2/monitor/health"), web.api.post(RUNS, json={})

    assert (health.status_code, trigger.status_code) == (503, 503)
    assert [health.json()[part]["status"] for part in ("metadatabase", "scheduler")] == ["healthy", "unhealthy"]
    assert "rayflow standalone" in trigger.text

"""Logging in, and refusing bad requests. None of it needs an engine."""

import re
from datetime import timedelta

import pytest
from sqlalchemy import select

from rayflow_storage.tables.users import token, user
from rayflow_ui import access
from rayflow_ui.access import Access, Role
from rayflow_ui.api.routing import new_router
from rayflow_ui.app import MAX_BODY
from tests.support.web import PASSWORD, serve_web

PUBLIC = {"create_token", "get_health", "get_version"}
BEYOND_VIEWER = {
    "trigger_dag_run": Role.USER,
    "patch_dag": Role.USER,
    "update_hitl_detail": Role.USER,
    "create_asset_event": Role.USER,
    "post_pool": Role.OPERATOR,
    "patch_pool": Role.OPERATOR,
    "delete_pool": Role.OPERATOR,
}
RUNS = "/api/v2/dags/d/dagRuns"


@pytest.fixture(scope="module")
def web(shared_database, tmp_path_factory):
    with serve_web(tmp_path_factory.mktemp("home"), shared_database) as web:
        yield web


def log_in(web, name, password):
    return web.api.post("/auth/token", json={"username": name, "password": password})


def bearer(response):
    assert response.status_code == 201
    return {"Authorization": f"Bearer {response.json()['access_token']}"}


def test_each_route_admits_exactly_the_roles_that_it_should(web):
    callers = {0: {"Authorization": ""}}
    for role in (Role.VIEWER, Role.USER, Role.OPERATOR):
        web.site.access.put_user(role.name, "secret", role)
        callers[role] = bearer(log_in(web, role.name, "secret"))

    seen = set()
    for path, methods in web.api.get("/openapi.json").json()["paths"].items():
        for method, route in methods.items():
            name = route["operationId"]
            seen.add(name)
            needed = 0 if name in PUBLIC else Role.VIEWER if method == "get" else BEYOND_VIEWER[name]
            for role, headers in callers.items():
                status = web.api.request(method, re.sub("{.*?}", "1", path), headers=headers).status_code
                if role < needed:
                    assert status == (403 if role else 401), (name, role)
                else:
                    assert status not in (401, 403, 500), (name, role)
    assert seen > PUBLIC | BEYOND_VIEWER.keys()


def test_a_route_without_a_rule_cannot_be_added():
    with pytest.raises(TypeError, match="has no rule"):
        new_router("", "Open").get("/open")(lambda: None)


def test_a_wrong_password_and_an_unknown_user_look_alike(web):
    wrong, unknown = log_in(web, "admin", "guess"), log_in(web, "nobody", "guess")

    assert (wrong.status_code, wrong.text) == (401, unknown.text)


def test_failed_logins_are_limited_for_that_user_alone(web, monkeypatch):
    monkeypatch.setattr(access, "MAX_FAILURES", 2)
    web.site.access.put_user("careless", "right", Role.VIEWER)

    statuses = [log_in(web, "careless", password).status_code for password in ("a", "b", "right")]

    assert statuses == [401, 401, 429]
    assert log_in(web, "admin", PASSWORD).status_code == 201


def test_the_database_holds_neither_passwords_nor_tokens(web):
    with web.site.backend.database.read() as connection:
        stored = repr([connection.execute(select(table)).all() for table in (user, token)])

    assert "$argon2id$" in stored
    assert PASSWORD not in stored
    assert web.api.headers["Authorization"].split()[1] not in stored


def test_an_expired_token_is_refused(web, monkeypatch):
    monkeypatch.setattr(access, "TOKEN_LIFE", timedelta(0))

    assert web.api.get("/api/v2/dags", headers=bearer(log_in(web, "admin", PASSWORD))).status_code == 401


def test_a_new_password_ends_the_old_logins(web):
    web.site.access.put_user("moving", "old", Role.VIEWER)
    headers = bearer(log_in(web, "moving", "old"))
    web.site.access.put_user("moving", "new", Role.VIEWER)

    assert web.api.get("/api/v2/dags", headers=headers).status_code == 401


def test_a_restart_keeps_the_password_and_the_logins(web):
    restarted = Access(web.site.backend.database)
    headers = bearer(log_in(web, "admin", PASSWORD))

    assert restarted.prepare_admin(None) is None
    assert restarted.prepare_admin(PASSWORD) is None
    assert web.api.get("/api/v2/dags", headers=headers).status_code == 200


def test_the_login_form_sets_a_guarded_cookie_that_logout_revokes(web):
    with web.stranger() as browser:
        assert browser.get("/dags?q=a").headers["location"] == "/login?next=%2Fdags%3Fq%3Da"
        assert browser.post("/login", data={"username": "admin", "password": "no"}).status_code == 401
        response = browser.post("/login", data={"username": "admin", "password": PASSWORD, "next": "/dags?q=a"})
        cookies = dict(browser.cookies)

        assert response.headers["location"] == "/dags?q=a"
        assert "HttpOnly" in response.headers["set-cookie"] and "SameSite=lax" in response.headers["set-cookie"]
        assert browser.get("/dags").status_code == 200
        assert browser.get("/api/v2/dags").status_code == 401

        browser.post("/logout")
        browser.cookies.update(cookies)
        assert browser.get("/dags").status_code == 303


@pytest.mark.parametrize("target", ["//127.0.0.1:1", "/\\127.0.0.1:1", "http://127.0.0.1:1/", "/a\nb"])
def test_login_never_leads_to_another_site(web, target):
    with web.stranger() as browser:
        response = browser.post("/login", data={"username": "admin", "password": PASSWORD, "next": target})

    assert response.headers["location"] == "/dags"


@pytest.mark.parametrize("headers", [{"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}])
def test_a_form_from_another_site_is_refused(web, headers):
    assert web.api.post("/login", data={"username": "admin", "password": PASSWORD}, headers=headers).status_code == 403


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

"""What holds for every page, stream and action. One that is added fails here until it has a rule."""

import json
import re

import httpx
import pytest

from rayflow_ui.web.paths import guarded_routes
from tests.support.rest import checked
from tests.support.wait import until
from tests.support.web import serve_web
from tests.ui.web.conftest import SLY

ROLES = ["viewer", "user", "operator", "admin"]
EVENTS = {"Accept": "text/event-stream"}

# D is a DAG, R a run, T a task instance, B a backfill and A an asset.
RULES = {
    "viewer": """
        / /dags /runs /approvals /import-errors /backfills /assets B A
        D D/runs D/backfills D/charts D/calendar D/docs D/source D/versions D/audit
        R R/gantt R/tasks R/details T T/details T/xcoms T/metrics T/log.txt
        /admin/pools /admin/teams /admin/audit /admin/tokens /admin/tokens/edit /admin/tokens/delete /admin/password
    """,
    "user": """
        D/trigger D/pause D/backfill R/clear R/mark R/note R/cancel R/delete T/clear T/mark T/required_actions
        B/pause B/cancel A/event D/edit /pipelines/new
    """,
    "operator": """
        D/rollback D/delete /admin/variables /admin/connections /admin/pools/edit /admin/pools/delete
        /admin/variables/edit /admin/variables/delete /admin/connections/edit /admin/connections/delete
    """,
    "admin": "/admin/users /admin/users/edit /admin/users/delete /admin/teams/edit /admin/teams/delete",
}
_SHORT = {
    r"^/dags/\{dag_id\}": "D",
    r"^D/runs/\{run_id\}": "R",
    r"^R/tasks/\{task_id\}(/mapped/\{map_index\})?": "T",
    r"^/backfills/\{backfill_id\}": "B",
    r"^/assets/\{asset_id\}": "A",
}


def short(route):
    path = route.path_format
    for pattern, letter in _SHORT.items():
        path = re.sub(pattern, letter, path)
    return path


def role_for(route):
    (role,) = (role for role, paths in RULES.items() if short(route) in paths.split())
    return role


def url_for(route, ids):
    if short(route) == "D/edit":
        return "/dags/red_pipeline/edit"
    if route.path.endswith("required_actions"):
        return route.path_format.format(**ids, task_id="ask", map_index=0) + "?map_index=-1"
    url = route.path_format.format(**ids, task_id="group.each" if "mapped" in route.path else "group.work", map_index=0)
    if named := re.fullmatch("/admin/(.*)s/(edit|delete)", url):
        return url + "?name=" + {"user": "red_viewer", "team": "red"}.get(named[1], f"red_{named[1]}")
    return url


def first_event(client, url, headers):
    with client.stream("GET", url, headers=headers | EVENTS) as response:
        lines = response.iter_lines()
        return response.status_code, "\n".join(iter(lambda: next(lines, ""), ""))


every_route = pytest.mark.parametrize("route", guarded_routes(None), ids=lambda route: route.path)


@pytest.fixture(scope="module")
def people(server, private, post):
    found = {}
    for name, role, teams in [*((f"red_{role}", role, ["red"]) for role in ROLES), ("outsider", "operator", [])]:
        post("users", username=name, role=role, teams=teams)
        found[name] = {"Cookie": f"rayflow_session={post(f'users/{name}/tokens', name='t')['access_token']}"}
    return found


@pytest.fixture(scope="module")
def client(server):
    with httpx.Client(
        base_url=server.url, trust_env=False, timeout=30, limits=httpx.Limits(keepalive_expiry=2)
    ) as each:
        yield each


@every_route
def test_it_takes_a_login_and_its_role_and_keeps_text_as_text(client, people, private, route):
    url, least = url_for(route, private), ROLES.index(role_for(route))

    assert client.get(url).headers["location"].startswith("/login?next=")
    assert first_event(client, url, {})[0] == 401
    if least:
        for method in route.methods - {"HEAD"}:
            assert client.request(method, url, headers=people[f"red_{ROLES[least - 1]}"]).status_code == 403
    for name in {f"red_{ROLES[least]}", "red_admin"}:
        response = client.get(url, headers=people[name])
        assert response.status_code == 200, response.text
        assert "unsafe" not in response.headers["content-security-policy"]
        if url.endswith("log.txt"):
            assert SLY in response.text and response.headers["content-type"].startswith("text/plain")
        else:
            assert not re.search(
                '<u |</u>|x="1">|href="javascript| style=|<script(?! type="module" src)', response.text
            )
    if route.name == "live page":
        status, text = first_event(client, url, people["red_viewer"])
        assert status == 200 and "<h1>" in text and "<u " not in text
        assert "red_viewer" not in text  # It is shared with others.


@every_route
def test_a_private_team_does_not_exist_for_others(client, people, private, route):
    url, headers = url_for(route, private), people["outsider"]
    answers = [(each.status_code, each.text) for each in [client.get(url, headers=headers)]]
    if route.name == "live page":
        answers.append(first_event(client, url, headers))
    is_reds = bool(route.param_convertors) or "name=" in url
    if route.name == "scripted page":
        assert client.post(url, headers=headers, json={"text": "tasks: {}", "saves": True}).status_code == 409
    if route.name == "action" and is_reds and "tokens/edit" not in url:
        assert client.post(url, headers=headers).status_code in (403, 404)

    for status, text in answers:
        assert "sly" not in text
        if route.param_convertors:
            assert status == 404
        elif not is_reds:
            assert "red_" not in text


@pytest.mark.parametrize("route", [each for each in guarded_routes(None) if "POST" in each.methods], ids=short)
def test_a_form_from_another_site_is_refused(client, people, private, route):
    for foreign in ({"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}):
        response = client.post(url_for(route, private), headers=people["red_admin"] | foreign)
        assert response.status_code == 403 and "another site" in response.text


def test_every_page_loads_with_no_engine(server, private):
    with serve_web(server.home, server.env["RAYFLOW_DATABASE_URL"]) as web, pytest.MonkeyPatch.context() as patch:
        patch.setattr("rayflow_storage.leases.current", lambda _: [])
        for route in guarded_routes(None):
            assert web.api.get(url_for(route, private)).status_code == 200, route.path
        assert "No scheduler is running" in web.api.get("/").text
        assert "The scheduler does not answer" in web.api.get("/dags/red_dag/runs/red_run").text
        refused = web.api.post("/dags/red_dag/trigger", data={"param-p": "typed"})
        assert refused.status_code == 503 and 'value="typed"' in refused.text


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("/", "ValueError: &lt;u"),
        ("/approvals", "/tasks/ask/required_actions"),
        ("/import-errors", "red/red_broken.py:2"),
        ("/dags?tag=none", "Nothing matches"),
        ("/dags?q=RED_&state=running", 'href="/dags/red_dag/runs/red_run"'),
        ("/dags/red_dag?flip=group", "Open group"),
        ("/dags/red_dag/calendar?year=2024", "2024-01-0"),
        ("/dags/red_dag/charts", "group.work"),
        ("/dags/red_dag/runs/red_run", "it waits for an answer"),
        ("/dags/red_dag/runs/red_run/tasks/group.each", "1 instance"),
        ("/dags/red_dag/runs/red_run/tasks/group.each/mapped/0?try_number=1", 'class="error focus"'),
        ("/dags/red_dag/runs/red_run/tasks/group.work?q=SLY", "&gt;<mark>sly</mark>&lt;"),
        ("/dags/red_dag/runs/red_run/tasks/group.work/details", "0.125 CPU"),
        ("/dags/red_dag/runs/red_run/tasks/ask/required_actions?_options=Reject", 'value="Reject" checked'),
    ],
)
def test_a_page_shows_what_it_is_for(client, people, url, shown):
    assert shown in client.get(url, headers=people["red_user"]).text


@pytest.mark.parametrize(
    ("url", "status"),
    [
        ("/dags?offset=x", 400),
        ("/dags?state=asleep", 400),
        ("/dags/~", 404),
        ("/dags/~/runs/~/tasks", 404),
        ("/dags/red_dag/calendar?year=99999", 400),
        ("/dags/red_dag/source?version=9", 404),
        ("/dags/red_dag/runs/red_run/tasks/group.work?at=1", 400),
        ("/dags/red_dag/runs/red_run/tasks/group.work?try_number=9", 404),
        ("/backfills/" + "9" * 19, 404),
    ],
)
def test_a_bad_address_gets_a_page_that_says_so(client, people, url, status):
    response = client.get(url, headers=people["red_admin"])

    assert response.status_code == status and 'role="alert"' in response.text


def test_a_run_can_be_noted_marked_cancelled_and_deleted(server, client, people):
    run_id = server.start_run("red_dag")

    def send(action, **form):
        return client.post(f"/dags/red_dag/runs/{run_id}/{action}", data=form, headers=people["red_user"])

    assert send("note", note="one\r\ntwo", _back="//elsewhere").headers["location"].startswith("/dags/red_dag/runs/")
    assert send("delete").status_code == 409
    assert send("cancel").status_code == 303
    assert [server.wait("red_dag", run_id)[name] for name in ("state", "note")] == ["failed", "one\ntwo"]
    assert "will change" in send("tasks/ask/mark", state="success", _preview="").text
    assert send("tasks/ask/mark", state="asleep").status_code == 400
    assert send("tasks/ask/mark", state="success").status_code == 303
    assert server.instances("red_dag", run_id)[0]["state"] == "success"
    assert send("mark", state="success").status_code == 303
    assert server.wait("red_dag", run_id)["state"] == "success"
    until(lambda: send("delete").status_code == 303)
    assert send("clear").status_code == 404


@pytest.mark.parametrize(
    "conf", [{"password": "hush-hush"}, {"tokens": ["hush-hush"]}, {"db": {"secrets": {"a": "hush-hush"}}}], ids=min
)
def test_a_confs_secret_is_neither_shown_nor_sent_back_as_its_mask(server, client, people, conf):
    run_id, headers = server.trigger("red_dag", conf, dag_run_id=f"with_{min(conf)}"), people["red_user"]
    url = f"/dags/red_dag/trigger?like={run_id}"
    for page in (url, f"/dags/red_dag/runs/{run_id}/details"):
        text = client.get(page, headers=headers).text
        assert "***" in text and "hush" not in text

    refused = client.post(url, data={"conf": json.dumps(conf).replace("hush-hush", "***")}, headers=headers)
    assert refused.status_code == 400 and "Write it out" in refused.text
    assert client.post(url, data={"conf": json.dumps(conf)}, headers=headers).status_code == 303


def test_a_form_is_read_in_the_zone_that_it_was_shown_in(server, client, people):
    def visitor(zone):
        return {"Cookie": f"{people['red_user']['Cookie']}; rayflow_zone={zone}"}

    shown = client.get("/dags/red_dag/trigger", headers=visitor("Asia/Tokyo")).text
    form = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', shown))
    form |= {"run_id": "zoned", "logical_date": "2023-03-01T09:00"}
    client.post("/dags/red_dag/trigger", data=form, headers=visitor("Europe/Paris"))

    assert server.run("red_dag", "zoned")["logical_date"] == "2023-03-01T00:00:00Z"


def test_a_form_acts_on_the_very_name_that_it_shows(server, client, post):
    for key in ("twin", "twin "):
        post("variables", key=key, value="a", description="one\ntwo")
    headers = server.api.headers
    assert "one\ntwo</textarea>" in client.get("/admin/variables/edit?name=twin", headers=headers).text

    shown = client.get("/admin/variables/delete?name=twin%20", headers=headers).text
    client.post(re.search(r'class="dialog" method="post" action="(.*?)"', shown)[1], headers=headers)

    left = checked(server.api.get("/api/v2/variables?variable_key_pattern=twin"))["variables"]
    assert [each["key"] for each in left] == ["twin"]


def test_a_new_token_is_shown_once_and_can_be_revoked(server, client):
    headers = server.api.headers
    shown = client.post("/admin/tokens/edit", data={"name": "ci", "days": "1"}, headers=headers).text
    token = re.search(r"rf_[\w-]+", shown)[0]

    assert token not in client.get("/admin/tokens", headers=headers).text
    assert client.get("/api/v2/me", headers={"Authorization": f"Bearer {token}"}).json()["username"] == "admin"
    client.post("/admin/tokens/delete?name=ci", headers=headers)
    assert client.get("/api/v2/me", headers={"Authorization": f"Bearer {token}"}).status_code == 401


def test_a_stream_ends_when_its_login_does(server, client, post):
    post("users", username="leaving")
    headers = {"Cookie": f"rayflow_session={post('users/leaving/tokens', name='t')['access_token']}"} | EVENTS
    with client.stream("GET", "/approvals", headers=headers, timeout=10) as response:
        lines = response.iter_lines()
        assert next(lines).startswith("data:")
        server.api.delete("/api/v2/users/leaving")
        list(lines)

    assert client.get("/approvals", headers=headers).status_code == 401


def test_saving_a_connection_unchanged_keeps_its_password(server, client, people):
    form = {"conn_type": "postgres", "host": "db", "port": "5432", "password": " p ", "extra": '{"token": "t"}'}
    as_operator = {"headers": people["red_operator"], "follow_redirects": False}
    assert client.post("/admin/connections/edit", data=form | {"name": "kept"}, **as_operator).status_code == 303
    assert 'value="***"' in client.get("/admin/connections/edit?name=kept", **as_operator).text
    again = form | {"password": "***", "host": "other"}
    assert client.post("/admin/connections/edit?name=kept", data=again, **as_operator).status_code == 303

    server.add_dag(
        "reader",
        """
        from airflow.sdk import DAG, Connection, task
        with DAG("reader"):
            task(lambda: [(c := Connection.get("kept")).host, c.password == " p "], task_id="read")()
        """,
    )
    run_id = server.wait("reader", server.trigger("reader"))["dag_run_id"]
    assert server.xcom("reader", run_id, "read") == ["other", True]
    assert (
        checked(server.api.get("/api/v2/eventLogs?event=patch_connection"))["event_logs"][0]["owner"] == "red_operator"
    )


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        ("pools", {"slots": "3"}),
        ("variables", {"value": "a"}),
        ("teams", {"folders": "x"}),
        ("users", {"role": "user"}),
    ],
)
def test_an_admin_makes_edits_and_deletes_things(server, client, people, kind, form):
    def send(path, **more):
        return client.post(f"/admin/{kind}/{path}", data=form | more, headers=people["red_admin"]).status_code

    assert [send("edit", name="made"), send("edit", name="made"), send("edit?name=made")] == [303, 409, 303]
    assert next(iter(form.values())) in server.api.get(f"/api/v2/{kind}/made").text
    assert send("delete?name=made") == 303
    assert server.api.get(f"/api/v2/{kind}/made").status_code == 404


def test_a_stream_ends_in_good_order_when_the_server_stops(server, client, people):
    """The last test to use the server."""
    with client.stream("GET", "/dags", headers=people["red_viewer"] | EVENTS) as response:
        lines = response.iter_lines()
        assert next(lines).startswith("data:")
        assert server.stop() == 0
        list(lines)

    assert "graceful shutdown exceeded" not in server.output

"""The Python client, over HTTP and on the database itself. None of it needs an engine."""

import re
from contextlib import closing
from pathlib import Path

import pytest

from rayflow.client import subjects, transport
from rayflow.client.api import Api
from rayflow.client.http import Http
from rayflow.client.routes import ROUTES
from rayflow.errors import BadInput, Conflict, Forbidden, NotFound, NotLoggedIn, Unavailable
from rayflow_storage import orders
from rayflow_ui.backend import Backend
from rayflow_ui.cli.local import Local
from tests.support.processes import free_port
from tests.support.web import PASSWORD, serve_web

# Airflow's other paths to operations that the client has, and what takes no login.
ALIASES = {"patch_task_instance_dry_run", "patch_task_group_instances", "patch_task_group_instances_dry_run", "get_log"}
SUBMITTING = {"submit_dag", "get_progress", "get_result"}  # `Client.submit`, and the run that it returns.
PUBLIC = {"create_token", "get_health", "get_version"}


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with serve_web(home, f"sqlite:///{home / 'db'}") as web:
        yield web


@pytest.fixture(scope="module", params=["http", "local"])
def api(request, web):
    remote = request.param == "http"
    way = Http(web.url, username="admin", password=PASSWORD) if remote else Local(Backend(web.site.backend.settings))
    with Api(way) as api:
        yield api


def test_every_route_has_a_method(web):
    served = {
        route["operationId"]: (method.upper(), path)
        for path, methods in web.api.get("/openapi.json").json()["paths"].items()
        for method, route in methods.items()
        if not route["operationId"].endswith("_by_map_index")
    }
    known = {name.partition(".")[2]: (each.method, each.path.replace(":path", "")) for name, each in ROUTES.items()}
    source = "".join(path.read_text() for path in Path(subjects.__file__).parent.glob("*.py"))
    used = set(re.findall(r'"(\w+\.\w+)"', source))

    assert {name: place for name, place in served.items() if name not in ALIASES | SUBMITTING | PUBLIC} == known
    assert used - {"0.0"} == ROUTES.keys()


def test_a_list_fetches_its_pages(api, monkeypatch):
    names = [f"paged{number}" for number in range(5)]
    api.pools.import_all({"name": name, "slots": 1} for name in names)
    monkeypatch.setattr(transport, "PAGE", 2)

    for limit in (None, 0, 2, 3, 4, 9):
        assert [each.name for each in api.pools.list(pool_name_pattern="paged", limit=limit)] == names[:limit]


def test_a_loop_that_deletes_what_it_lists_misses_nothing(api, monkeypatch):
    api.pools.import_all({"name": f"doomed{number}", "slots": 1} for number in range(5))
    monkeypatch.setattr(transport, "PAGE", 2)

    for each in api.pools.list(pool_name_pattern="doomed"):
        api.pools.delete(each.name)

    assert list(api.pools.list(pool_name_pattern="doomed")) == []


@pytest.mark.parametrize("key", ["..", "a/../b", "why? #1 100%", "é ", "/"])
def test_a_name_stays_a_name(api, key):
    api.variables.create(key, {"a": 1})
    assert api.variables.update(key, description="d") == api.variables.get(key)
    assert api.variables.get(key).value == '{"a": 1}'
    api.variables.delete(key)

    with pytest.raises(NotFound):
        api.variables.get(key)
    with pytest.raises(NotFound):
        api.users.get("admin/tokens")


def test_an_import_is_all_or_nothing_and_keeps_what_is_a_team_s(api):
    api.teams.create("red")
    api.variables.create("old", "1", team_name="red", description="kept")
    both = [{"key": "new", "value": "2"}, {"key": "old", "value": "2"}]

    with pytest.raises(Conflict, match="'old'"):
        api.variables.import_all(both)
    assert api.variables.import_all(both, "overwrite") == {"created": ["new"], "updated": ["old"], "skipped": []}
    assert [api.variables.get("old")[name] for name in ("value", "team_name", "description")] == ["2", "red", "kept"]
    assert api.variables.import_all(both, "skip").skipped == ["new", "old"]
    for each in both:
        api.variables.delete(each["key"])
    api.teams.delete("red")


def test_steering_changes_only_what_is_given(api, web):
    with web.site.backend.database.write() as connection:
        orders.begin(connection, 1)

    assert api.system.steer("draining", 2).shards == 2
    assert api.system.steer(shards=3).state == "draining"
    assert api.system.steer("running") == api.system.engine()
    assert [api.system.engine()[name] for name in ("state", "shards", "is_settled")] == ["running", 3, False]
    with pytest.raises(BadInput, match="shards"):
        api.system.steer(shards=0)
    api.system.steer(shards=1)


def test_bad_input_is_refused_with_its_cause(api):
    with pytest.raises(BadInput, match=r"^slots: Input should be greater"):
        api.pools.create("p", -2)
    with pytest.raises(BadInput, match="colour"):
        list(api.dags.list(colour="red"))
    with pytest.raises(BadInput, match="NUL"):
        api.dags.get("a\0b")
    with pytest.raises(BadInput, match="greater"):
        api.backfills.get(-1)


def test_it_logs_in_again_and_tells_refusals_apart(web):
    with Api(Http(web.url + "/api/v2/", "expired", username="admin", password=PASSWORD)) as admin:
        admin.users.create("eve")
        token = admin.tokens.create("eve", "t").access_token
    with Api(Http(web.url, token)) as viewer, pytest.raises(Forbidden, match="role operator"):
        viewer.pools.delete("p")
    with Api(Http(web.url, "unknown")) as stranger, pytest.raises(NotLoggedIn):
        stranger.users.me()


def test_loopback_takes_no_proxy_and_a_server_that_is_away_is_unavailable(web, monkeypatch):
    nowhere = f"http://127.0.0.1:{free_port()}"
    for name, value in {"http_proxy": nowhere, "no_proxy": "", "NO_PROXY": ""}.items():
        monkeypatch.setenv(name, value)

    with closing(Http(web.url)) as http:
        assert http.request("GET", "/api/v2/version")["rayflow_version"]
    with Api(Http(nowhere)) as away, pytest.raises(Unavailable, match="Cannot reach"):
        away.users.me()
    with pytest.raises(BadInput, match="must be like"):
        Http("localhost:8080")

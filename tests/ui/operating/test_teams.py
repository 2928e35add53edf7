"""Red is a private team and blue an open one. Each has an operator."""

import re

import pytest

from tests.support.rest import checked
from tests.support.wait import until

V2 = "/api/v2"
FILL = {"dag_id": "red_dag", "from_date": "2024-01-01T00:00:00Z", "to_date": "2024-01-01T00:00:00Z"}


@pytest.fixture(scope="package")
def people(server):
    """Headers by team, once red has one of everything."""
    found = {}
    for team in ("red", "blue"):
        checked(
            server.api.post(f"{V2}/teams", json={"name": team, "folders": [f"{team}/"], "is_private": team == "red"})
        )
        checked(server.api.post(f"{V2}/users", json={"username": team[0], "role": "operator", "teams": [team]}))
        token = checked(server.api.post(f"{V2}/users/{team[0]}/tokens", json={"name": "test"}))["access_token"]
        found[team] = {"Authorization": f"Bearer {token}"}
    for path, body in [
        ("connections", {"connection_id": "red_db", "conn_type": "x", "host": "red_host", "team_name": "red"}),
        ("variables", {"key": "red_variable", "value": "1", "team_name": "red"}),
        ("pools", {"name": "red_pool", "slots": 1, "team_name": "red"}),
        ("backfills", FILL),
        ("dags/red_dag/dagRuns", {"dag_run_id": "red_run"}),
    ]:
        checked(server.api.post(f"{V2}/{path}", json=body, headers=found["red"]))
    until(lambda: checked(server.api.get(f"{V2}/dags/red_dag/dagRuns/~/hitlDetails"))["total_entries"] == 2)
    return found


def routes(server):
    paths = checked(server.api.get("/openapi.json"))["paths"]
    return [(method, path, route) for path, methods in paths.items() for method, route in methods.items()]


def test_no_list_shows_or_counts_anything_of_a_private_team(server, people):
    telling = set()
    for method, path, route in routes(server):
        url = re.sub("{dag_id}|{run_id}", "~", path)
        if method != "get" or "{" in url:
            continue
        query = {"limit": 1000} if any(each["name"] == "limit" for each in route.get("parameters", ())) else {}
        inside, outside = (server.api.get(url, params=query, headers=people[team]) for team in ("red", "blue"))
        assert not re.search(r"\bred[_/\"]", outside.text), url
        if re.search(r"\bred[_/\"]", inside.text):
            telling.add(route["operationId"])
            if query:
                (listed,) = (each for each in outside.json().values() if isinstance(each, list))
                assert outside.json()["total_entries"] == len(listed), url

    assert telling >= {
        *("get_dags", "get_dag_tags", "get_dag_stats", "get_dag_versions", "get_import_errors", "get_dag_runs"),
        *("get_task_instances", "get_hitl_details", "list_backfills", "get_assets", "get_asset_events", "get_pools"),
        *("get_variables", "get_connections", "get_teams", "get_event_logs", "get_metrics"),
    }
    assert "red_dag" not in server.api.get("/dags", headers=people["blue"]).text
    assert server.api.get("/dags/red_dag/runs/red_run", headers=people["blue"]).status_code == 404


def test_each_route_of_a_dag_hides_a_private_one_and_keeps_outsiders_from_changing_an_open_one(server, people):
    bodies = {
        "patch_dag": {"is_paused": True},
        "roll_back_dag": {"version_number": 1},
        "create_xcom_entry": {"key": "k", "value": 1},
        "update_xcom_entry": {"value": 1},
        "update_hitl_detail": {"chosen_options": ["Approve"]},
    }
    for method, path, route in routes(server):
        if "{dag_id}" not in path:
            continue

        def ask(dag_id, team, method=method, path=path, route=route):
            url = re.sub("{.*?}", "1", path.replace("{dag_id}", dag_id).replace("{run_id}", "red_run"))
            body = bodies.get(route["operationId"], {}) if "requestBody" in route else None
            return server.api.request(method, url, json=body, headers=people[team])

        hidden, absent = ask("red_dag", "blue"), ask("no_dag", "blue")
        if route["operationId"] in (
            "put_pipeline",
            "validate_pipeline",
        ):  # Whoever makes a DAG learns that an id is taken.
            assert hidden.json() == {"detail": "The DAG id 'red_dag' is another team's. Choose another."}
            continue
        assert (hidden.status_code, hidden.text) == (404, absent.text.replace("no_dag", "red_dag")), path
        assert (ask("blue_dag", "red").status_code == 403) == (method != "get"), (method, path)


def test_what_is_reached_by_its_own_id_is_hidden_too(server, people):
    def first(path, key, **query):
        return checked(server.api.get(f"{V2}/{path}", params=query))[key][0]

    backfill, error = first("backfills", "backfills", dag_id="red_dag"), first("importErrors", "import_errors")
    asset = first("assets", "assets", name_pattern="red_asset")
    for method, path, body in [
        ("GET", f"backfills/{backfill['id']}", None),
        ("GET", f"backfills/{backfill['id']}/dates", None),
        ("PUT", f"backfills/{backfill['id']}/cancel", None),
        ("GET", "backfills?dag_id=red_dag", None),
        ("POST", "backfills", FILL),
        ("POST", "backfills/dry_run", FILL),
        ("GET", f"importErrors/{error['import_error_id']}", None),
        ("PUT", f"parseDagFile/{error['file_token']}", None),
        ("GET", f"assets/{asset['id']}", None),
        ("POST", "assets/events", {"asset_id": asset["id"]}),
        ("GET", f"eventLogs/{first('eventLogs', 'event_logs', dag_id='red_dag')['event_log_id']}", None),
        ("GET", "teams/red", None),
        ("PATCH", "variables/red_variable", {"key": "red_variable", "value": "2"}),
        *((method, path, None) for method in ("GET", "DELETE") for path in ("pools/red_pool", "connections/red_db")),
    ]:
        assert server.api.request(method, f"{V2}/{path}", json=body, headers=people["blue"]).status_code == 404, path


def test_nobody_gives_to_or_acts_for_a_team_that_they_are_not_in(server, people):
    (shared,) = checked(server.api.get(f"{V2}/assets?name_pattern=shared", headers=people["blue"]))["assets"]
    for path, body in [
        ("variables", {"key": "k", "value": "1", "team_name": "red"}),
        ("pools", {"name": "p", "slots": 1, "team_name": "red"}),
        ("assets/events", {"asset_id": shared["id"]}),
    ]:
        assert server.api.post(f"{V2}/{path}", json=body, headers=people["blue"]).status_code == 403

    paused = server.api.patch(f"{V2}/dags?dag_id_pattern=blue", json={"is_paused": True}, headers=people["red"])
    assert checked(paused)["total_entries"] == 0
    assert server.api.delete(f"{V2}/teams/red").status_code == 409
    assert server.api.patch(f"{V2}/teams/blue", json={"folders": ["red"]}).status_code == 409


def test_a_task_fetches_only_its_own_teams_connection(server, people):
    own, run_id = server.trigger("red_fetching"), server.trigger("fetching")
    server.wait("red_fetching", own)

    assert server.xcom("red_fetching", own, "fetch") == "red_host"
    assert server.wait("fetching", run_id)["state"] == "failed"
    assert "red_db" in server.instances("fetching", run_id)[0]["error"]


def test_the_assets_and_events_of_a_private_dag_stay_private_when_it_is_deleted(server, people):
    server.wait("red_gone", server.trigger("red_gone"))
    (server.folder / "red/gone.py").unlink()
    until(lambda: server.api.delete(f"{V2}/dags/red_gone").status_code == 204)

    for path in ("assets?only_active=false", "assets/events"):
        inside, outside = (server.api.get(f"{V2}/{path}", headers=people[team]).text for team in ("red", "blue"))
        assert "red_merger" in inside and "red_merger" not in outside and "red_gone" not in outside


def test_a_team_cannot_take_a_pool_that_others_use(server, people):
    pool = {"name": "wanted", "slots": 1}
    assert server.api.post(f"{V2}/pools", json=pool | {"team_name": "red"}, headers=people["red"]).status_code == 409
    checked(server.api.post(f"{V2}/pools", json=pool))

    refused = server.api.patch(f"{V2}/pools/wanted", json={"team_name": "red"}, headers=people["red"])
    assert (refused.status_code, "'pooled'" in refused.text) == (409, True)

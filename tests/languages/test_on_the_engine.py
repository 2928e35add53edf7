import shutil

import psutil
import pytest

from tests.support.cli import REPOSITORY
from tests.support.processes import is_alive
from tests.support.program import command
from tests.support.rest import checked
from tests.support.stage import Play, start_server
from tests.support.wait import until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("languages")
    shutil.copytree(REPOSITORY / "examples/languages", folder / "dags/languages")
    with start_server(folder, "stop_grace = 2") as running:
        yield running


@pytest.fixture
def play(server, request):
    return Play(server, request.node.name)


def defining(source):
    return (
        f"from rayflow import ProgramOperator\nwith DAG(ID): ProgramOperator(task_id='it', command={command(source)})"
    )


def test_the_example_runs_in_node_and_java(server):
    billing = {"connection_id": "billing", "conn_type": "http", "host": "billing.test", "password": "pass-of-billing"}
    checked(server.api.post("/api/v2/connections", json=billing))
    checked(server.api.post("/api/v2/variables", json={"key": "discount_percent", "value": "10"}))

    run_id = server.trigger("languages")

    assert server.wait("languages", run_id)["state"] == "success"
    assert server.xcom("languages", run_id, "invoice") == {"orders": 2, "cents": 2699 + 900}
    assert server.xcom("languages", run_id, "invoice", "title") == "Invoice for Zoë"
    assert "Would log in to billing.test with ***" in server.log("languages", run_id, "invoice")
    assert "Order A-2 is empty." in server.log("languages", run_id, "total", map_index=1)


def test_another_teams_secrets_are_out_of_reach(server, play):
    checked(server.api.post("/api/v2/teams", json={"name": "red"}))
    checked(server.api.post("/api/v2/variables", json={"key": "reds", "value": "theirs", "team_name": "red"}))
    checked(
        server.api.post("/api/v2/connections", json={"connection_id": "reds", "conn_type": "x", "team_name": "red"})
    )
    asked = [("GET", "/variables/reds"), ("GET", "/connections/reds")]
    asked += [("PUT", "/variables/reds", "1"), ("PUT", "/variables/ours", "[1]")]

    assert play.run(defining(f"result([ask(*each)[0] for each in {asked}])")) == "success"
    assert play.result("it") == [404, 404, 409, 204]
    assert checked(server.api.get("/api/v2/variables/ours"))["value"].split() == ["[", "1", "]"]


def test_a_stop_signals_the_program_and_ends_a_child_that_ignores_it(server, play):
    play.start(
        defining(f"""
        notes = open(os.environ["TEST_STAGE"] + "/{play.dag_id}.notes", "a", buffering=1)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if child := os.fork():
            signal.signal(signal.SIGTERM, lambda *_: os.write(notes.fileno(), b"signalled\\n"))
            print(os.getpid(), child, file=notes)
        time.sleep(600)
        """)
    )
    processes = [psutil.Process(int(pid)) for pid in play.notes(1)[0].split()]

    checked(server.api.patch(f"/api/v2/dags/{play.dag_id}/dagRuns/{play.run_id}", json={"state": "failed"}))

    assert play.notes(2)[1] == "signalled"
    until(lambda: not any(map(is_alive, processes)))

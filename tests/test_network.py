"""With no configuration, Rayflow sends nothing anywhere and listens on loopback alone."""

import json
import socket
from contextlib import suppress

import pytest

from tests.support import offline
from tests.support.cli import REPOSITORY, rayflow
from tests.support.server import Server

pytestmark = pytest.mark.skipif(bool(reason := offline.why_unavailable()), reason=f"No network namespace: {reason}")

_left_open = []


def run_the_example(folder):
    result = rayflow("run", REPOSITORY / "examples/train.py", "--json", env={"RAYFLOW_HOME": str(folder / "home")})
    assert result.returncode == 0, result.stdout + result.stderr
    xcoms = {task["task_id"]: task["xcom"] for task in json.loads(result.stdout)["tasks"]}
    assert xcoms["pick_best"]["return_value"]["accuracy"] > 0.9


def serve_a_run(folder):
    with Server(folder / "home", folder / "dags") as server:
        server.add_dag(
            "hello",
            """
            from rayflow import DAG, task

            @task
            def greet():
                return "hello"

            with DAG("hello"):
                greet()
            """,
        )
        run_id = server.trigger("hello")
        assert server.wait("hello", run_id)["state"] == "success"
        assert server.xcom("hello", run_id, "greet") == "hello"
        assert server.api.get("/dags").status_code == 200


def misbehave(folder):
    _left_open.append(socket.create_server(("0.0.0.0", 0)))
    with suppress(OSError):
        socket.gethostbyname(socket.gethostname())
    for gateway in (offline.GATEWAY, offline.GATEWAY_V6):
        with suppress(OSError):
            socket.create_connection((gateway, 80), timeout=5)


@pytest.mark.parametrize("use", [run_the_example, serve_a_run])
def test_rayflow_stays_on_loopback(use, tmp_path):
    assert offline.observe(use, tmp_path) == offline.Traffic(sent=[], listened_on=["127.0.0.1"])


def test_a_connection_a_dns_query_and_an_open_port_would_be_seen(tmp_path):
    traffic = offline.observe(misbehave, tmp_path)

    assert traffic.sent == [f"tcp {offline.GATEWAY} 80", f"tcp {offline.GATEWAY_V6} 80", f"udp {offline.GATEWAY} 53"]
    assert "0.0.0.0" in traffic.listened_on

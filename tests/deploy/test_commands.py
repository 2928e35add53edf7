"""`rayflow scheduler` and `rayflow api-server`, each with a home folder of its own as on hosts of their own."""

import signal
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from cryptography.fernet import Fernet

from rayflow_ui.access import MAX_FAILURES
from tests.support.cli import RAYFLOW
from tests.support.nodes import Nodes
from tests.support.processes import Program, free_port
from tests.support.rest import Rest, checked
from tests.support.wait import until

pytestmark = pytest.mark.slow

PASSWORD = "correct horse"
DAG = """
from rayflow import DAG, task
from airflow.sdk import Variable

with DAG("greet"):
    task(lambda: Variable.get("greeting"), task_id="say")()
"""


@pytest.fixture(scope="module")
def site(postgres, tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    (folder / "dags").mkdir()
    (folder / "dags/greet.py").write_text(DAG)
    env = {
        "RAYFLOW_DATABASE_URL": postgres.new_database(),
        "RAYFLOW_STORAGE_URL": str(folder / "storage"),
        "RAYFLOW_FERNET_KEY": Fernet.generate_key().decode(),
        "RAYFLOW_ADMIN_PASSWORD": PASSWORD,
    }
    with ExitStack() as stack:

        def start(name, *arguments):
            own = env | {"RAYFLOW_HOME": str(folder / name)}
            program = Program([RAYFLOW, *arguments], folder / f"{name}.log", own, cwd=folder)
            stack.callback(program.kill)
            return program

        stack.callback(postgres.drop_database, env["RAYFLOW_DATABASE_URL"])
        servers = [Rest(free_port()) for _ in range(2)]
        for server, name, more in zip(servers, "ab", ([], ["--proxy", "127.0.0.1"]), strict=True):
            stack.callback(server.api.close)
            server.program = start(name, "api-server", "--port", str(server.port), *more)
        nodes = stack.enter_context(closing(Nodes(folder, {})))
        nodes.add("worker", num_cpus=1)
        env |= nodes.joining
        for server in servers:
            server.program.wait_until(lambda server=server: "is ready" in server.program.output, "the API server")
        servers[0].log_in(PASSWORD)
        servers[1].api.headers["Authorization"] = servers[0].api.headers["Authorization"]
        yield SimpleNamespace(servers=servers, start=start)


def parts(server):
    return {name: part["status"] == "healthy" for name, part in server.api.get("/api/v2/monitor/health").json().items()}


def test_servers_follow_the_scheduler_from_its_start_to_its_end(site):
    one, other = site.servers
    assert one.api.get("/livez").status_code == 200
    assert parts(one) == {"metadatabase": True, "scheduler": False, "triggerer": False, "dag_processor": False}

    scheduler = site.start("head", "scheduler", "dags")
    scheduler.wait_until(lambda: "is ready" in scheduler.output, "the scheduler")
    until(lambda: one.is_healthy() and other.is_healthy())
    checked(one.api.post("/api/v2/variables", json={"key": "greeting", "value": "hello"}))
    run_id = other.trigger("greet")
    assert one.wait("greet", run_id)["state"] == "success"
    assert other.xcom("greet", run_id, "say") == "hello"

    first = min(scheduler.processes("parser"), key=lambda process: process.create_time())
    first.kill()
    until(lambda: "rayflow_actors.parser exited" in scheduler.output)
    until(other.is_healthy)

    assert site.start("laptop", "stop").process.wait(90) == 0
    assert scheduler.process.wait(60) == 0
    assert not parts(one)["dag_processor"]
    assert one.api.get("/livez").status_code == 200


def test_failed_logins_add_up_across_servers_and_only_a_named_proxy_is_believed(site):
    plain, proxied = site.servers

    def guess(server, **headers):
        return server.api.post("/auth/token", json={"username": "eve", "password": "x"}, headers=headers).status_code

    assert {guess(site.servers[turn % 2]) for turn in range(MAX_FAILURES)} == {401}
    elsewhere = {"X-Forwarded-For": "192.0.2.7"}
    assert [guess(proxied), guess(plain, **elsewhere), guess(proxied, **elsewhere)] == [429, 429, 401]


def test_a_server_ends_cleanly(site):
    program = site.start("c", "api-server", "--port", "0")
    program.wait_until(lambda: "is ready" in program.output, "the API server")

    assert program.stop(signal.SIGTERM) == 0

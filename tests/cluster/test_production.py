"""A scheduler and an API server on a Ray of several nodes, changed while they work."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import closing
from importlib.metadata import version

import pytest

from tests.support.cli import RAYFLOW
from tests.support.nodes import Nodes
from tests.support.processes import Program, free_port
from tests.support.rest import Rest, checked
from tests.support.server import Server
from tests.support.stage import KIT, Play
from tests.support.wait import until


class Installation(Rest):
    add_dag = Server.add_dag

    def __init__(self, folder, nodes, database_url):
        super().__init__(free_port())
        self.nodes, self.home, self.folder = nodes, folder / "home", folder / "dags"
        for part in ("home", "dags", "stage"):
            (folder / part).mkdir()
        (self.folder / "kit.py").write_text(KIT)
        (self.home / "rayflow.toml").write_text("[pools]\ntwo = 2\n[queues.gpu]\nnum_gpus = 1\n")
        self.env = nodes.joining | {
            "RAYFLOW_HOME": str(self.home),
            "RAYFLOW_DATABASE_URL": database_url,
            "RAYFLOW_ADMIN_PASSWORD": secrets.token_hex(8),
            "RAYFLOW_FERNET_KEY": "0" * 43 + "=",
            "TEST_STAGE": str(folder / "stage"),
        }
        self.start_scheduler()
        self.start_api_server()
        self.log_in(self.env["RAYFLOW_ADMIN_PASSWORD"])

    def start_api_server(self):
        command = [RAYFLOW, "api-server", "--port", str(self.port)]
        self.web = Program(command, self.home.with_name("api.log"), self.env)
        self.web.wait_until(self.is_healthy, "the API server")

    def start_scheduler(self):
        log = self.home.with_name(f"scheduler-{secrets.token_hex(4)}.log")
        self.scheduler = Program([RAYFLOW, "scheduler", self.folder], log, self.env)
        self.scheduler.wait_until(lambda: "is ready" in self.scheduler.output, "the scheduler")

    def command(self, *words, **env):
        env = {**os.environ, **self.env, **env}
        return subprocess.run([RAYFLOW, *words], env=env, input="", capture_output=True, text=True, timeout=150)

    def wait_until_stopped(self):
        assert self.scheduler.process.wait(60) == 0
        until(lambda: not any(map(self.nodes.processes, ("Shard", "Dispatcher", "Coordinator"))))

    def close(self):
        self.scheduler.kill()
        self.web.kill()
        self.api.close()


@pytest.fixture(scope="module")
def server(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("production")
    with closing(Nodes(folder, {"TEST_STAGE": str(folder / "stage")})) as nodes:
        nodes.add("worker", num_cpus=2)
        with closing(Installation(folder, nodes, postgres.new_database())) as running:
            yield running


@pytest.fixture
def play(server, request):
    play = Play(server, request.node.name.replace("[", "_").rstrip("]"))
    yield play
    play.open()


def reshard(count):
    def change(server):
        assert server.command("shards", str(count)).stdout == f"{count} of {count} shards are up.\n"

    return change


def restart(server):
    assert server.scheduler.stop() == 0
    server.start_scheduler()


@pytest.mark.parametrize("change", [reshard(3), reshard(1), restart], ids=["more_shards", "fewer_shards", "upgrade"])
def test_tasks_pools_and_scratch_values_are_kept_through(play, server, change):
    play.start("""
        with DAG(ID):
            @task(scratch=True)
            def make():
                note("make")
                return bytes(1_000_000)

            @task(pool="two", retries=0)
            def hold(number, ti):
                note("hold")
                wait_for()
                ti.xcom_push("seen", len(ti.xcom_pull("make")))

            @task
            def use(made):
                return len(made)

            made = make()
            made >> hold.expand(number=[0, 1, 2]) >> use(made)
    """)
    play.notes(3)
    change(server)
    play.wait_for_reason("hold", "pool 'two' is full", map_index=2)
    assert play.notes() == ["make", "hold", "hold"]
    play.open()

    assert play.finish() == "success"
    assert play.notes() == ["make", "hold", "hold", "hold"]
    assert play.result("use") == server.xcom(play.dag_id, play.run_id, "hold", "seen", 0) == 1_000_000
    until(lambda: len(server.nodes.processes("Dispatcher")) == 1, what="the earlier dispatcher to leave")


def test_what_a_task_has_started_on_ray_outlives_the_scheduler_and_ends_with_the_task(play, server):
    play.start("""
        with DAG(ID):
            @task
            def train():
                import ray
                from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

                @ray.remote(num_cpus=1)
                class Member:
                    def pid(self):
                        return os.getpid()

                group = ray.util.placement_group([{"CPU": 1}, {"CPU": 1}])
                member = Member.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group)).remote()
                note(before := ray.get(member.pid.remote()))
                wait_for()
                return ray.get(member.pid.remote()) == before

            train() >> task(lambda: None, task_id="needs_the_group_gone", num_cpus=2)()
    """)
    play.notes(1)
    restart(server)
    play.open()

    assert play.finish() == "success"
    assert play.result("train") is True


def test_a_task_of_an_earlier_crew_can_be_stopped_and_its_death_is_seen(play, server):
    play.start("""
        with DAG(ID):
            @task
            def deaf():
                import signal
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                note(os.getpid())
                wait_for(gate="never")

            @task
            def crash():
                note(os.getpid())
                wait_for()
                os._exit(3)

            deaf(), crash()
    """)
    pids = set(map(int, play.notes(2)))
    reshard(2)(server)
    play.open()
    play.wait_until("crash", "failed")
    server.api.patch(f"/api/v2/dags/{play.dag_id}/dagRuns/{play.run_id}", json={"state": "failed"}).raise_for_status()

    until(lambda: not pids & {process.pid for process in server.nodes.processes()}, what="both to end")


def test_the_head_runs_no_callbacks_and_a_drain_holds_until_it_is_ended(play, server):
    play.start("""
        with DAG(ID, on_success_callback=lambda _: note(os.environ["TEST_NODE"])):
            task(lambda: (note("first"), wait_for())[1], task_id="first")() >> task(lambda: 1, task_id="second")()
    """)
    play.notes(1)
    refused = server.command("drain", "--timeout", "0")
    assert (refused.returncode, "Still running: 1" in refused.stderr) == (1, True)
    play.open()
    assert server.command("drain").returncode == 0
    play.wait_for_reason("second", "drained")
    assert server.command("resume").returncode == 0

    assert play.finish() == "success"
    assert play.notes(2) == ["first", "worker"]


def test_doctor_checks_each_node_and_queue(server):
    def statuses(**env):
        done = server.command("doctor", "--output", "json", **env)
        return done.returncode, [
            (each["check"].partition(" 127")[0], each["status"]) for each in json.loads(done.stdout)
        ]

    code, found = statuses()
    assert code == 0
    assert found.count(("node", "ok")) == 2
    assert {("schema", "ok"), ("scheduler", "ok"), ("queue default", "ok"), ("queue gpu", "warning")} <= set(found)
    code, found = statuses(RAYFLOW_STORAGE_URL="memory://one-process")
    assert (code, found.count(("node", "failed"))) == (1, 2)


def test_a_second_scheduler_is_refused(server, tmp_path):
    elsewhere = {"RAYFLOW_HOME": str(tmp_path), "RAYFLOW_STORAGE_URL": str(server.home / "storage")}
    second = server.command("scheduler", str(server.folder), **elsewhere)

    assert (second.returncode, "Another Rayflow is scheduling" in second.stderr) == (2, True)


def test_stop_waits_for_tasks_and_the_next_start_goes_on(play, server):
    play.start("""
        with DAG(ID):
            task(lambda: (note("first"), wait_for())[1], task_id="first")() >> task(lambda: 1, task_id="second")()
    """)
    play.notes(1)
    stopping = Program([RAYFLOW, "stop"], server.home.with_name("stop.log"), server.env)
    stopping.wait_until(lambda: "Still running: 1" in stopping.output, "the drain")
    play.open()
    assert stopping.process.wait(60) == 0
    server.wait_until_stopped()
    assert play.states() == {"first": "success", "second": "scheduled"}

    server.start_scheduler()
    assert play.finish() == "success"


def test_stop_now_ends_tasks_and_those_that_allow_retries_run_again_at_the_next_start(play, server):
    play.start("""
        with DAG(ID):
            @task(retry_delay=timedelta(hours=1))
            def hold():
                note(os.getpid())
                wait_for()

            hold.override(task_id="again", retries=1)(), hold.override(task_id="once", retries=0)()
    """)
    pids = set(map(int, play.notes(2)))
    unconfirmed = server.command("stop", "--now")
    assert (unconfirmed.returncode, "pass --yes" in unconfirmed.stderr) == (2, True)
    assert checked(server.api.get("/api/v2/engine"))["state"] == "running"

    assert server.command("stop", "--now", "--yes").returncode == 0
    server.wait_until_stopped()
    until(lambda: not pids & {process.pid for process in server.nodes.processes()}, what="both to end")
    play.open()
    server.start_scheduler()

    assert play.finish() == "failed"
    assert (play.states(), len(play.notes())) == ({"again": "success", "once": "failed"}, 3)
    assert "stopped while the task ran" in play.instance("once")["error"]


def test_a_restored_installation_goes_on_from_its_backup(play, server, postgres, tmp_path):
    checked(server.api.post("/api/v2/variables", json={"key": "age", "value": "backed up"}))
    play.start("""
        from airflow.sdk import Variable

        with DAG(ID):
            @task
            def make():
                note("make")
                return bytes(1_000_000)

            @task(retries=1, retry_delay=timedelta(hours=1))
            def use(made):
                note("use")
                wait_for()
                return [len(made), Variable.get("age")]

            use(make())
    """)
    play.notes(2)
    url, storage = server.env["RAYFLOW_DATABASE_URL"], server.home / "storage"
    postgres.run("pg_dump", "--format=custom", "--file", tmp_path / "dump", url)
    shutil.copytree(storage, tmp_path / "storage")
    checked(server.api.patch("/api/v2/variables/age", json={"key": "age", "value": "later"}))
    play.open()
    assert (play.finish(), play.result("use")) == ("success", [1_000_000, "later"])

    assert server.command("stop", "--now", "--yes").returncode == 0
    server.wait_until_stopped()
    server.web.stop()
    postgres.drop_database(url)
    postgres.run("pg_restore", "--create", "--exit-on-error", "--dbname", postgres.url("postgres"), tmp_path / "dump")
    shutil.rmtree(storage)
    shutil.copytree(tmp_path / "storage", storage)
    assert server.command("drain", "--no-wait").returncode == 0
    server.start_scheduler()
    server.start_api_server()

    play.wait_for_reason("use", "drained")
    assert play.notes() == ["make", "use"]
    assert server.command("resume").returncode == 0
    assert (play.finish(), play.result("use")) == ("success", [1_000_000, "backed up"])
    assert play.notes() == ["make", "use", "use"]


def test_a_node_with_another_version_gets_no_tasks_until_it_has_the_scheduler_s(play, server, tmp_path):
    (installed := tmp_path / "rayflow-0.0.1.dist-info").mkdir()
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: rayflow\nVersion: 0.0.1\n")
    server.nodes.add("behind", {"PYTHONPATH": str(tmp_path)}, num_cpus=1, resources={"rare": 1})
    play.start("""
        with DAG(ID):
            task(lambda: note(os.environ["TEST_NODE"]), task_id="there", resources={"rare": 1})()
    """)
    fault = f"it has Rayflow 0.0.1, and the scheduler has {version('rayflow')}"
    play.wait_for_reason("there", fault)
    checks = json.loads(server.command("doctor", "--output", "json").stdout)
    assert [each["detail"] for each in checks if each["status"] == "failed"] == [fault]
    assert play.notes() == []

    installed.rename(tmp_path / "replaced")
    assert (play.finish(), play.notes()) == ("success", ["behind"])


def test_a_folder_that_nodes_do_not_share_is_refused(server, postgres, tmp_path):
    another = {"RAYFLOW_HOME": str(tmp_path / "home"), "RAYFLOW_DATABASE_URL": postgres.new_database()}
    # Each process has a working folder of its own, so this one path is another folder for the nodes.
    command = [RAYFLOW, "scheduler", server.folder]
    env = server.env | another | {"RAYFLOW_STORAGE_URL": "/proc/self/cwd/storage"}
    refused = Program(command, tmp_path / "log", env, cwd=tmp_path)

    assert refused.process.wait(90) == 2
    assert "does not share the storage at /proc/self/cwd/storage" in refused.output

"""The Rayflow that `connect()` starts."""

import os
import stat
import subprocess
import sys

import psutil
import pytest

import rayflow
from rayflow.client import CannotStart, notices, stop_embedded
from rayflow.errors import Unavailable
from tests.submit.test_runs import SCRIPT
from tests.support.cli import RAYFLOW
from tests.support.server import Server
from tests.support.wait import until

LEAVES = """
import os, sys, time, rayflow

class Answer:
    ray = None

@rayflow.task
def late():
    while not os.path.exists("go"):
        time.sleep(0.01)
    answer = Answer()
    answer.ray = os.environ.get("RAY_OF_THE_CALLER")
    return answer

with rayflow.DAG("left") as dag:
    late()
print(rayflow.connect(idle_timeout=1).submit(dag).run_id)
assert "ray" not in sys.modules and os.environ["RAY_OF_THE_CALLER"]
"""


@pytest.fixture
def home(home):
    yield home
    stop_embedded()


def processes(home):
    supervisor = psutil.Process(notices.read(home / notices.EMBEDDED)["pid"])
    return [supervisor, *supervisor.children(recursive=True)]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_it_is_shared_outlives_its_callers_stops_when_idle_and_comes_back(home, cell, tmp_path):
    env = os.environ | {"RAY_OF_THE_CALLER": "1"}
    scripts = [LEAVES, SCRIPT.replace("connect()", "connect(idle_timeout=1)")]  # Either may be the one to start it.
    callers = [
        subprocess.Popen([sys.executable, "-c", each], env=env, stdout=subprocess.PIPE, text=True) for each in scripts
    ]
    run_id, squares = (caller.communicate(timeout=90)[0].strip() for caller in callers)
    assert ([caller.returncode for caller in callers], squares) == ([0, 0], "[1, 4, 9]")
    assert stat.S_IMODE((home / notices.API).stat().st_mode) == 0o600

    first = processes(home)
    refused = subprocess.run([RAYFLOW, "standalone", home, "--port", "0"], capture_output=True, text=True, timeout=60)
    assert refused.returncode == 2 and "stop_embedded()" in refused.stderr

    client = rayflow.connect()
    run = client.get_run("left", run_id)
    assert run.state == "running" and processes(home)[0] == first[0]
    (tmp_path / "go").touch()
    assert run.result("late").ray is None
    with pytest.raises(CannotStart):  # Such a run does not keep it up.
        client.submit(cell("with DAG('stuck') as dag: task(lambda: 1, task_id='t', num_gpus=64)()")).wait(30)
    source = "with DAG('nightly', schedule='@yearly') as dag: task(lambda: 'kept', task_id='t')()"
    client.deploy(cell(source))
    client.dags.pause("nightly")
    until(lambda: all(map(has_ended, first)), 30, "the idle Rayflow to stop")

    assert run.state == "success"
    assert not client.dags.unpause("nightly").is_stale
    assert client.get_run("nightly", client.runs.trigger("nightly").dag_run_id).result("t") == "kept"
    second = processes(home)
    assert stop_embedded()
    until(lambda: all(map(has_ended, second)), 5, "its processes to end")
    assert not stop_embedded()


@pytest.mark.slow
def test_an_idle_one_makes_way_for_standalone(home, tmp_path):
    client = rayflow.connect()
    client.variables.create("kept", "yes")

    with Server(home, tmp_path / "dags") as server:
        assert not notices.read(home / notices.EMBEDDED)
        assert client.variables.get("kept").value == "yes"
        assert client.http.url.rstrip("/") == server.url.rstrip("/")


def test_it_does_not_stand_in_for_a_cluster_nor_believe_an_old_notice(home, monkeypatch):
    home.mkdir()
    (home / notices.API).write_text('{"url": "http://127.0.0.1:1", "token": "old"}')
    monkeypatch.setenv("RAYFLOW_DATABASE_URL", "postgresql://127.0.0.1:1/none")

    with pytest.raises(Unavailable, match="name a Ray cluster or a database server"):
        rayflow.connect()

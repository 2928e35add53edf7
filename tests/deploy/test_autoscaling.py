"""Ray's own autoscaler, with its provider that starts nodes as processes of this host."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
from dotenv import dotenv_values

from tests.deploy import lab
from tests.support.cli import RAYFLOW, REPOSITORY
from tests.support.rest import checked
from tests.support.server import Server
from tests.support.wait import until

reason = lab.why_unavailable()
pytestmark = [pytest.mark.slow, pytest.mark.timeout(500), pytest.mark.skipif(bool(reason), reason=f"No lab: {reason}")]

HEAD_ID = "f" * 51 + "00000"  # The provider knows its head by this.
STORE = 100 * 2**20
CLUSTER = {
    "cluster_name": "lab",
    "provider": {
        "type": "external",
        "module": "tests.deploy.fake_nodes.Provider",
        "launch_multiple": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    },
    "auth": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    "initialization_commands": [],
    **{f"{role}setup_commands": [] for role in ("", "head_", "worker_")},
    **{f"{role}_start_ray_commands": [] for role in ("head", "worker")},
    "max_workers": 3,
    "idle_timeout_minutes": 0.1,
    "head_node_type": "ray.head.default",
    "available_node_types": {
        name: {
            "resources": {"object_store_memory": STORE, "memory": 2**30, **offers},
            "node_config": {},
            "max_workers": most,
        }
        for name, offers, most in [
            ("ray.head.default", {"CPU": 0}, 0),
            ("cpu", {"CPU": 1}, 1),
            ("gpu", {"CPU": 1, "GPU": 1}, 2),
        ]
    },
}
SETTINGS = "[queues.gpu]\nnum_gpus = 1\n"
DAG = """
    import os, time
    from pathlib import Path
    import numpy
    from rayflow import DAG, task

    @task(queue="gpu")
    def train(seed):
        (Path.home() / f"started-{seed}").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
        while len(list(Path.home().glob("started-*"))) < 2:  # So each needs a node of its own.
            time.sleep(0.1)
        return numpy.full(1_000_000, seed)

    @task
    def add_up(results):
        return sum(int(each.sum()) for each in results)

    with DAG("grow"):
        add_up(train.expand(seed=[1, 2]))
"""


def test_a_gpu_queue_grows_from_zero_and_shrinks_back_and_its_values_are_kept(tmp_path, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # For Ray's sockets.
        monkeypatch.setenv("RAY_TMPDIR", short)
        try:
            lab.run(grow_and_shrink, tmp_path, timeout=450)
        finally:
            for log in Path(short).glob("ray/session_latest/logs/monitor.*"):
                shutil.copy(log, tmp_path)


def grow_and_shrink(folder):
    start_head()
    (folder / "home").mkdir()
    (folder / "home/rayflow.toml").write_text(SETTINGS)
    env = {"RAYFLOW_RAY_ADDRESS": f"{lab.ADDRESS}:6379", "TMPDIR": os.environ["RAY_TMPDIR"]}
    with Server(folder / "home", folder / "dags", env) as server:
        server.add_dag("grow", DAG)
        server.wait_for_dag("grow")
        assert workers() == []

        run_id = server.trigger("grow")
        until(lambda: workers().count("gpu") == 2, 120, "two GPU nodes", every=0.5)
        assert server.wait("grow", run_id, 120, every=0.5)["state"] == "success"
        assert [(Path.home() / f"started-{seed}").read_text() for seed in (1, 2)] == ["0", "0"]
        until(lambda: not workers(), 120, "every node to go", every=0.5)

        # The values outlive the nodes that made them.
        again = {"dry_run": False, "only_failed": False, "dag_run_id": run_id, "task_ids": ["add_up"]}
        checked(server.api.post("/api/v2/dags/grow/clearTaskInstances", json=again))
        until(lambda: "cpu" in workers(), 120, "a node without a GPU", every=0.5)
        assert server.wait("grow", run_id, every=0.5)["state"] == "success"
        assert server.xcom("grow", run_id, "add_up") == 3_000_000
        assert [each["try_number"] for each in server.instances("grow", run_id)] == [2, 1, 1]


def start_head():
    # Under this name, the file also keeps Ray from asking metadata services where it runs.
    (config := Path.home() / "ray_bootstrap_config.yaml").write_text(json.dumps(CLUSTER))
    os.environ.update(dotenv_values(REPOSITORY / "cluster-configs/ray.env"), RAY_AUTH_TOKEN=secrets.token_hex(32))
    autoscaler = {
        "PYTHONPATH": str(REPOSITORY),
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    }
    options = ["--num-cpus=0", f"--object-store-memory={STORE}", f"--autoscaling-config={config}"]
    command = [RAYFLOW.with_name("ray"), "start", "--head", "--include-log-monitor=false", *options]
    subprocess.run(command, env=os.environ | autoscaler, check=True)


def workers():
    """The group of each worker node."""
    raylets = [
        each.info["environ"] for each in psutil.process_iter(["name", "environ"]) if each.info["name"] == "raylet"
    ]
    return sorted(env["RAY_NODE_TYPE_NAME"] for env in raylets if env and "RAY_NODE_TYPE_NAME" in env)

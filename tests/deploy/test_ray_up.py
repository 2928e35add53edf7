"""cluster-configs/on-premises.yaml as it is, with `ray up` over SSH, PostgreSQL and S3."""

import os
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from cryptography.fernet import Fernet

from tests.deploy import lab
from tests.support.cli import RAYFLOW, REPOSITORY
from tests.support.postgres import Postgres
from tests.support.rest import Rest
from tests.support.s3 import S3
from tests.support.wait import until

reason = lab.why_unavailable("sshd", "ssh", "rsync", "uptime")
pytestmark = [pytest.mark.slow, pytest.mark.timeout(600), pytest.mark.skipif(bool(reason), reason=f"No lab: {reason}")]

HEAD, WORKER = "192.0.2.10", "192.0.2.11"
PASSWORD = "it's $ecret & long"
UV = RAYFLOW.with_name("uv")
SENT = ("rayflow", "actors", "storage", "ui", "cluster-configs")
DAGS = """
import importlib.util, os, socket, time
from pathlib import Path
import numpy
from rayflow import DAG, task

@task
def make():
    return numpy.arange(1_000_000)

@task
def look(numbers):
    modules = [name for name in ("old", "new") if importlib.util.find_spec(f"rayflow.{name}")]
    return {"host": socket.gethostname(), "sum": int(numbers.sum()), "modules": modules, "env": dict(os.environ)}

@task
def last():
    with open(Path.home() / "starts", "a") as file:
        print("started", file=file)
    while not (Path.home() / "go").exists():
        time.sleep(0.1)
    return bool(importlib.util.find_spec("rayflow.old"))

with DAG("short"):
    look(make())

with DAG("long"):
    last()
"""


def test_ray_up_ends_serving_and_upgrades_under_a_running_task(tmp_path, monkeypatch):
    # The hosts reach no index, so what they will install must be in uv's cache.
    pins = ["--constraint", "constraints.txt", "--build-constraint", "constraints.txt"]
    fetch = [UV, "pip", "install", "-q", "--python", sys.executable, "--target", tmp_path / "fetched", *pins, "-e", "."]
    subprocess.run(fetch, cwd=REPOSITORY, check=True)
    monkeypatch.setenv("UV_CACHE_DIR", subprocess.check_output([UV, "cache", "dir"], text=True).strip())
    monkeypatch.setenv("XDG_CONFIG_HOME", os.environ.get("XDG_CONFIG_HOME") or str(Path.home() / ".config"))
    try:
        lab.run(bring_up_and_upgrade, tmp_path, timeout=500)
    finally:
        for bulky in (tmp_path / "fetched", *tmp_path.glob("*/home/rayflow-cluster/venv")):
            shutil.rmtree(bulky)


def bring_up_and_upgrade(folder):
    laptop, checkout = Path.home(), folder / "checkout"
    for name in SENT:
        shutil.copytree(REPOSITORY / name, checkout / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "constraints.txt", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, checkout)
    (checkout / "rayflow/old.py").touch()
    make_hosts(folder, laptop)
    worker = folder / "worker/home"

    def ray_up(*options):
        command = [RAYFLOW.with_name("ray"), "up", "--yes", *options, "cluster-configs/on-premises.yaml"]
        own = {"RAY_TMPDIR": str(laptop), "AUTOSCALER_NODE_START_WAIT_S": "30"}
        subprocess.run(command, cwd=checkout, env=os.environ | own, check=True)

    with Postgres() as postgres, closing(S3(folder / "s3.log")) as s3:
        write_secrets(laptop / ".config/rayflow/cluster", postgres, s3)
        ray_up()
        rayflow = Rest(8080)
        rayflow.api.base_url = httpx.URL(f"http://{HEAD}:8080")
        rayflow.log_in(PASSWORD)
        until(rayflow.is_healthy)

        def look():
            run_id = rayflow.trigger("short")
            assert rayflow.wait("short", run_id, timeout=150, every=0.5)["state"] == "success"
            return rayflow.xcom("short", run_id, "look")

        seen = look()
        assert (seen["host"], seen["sum"], seen["modules"]) == ("worker", 499_999_500_000, ["old"])
        assert (seen["env"]["RAY_AUTH_MODE"], seen["env"]["RAY_USAGE_STATS_ENABLED"]) == ("token", "0")
        assert not {"RAYFLOW_DATABASE_URL", "RAYFLOW_FERNET_KEY", "RAYFLOW_ADMIN_PASSWORD"} & seen["env"].keys()
        assert (worker / ".ray/auth_token").read_text() == (laptop / ".ray/auth_token").read_text()

        long_run = rayflow.trigger("long")
        until((worker / "starts").exists)
        (checkout / "rayflow/old.py").rename(checkout / "rayflow/new.py")
        ray_up("--no-restart")
        until(rayflow.is_healthy)
        assert look()["modules"] == ["new"]
        (worker / "go").touch()
        assert rayflow.wait("long", long_run)["state"] == "success"
        assert rayflow.xcom("long", long_run, "last") is True
        assert (worker / "starts").read_text() == "started\n"

        search = ["grep", "-rlF", "--exclude-dir=venv", "--devices=skip", postgres.password, "head", "worker"]
        found = subprocess.run(search, cwd=folder, capture_output=True, text=True)  # Files may vanish meanwhile.
        assert found.stdout == "head/home/rayflow-cluster/secrets/head.env\n"


def make_hosts(folder, laptop):
    key = laptop / ".ssh/rayflow"
    key.parent.mkdir(parents=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    env = {name: value for name, value in os.environ.items() if name.startswith(("UV_", "XDG_CONFIG_"))} | {
        "PATH": f"{lab.HOME}/bin:/usr/bin:/bin",
        "UV_OFFLINE": "1",
        "UV_COMPILE_BYTECODE": "0",  # Little of it is ever imported here.
    }
    profile = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
    for name, address in {"head": HEAD, "worker": WORKER}.items():
        lab.add_host(folder / name, address, key.with_suffix(".pub").read_text(), profile)
        (programs := folder / name / "home/bin").mkdir()
        (programs / "python3").symlink_to(Path(sys.executable).resolve())
        shutil.copy(UV, programs)
    (folder / "head/home/dags").mkdir()
    (folder / "head/home/dags/both.py").write_text(DAGS)


def write_secrets(place, postgres, s3):
    for port in (postgres.port, httpx.URL(s3.endpoint).port):
        lab.publish(port)
    head = {
        "RAYFLOW_DATABASE_URL": postgres.new_database(),
        "RAYFLOW_STORAGE_URL": s3.new_bucket(),
        "RAYFLOW_FERNET_KEY": Fernet.generate_key().decode(),
        "RAYFLOW_ADMIN_PASSWORD": PASSWORD,
        "SCHEDULER_ARGUMENTS": f"{lab.HOME}/dags",
        "API_SERVER_ARGUMENTS": f"--host {HEAD}",
    }
    place.mkdir(parents=True)
    for name, values in {"head": head, "nodes": s3.env | {"AWS_EC2_METADATA_DISABLED": "true"}}.items():
        text = "".join(f"{key}={value}\n" for key, value in values.items()).replace("127.0.0.1", lab.ADDRESS)
        (place / f"{name}.env").write_text(text, encoding="utf-8-sig", newline="\r\n")  # As Notepad saves it.

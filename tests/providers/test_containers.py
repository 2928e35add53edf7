"""What the Kubernetes and Docker providers ask for. A stand-in for each API keeps the request and refuses it."""

import base64
import json
import pickle
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from rayflow import DAG, airflow_names, task
from tests.support.operators import states
from tests.support.services import Web

DAY = datetime(2024, 3, 10, tzinfo=UTC)
PODS = "/api/v1/namespaces/jobs/pods"
CREATE = "POST /v1.44/containers/create"


@pytest.fixture
def api(monkeypatch):
    airflow_names.install()
    with Web() as web:
        web.routes |= {f"GET {PODS}": (200, {"items": []}), f"POST {PODS}": (403, {"message": "Refused"})}
        web.routes |= {"GET /v1.44/images/json": (200, [{"Id": "1"}]), CREATE: (403, {"message": "Refused"})}
        web.routes["GET /v1.44/_ping"] = 200, "OK"
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{web.port}"}}],
            "users": [{"name": "test", "user": {"token": "pod-token"}}],
        }
        connection = {"conn_type": "kubernetes", "extra": {"kube_config": json.dumps(config), "in_cluster": False}}
        monkeypatch.setenv("AIRFLOW_CONN_KUBERNETES_DEFAULT", json.dumps(connection))
        yield web


def on_docker(api):
    return {"docker_url": f"tcp://127.0.0.1:{api.port}", "api_version": "1.44", "mount_tmp_dir": False}


def call_as_the_container_would(environment, folder):
    for name, variable in (("script.py", "__PYTHON_SCRIPT"), ("input", "__PYTHON_INPUT")):
        (folder / name).write_bytes(base64.b64decode(environment[variable]))
    subprocess.run([sys.executable, "-IS", "script.py", "input", "output", "none", "output"], cwd=folder, check=True)
    return (folder / "output").read_bytes()


def test_the_pod_operator_asks_for_the_right_pod(api):
    from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
    from kubernetes.client import models

    with DAG("pods") as dag:
        KubernetesPodOperator(
            task_id="load",
            namespace="jobs",
            image="loader:{{ ds_nodash }}",
            cmds=["load"],
            arguments=["--day", "{{ ds }}"],
            env_vars=[models.V1EnvVar(name="TASK", value="{{ ti.task_id }}")],
            container_resources=models.V1ResourceRequirements(limits={"memory": "{{ 2 * 4 }}Gi"}),
        )

    assert states(dag.test(logical_date=DAY)) == {"load": "failed"}
    [request] = api.received(f"POST {PODS}")
    [container], labels = request.json()["spec"]["containers"], request.json()["metadata"]["labels"]
    assert {name.lower(): value for name, value in request.headers.items()}["authorization"] == "Bearer pod-token"
    assert (container["image"], container["command"]) == ("loader:20240310", ["load"])
    assert (container["args"], container["env"]) == (["--day", "2024-03-10"], [{"name": "TASK", "value": "load"}])
    assert container["resources"] == {"limits": {"memory": "8Gi"}}
    assert (labels["dag_id"], labels["task_id"], labels["try_number"]) == ("pods", "load", "1")


def test_task_kubernetes_sends_a_program_that_works(api, tmp_path):
    @task.kubernetes(image="python", namespace="jobs")
    def double(number):
        return 2 * number

    with DAG("pods") as dag:
        double(21)
    dag.test()

    [container] = api.received(f"POST {PODS}")[0].json()["spec"]["containers"]
    assert call_as_the_container_would({each["name"]: each["value"] for each in container["env"]}, tmp_path) == b"42"


def test_the_docker_operator_asks_for_the_right_container(api):
    from airflow.providers.docker.operators.docker import DockerOperator

    with DAG("containers") as dag:
        options = {"command": "load {{ ds }}", "environment": {"TASK": "{{ ti.task_id }}"}, "mem_limit": "1g"}
        DockerOperator(task_id="load", image="loader:1", **options, **on_docker(api))

    assert states(dag.test(logical_date=DAY)) == {"load": "failed"}
    [body] = [request.json() for request in api.received(CREATE)]
    assert (body["Image"], body["Cmd"], body["Env"]) == ("loader:1", ["load", "2024-03-10"], ["TASK=load"])
    assert body["HostConfig"]["Memory"] == 2**30


def test_task_docker_sends_a_program_that_works(api, tmp_path):
    @task.docker(image="python", **on_docker(api))
    def describe(number, unit):
        return {"text": f"{number} {unit}"}

    with DAG("containers") as dag:
        describe(3, unit="{{ ti.task_id }}")
    dag.test()

    environment = dict(each.split("=", 1) for each in api.received(CREATE)[0].json()["Env"])
    assert pickle.loads(call_as_the_container_would(environment, tmp_path)) == {"text": "3 describe"}

"""Each file in cluster-configs, before its own tool or schema. Nothing here uses the network."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib

import kubernetes_validate
import pytest
import yaml
from dotenv import dotenv_values

from rayflow.settings import Settings
from rayflow_actors import local_ray
from tests.support.cli import REPOSITORY

CONFIGS = REPOSITORY / "cluster-configs"
CHART = CONFIGS / "helm/rayflow"
LAUNCHERS = ("aws", "gcp", "on-premises")
VALUES = ["--set=image=registry.example/rayflow:1", "--set=dags.source=s3://b/dags", "--set=storageUrl=s3://b/rayflow"]
KUBERNETES = "1.33"

# In a process of its own, since Ray reads its environment when it is imported.
AS_RAY_READS_THEM = """
import json, sys
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.util import prepare_config, validate_config

def read(given):
    if given.get("kind") == "RayCluster":
        return _derive_autoscaling_config_from_ray_cr(given)
    validate_config(config := prepare_config(given))
    return config

json.dump([read(each) for each in json.load(sys.stdin)], sys.stdout)
"""


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def output(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_ray_reads(*configs):
    return json.loads(output(sys.executable, "-c", AS_RAY_READS_THEM, input=json.dumps(configs)).splitlines()[-1])


def render(*options):
    text = output("helm", "template", "r", CHART, f"--kube-version={KUBERNETES}", *VALUES, *options)
    return {each["kind"]: each for each in yaml.safe_load_all(text) if each}


@pytest.fixture(scope="module")
def launchers():
    files = [yaml.safe_load((CONFIGS / f"{name}.yaml").read_text()) for name in LAUNCHERS]
    return dict(zip(LAUNCHERS, as_ray_reads(*files), strict=True))


@pytest.fixture(scope="module")
def chart():
    return render()


def groups_by_queue(config):
    def holds(group, queue):
        asked = {"CPU": queue.num_cpus, "GPU": queue.num_gpus, "memory": queue.memory, **queue.resources}
        return all(group["resources"].get(name, 0) >= amount for name, amount in asked.items())

    queues = Settings(**tomllib.loads((CONFIGS / "rayflow.toml").read_text())).queues
    groups = config["available_node_types"]
    assert {group["min_workers"] for group in groups.values()} == {0}
    return {name: {key for key, group in groups.items() if holds(group, queue)} for name, queue in queues.items()}


SERVED = {"default": {"cpu", "highmem", "gpu"}, "highmem": {"highmem"}, "gpu": {"gpu"}, "spot": {"spot"}}


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_each_queue_has_its_group_and_only_one_is_pre_emptible(launchers, cloud):
    groups = launchers[cloud]["available_node_types"]

    assert groups_by_queue(launchers[cloud]) == SERVED
    assert [name for name, group in groups.items() if "spot" in json.dumps(group["node_config"]).lower()] == ["spot"]


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_a_cloud_is_set_up_like_the_hosts_that_are_really_run(launchers, cloud):
    ours, run_for_real = launchers[cloud], launchers["on-premises"]

    for key in ("auth_mode", "file_mounts", "cluster_synced_files", "rsync_exclude", "rsync_filter"):
        assert ours[key] == run_for_real[key]
    assert all((REPOSITORY / path).exists() for path in ours["file_mounts"].values() if not path.startswith("~"))
    for key in ("head_start_ray_commands", "worker_start_ray_commands"):
        assert all(command in other for command, other in zip(ours[key], run_for_real[key], strict=True))
    for key in ("head_setup_commands", "worker_setup_commands"):
        assert ours[key][-1].startswith(run_for_real[key][-1])


def test_a_cluster_is_given_what_a_private_ray_is():
    wanted = local_ray._ENVIRONMENT | {f"RAY_{name}": str(int(each)) for name, each in local_ray._SYSTEM_CONFIG.items()}
    del wanted["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]

    assert dotenv_values(CONFIGS / "ray.env") == wanted


@needs("helm")
def test_the_chart_fits_the_schemas_of_helm_and_kubernetes(chart):
    output("helm", "lint", "--strict", f"--kube-version={KUBERNETES}", CHART, *VALUES)
    cluster = chart["RayCluster"]["spec"]
    pods = [
        {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "ray"}, "template": group["template"]}
        for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])
    ]

    for each in (*pods, *(chart[kind] for kind in chart.keys() - {"RayCluster"})):
        kubernetes_validate.validate(each, KUBERNETES, strict=True)
    assert f"ray=={cluster['rayVersion']}\n" in (REPOSITORY / "constraints.txt").read_text()


@needs("helm")
def test_the_autoscaler_finds_a_group_for_each_queue_in_the_chart(chart):
    (config,) = as_ray_reads(chart["RayCluster"] | {"metadata": {"name": "r", "namespace": "default"}})
    spot = chart["RayCluster"]["spec"]["workerGroupSpecs"][-1]["rayStartParams"]["resources"]

    assert groups_by_queue(config) == SERVED
    assert json.loads(*shlex.split(spot)) == {"spot": 1000}
    assert chart["ConfigMap"]["data"]["rayflow.toml"] == (CONFIGS / "rayflow.toml").read_text()


@needs("helm")
def test_rays_containers_get_the_token_and_no_other_secret(chart):
    cluster = chart["RayCluster"]["spec"]
    token = {"secretKeyRef": {"name": "rayflow", "key": "auth_token"}}

    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        (ray,) = group["template"]["spec"]["containers"]
        given = {each["name"]: each.get("value") or each["valueFrom"] for each in ray["env"]}
        assert (given, ray["envFrom"]) == (dotenv_values(CONFIGS / "ray.env") | {"RAY_AUTH_TOKEN": token}, [])


@needs("helm")
def test_values_reach_the_commands_as_they_are_and_a_group_can_be_dropped():
    chart = render("--set=dags.ref=it's $x", "--set=apiServer.proxies={10.0.0.0/8}", "--set=groups.spot=null")
    cluster = chart["RayCluster"]["spec"]
    (scheduler,) = cluster["headGroupSpec"]["template"]["spec"]["initContainers"]
    (server,) = chart["Deployment"]["spec"]["template"]["spec"]["containers"]

    assert scheduler["command"][-2:] == ["s3://b/dags", "--ref=it's $x"]
    assert server["command"][-1] == "--proxy=10.0.0.0/8"
    assert [group["groupName"] for group in cluster["workerGroupSpecs"]] == ["cpu", "gpu", "highmem"]


@needs("helm")
@pytest.mark.parametrize("bad", ["storageUrl=/data", "storageUrl=file:///data", "image=", "storageURL=s3://b"])
def test_the_chart_refuses_bad_values(bad):
    done = run("helm", "template", "r", CHART, f"--kube-version={KUBERNETES}", *VALUES, f"--set={bad}")

    assert done.returncode and bad.partition("=")[0] in done.stderr


@needs("docker-compose")
def test_compose_accepts_its_file_but_not_without_a_password(tmp_path):
    command = ["docker-compose", "--file", CONFIGS / "compose.yaml", "--env-file", os.devnull, "config"]
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "DAGS": str(tmp_path)}
    services = yaml.safe_load(output(*command, env=env | {"POSTGRES_PASSWORD": "abc"}))["services"]
    build = services["rayflow"]["build"]

    assert [port["host_ip"] for each in services.values() for port in each.get("ports", ())] == ["127.0.0.1"]
    assert os.path.isfile(os.path.join(build["context"], build["dockerfile"]))
    assert "POSTGRES_PASSWORD" in run(*command, env=env).stderr

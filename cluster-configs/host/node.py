"""What the `ray up` files run on a host once Rayflow is installed, as ~/rayflow-cluster/node."""

import fcntl
import json
import os
import resource
import shlex
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import click
from dotenv import dotenv_values

PLACE = Path.home() / "rayflow-cluster"
PROGRAMS = PLACE / "venv/bin"
SETTINGS = PLACE / "current/cluster-configs"  # Rayflow finds rayflow.toml in its working folder.
SERVICES = ("scheduler", "api-server")
RAY_PORT = 6379
PASS_ON = {"ignore_unknown_options": True, "allow_interspersed_args": False}


def read_env(path: Path) -> dict[str, str]:
    return {name: value or "" for name, value in dotenv_values(path, interpolate=False, encoding="utf-8-sig").items()}


def node_environment() -> dict[str, str]:
    """What Ray, and so every task, gets."""
    # `ray up` sets the last two, and with the first of them every task would compute on one core.
    withheld = ("RAYFLOW_", "OMP_NUM_THREADS", "PYTHONWARNINGS")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(withheld)}
    path = {"PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
    shared = read_env(PLACE / "secrets/nodes.env")
    if misplaced := [name for name in shared if name.startswith("RAYFLOW_")]:
        raise click.ClickException(f"Every task can read nodes.env. Move {', '.join(misplaced)} to head.env.")
    return inherited | path | read_env(SETTINGS / "ray.env") | shared


def head_environment() -> dict[str, str]:
    return node_environment() | {"RAYFLOW_RAY_ADDRESS": f"127.0.0.1:{RAY_PORT}"} | read_env(PLACE / "secrets/head.env")


@click.group()
def main() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))


@main.command("ray", context_settings=PASS_ON, add_help_option=False)
@click.argument("arguments", nargs=-1)
def run_ray(arguments: tuple[str, ...]) -> None:
    """Run Ray's command, with nothing of head.env."""
    os.execve(PROGRAMS / "ray", [PROGRAMS / "ray", *arguments], node_environment())


@main.command("rayflow", context_settings=PASS_ON, add_help_option=False)
@click.argument("arguments", nargs=-1)
def run_rayflow(arguments: tuple[str, ...]) -> None:
    """Run Rayflow's command on the head."""
    os.chdir(SETTINGS)
    os.execve(PROGRAMS / "rayflow", [PROGRAMS / "rayflow", *arguments], head_environment())


@main.command()
def serve() -> None:
    """Start the scheduler and the API server, each in place of one that is running, and wait until they are ready."""
    (PLACE / "logs").mkdir(exist_ok=True)
    for name in SERVICES:
        end(name)
        with open(PLACE / f"logs/{name}.log", "a+", errors="replace") as log:
            start = log.tell()
            options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": log}
            keeper = subprocess.Popen([PLACE / "node", "keep", name], start_new_session=True, **options)
            ready = keeper.stdout.readline().decode()
            log.seek(start)
            click.echo(log.read() + ready, nl=False)
        if not ready:
            raise click.ClickException(f"`rayflow {name}` did not start.")


@main.command()
def stop() -> None:
    """Stop the scheduler and the API server."""
    for name in SERVICES:
        end(name)


def end(name: str) -> None:
    """Its keeper holds the lock for as long as it lives, so the id in the file is never another process's."""
    with suppress(FileNotFoundError, ProcessLookupError), open(PLACE / f"{name}.pid") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.kill(int(file.read()), signal.SIGTERM)
            fcntl.flock(file, fcntl.LOCK_EX)


@main.command(hidden=True)
@click.argument("name")
def keep(name: str) -> None:
    """Pass on the line that says that it is ready. From then on, start it again whenever it fails."""
    environment = head_environment()
    arguments = shlex.split(environment.pop(f"{name}_arguments".upper().replace("-", "_"), ""))

    def start(stdout: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen([PROGRAMS / "rayflow", name, *arguments], env=environment, cwd=SETTINGS, stdout=stdout)

    def pass_on_stop(*_: object) -> None:
        stopping.set()
        process.terminate()

    with open(PLACE / f"{name}.pid", "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.truncate(0)
        print(os.getpid(), file=file, flush=True)
        stopping, process = threading.Event(), start(subprocess.PIPE)
        signal.signal(signal.SIGTERM, pass_on_stop)
        ready = process.stdout.readline()
        os.write(1, ready)
        while process.wait() and ready and not stopping.wait(2):
            process = start(sys.stderr.fileno())
            if stopping.is_set():  # The signal went to the one before.
                process.terminate()


@main.command(hidden=True)
def is_upgrade() -> None:
    """Exit with 0 if `ray up --no-restart` has found Ray running."""
    launch = json.loads((Path.home() / "ray_bootstrap_config.yaml").read_text())
    with socket.socket() as probe:
        sys.exit(not launch["no_restart"] or probe.connect_ex(("127.0.0.1", RAY_PORT)) != 0)


@main.command(hidden=True)
@click.pass_context
def upgrade(context: click.Context) -> None:
    """Ray's autoscaler sets up only new workers, so those that are running get the release through Ray itself."""
    os.environ.update(node_environment())
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    @ray.remote(num_cpus=0, max_retries=0, max_calls=1)
    def install(release: bytes, script: str) -> None:
        draft = Path.home() / "rayflow-cluster/release.draft"
        draft.write_bytes(release)
        draft.replace(draft.with_suffix(".tar"))
        done = subprocess.run(["bash", "-c", script, "install", "worker"], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stdout + done.stderr)

    ray.init(f"127.0.0.1:{RAY_PORT}", logging_level="error", log_to_driver=False)
    files = (PLACE / "release.tar").read_bytes(), (SETTINGS / "host/install").read_text()
    head = ray.get_runtime_context().get_node_id()
    calls = {
        node["NodeManagerAddress"]: install.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(*files)
        for node in ray.nodes()
        if node["Alive"] and node["NodeID"] != head
    }
    for address, call in calls.items():
        try:
            ray.get(call)
            click.echo(f"Installed on {address}.")
        except (ray.exceptions.NodeDiedError, ray.exceptions.TaskUnschedulableError):
            click.echo(f"{address} has left the cluster.")
        except ray.exceptions.RayError as error:
            raise click.ClickException(f"Cannot install on {address}: {error}") from None
    ray.shutdown()
    context.invoke(serve)


if __name__ == "__main__":
    main(prog_name="node")

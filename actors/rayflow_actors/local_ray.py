"""A private Ray on this machine that listens on loopback alone and calls nobody.

`ray.init()` would start Ray's API server, which asks three clouds' metadata services where it runs, whatever the
settings. So the head node is started here, without it. Ray's environment must be set before it is imported.
"""

import logging
import os
import secrets
import shlex
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this is what keeps every port on loopback.
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RUNTIME_ENV_RETRY_TIMES": "1",  # Installers repeat their own requests, and a task has its own retries.
}

_SYSTEM_CONFIG = {
    # A worker takes half a second to start, so those of one burst are kept for the next.
    "idle_worker_killing_time_threshold_ms": 600_000,
    # The control actors are workers too, and must not queue behind tasks for a core. Task workers lower themselves.
    "worker_niceness": 0,
    # Nothing here reads Ray's own metrics or task events, and each process would spend time on them.
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "event_stats": False,
    # Ray would let the actors of a task that has been stopped go on for half a minute.
    "actor_graceful_shutdown_timeout_ms": 3000,
}


@contextmanager
def local_ray(
    *,
    namespace: str = "rayflow",
    num_cpus: int | None = None,
    num_gpus: int | None = None,
    resources: Mapping[str, float] | None = None,
    folder: str | None = None,
) -> Iterator[None]:
    """Start Ray and connect to it. Its processes inherit this one's environment, and end with the block.

    `folder` is for its sockets and logs, and is removed afterwards. Its path must be short.
    """
    folder = folder or new_folder()
    others = set(psutil.Process().children())
    try:
        with socket.socket() as closed:
            # Ray's libraries ask the API server about actors. Unless they are refused at once, each waits 40 seconds.
            closed.bind(("127.0.0.1", 0))
            prepare_environment(token=secrets.token_hex(32))
            os.environ["RAY_API_SERVER_ADDRESS"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
            head = start_node(folder, num_cpus=num_cpus, num_gpus=num_gpus, resources=dict(resources or {}))
            connect(head.address, namespace, _temp_dir=folder, _node_ip_address="127.0.0.1")
            yield
    finally:
        # Nothing of Ray's is worth saving, and an orderly end takes it seconds.
        _kill_trees([child for child in psutil.Process().children() if child not in others])
        shutil.rmtree(folder, ignore_errors=True)


def prepare_environment(token: str) -> None:
    assert "ray" not in sys.modules, "Ray reads its environment when it is imported."
    for inherited in ("RAY_ADDRESS", "RAY_AUTH_TOKEN_PATH", "RAY_REDIS_ADDRESS"):
        os.environ.pop(inherited, None)
    os.environ.update(_ENVIRONMENT, RAY_AUTH_TOKEN=token)


def start_node(folder: str, head_address: str | None = None, **offers: Any) -> Any:
    """Start a head node, or with an address a further node on this machine."""
    from ray._private import services
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class QuietNode(Node):
        def start_api_server(self, **_: object) -> None:
            pass

        def start_raylet(self, *args: Any, **kwargs: Any) -> None:
            os.environ["RAY_ADDRESS"] = self.address  # A task's subprocess then joins this Ray, and starts no other.
            start = services.start_ray_process
            services.start_ray_process = lambda command, *rest, **options: start(_no_agent(command), *rest, **options)
            try:
                super().start_raylet(*args, **kwargs)
            finally:
                services.start_ray_process = start

    parameters = RayParams(
        node_ip_address=offers.pop("node_ip_address", "127.0.0.1"),
        gcs_address=head_address,
        temp_dir=folder,
        include_dashboard=False,
        include_log_monitor=False,  # type: ignore[arg-type]
        no_monitor=True,
        _system_config=None if head_address else dict(_SYSTEM_CONFIG),  # type: ignore[arg-type]
        **offers,
    )
    return QuietNode(parameters, head=head_address is None, shutdown_at_exit=False, spawn_reaper=True)


def _no_agent(raylet: list[str]) -> list[str]:
    """The dashboard's agent would have nothing to do, and costs 65 MiB and half a second of each start.

    The raylet insists on a process in its place, and takes -1 for an unused port.
    """
    ports = ("--metrics-agent-port", "--metrics_export_port", "--dashboard_agent_listen_port")
    stand_in = shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("idle_agent.py"))])
    changed = {"--dashboard_agent_command": stand_in, **dict.fromkeys(ports, "-1")}
    return [part for part in raylet if part.partition("=")[0] not in changed] + [f"{k}={v}" for k, v in changed.items()]


def new_folder() -> str:
    # A socket's path may have about a hundred bytes, and Ray adds some seventy.
    return tempfile.mkdtemp(prefix="rayflow-", dir=None if len(tempfile.gettempdir()) < 16 else "/tmp")


def connect(address: str, namespace: str, **options: object) -> None:
    import ray
    from ray.job_config import JobConfig

    class WithoutDriverFolders(JobConfig):
        """Ray puts the driver's folders on its workers' `sys.path`, where a user's file could shadow a library."""

        _py_driver_sys_path = property(lambda _: [], lambda *_: None)

    # It would print each death of a worker or actor at length, and Rayflow reports those itself.
    ray._private.worker.listen_error_messages = lambda *_: None
    quiet = {"log_to_driver": False, "logging_level": logging.ERROR}
    ray.init(address, namespace=namespace, job_config=WithoutDriverFolders(), **quiet, **options)  # type: ignore[arg-type]


def _kill_trees(roots: list[psutil.Process]) -> None:
    doomed = list(roots)
    for root in roots:
        with suppress(psutil.NoSuchProcess):
            root.suspend()  # Or the raylet would start workers in place of those that die.
            doomed += root.children(recursive=True)
    for process in doomed:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(roots, timeout=5)

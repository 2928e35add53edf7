"""A Ray of several nodes on this machine's loopback, each a program of its own, with GPUs that are only counted."""

import json
import secrets
import shutil
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from rayflow_actors import local_ray
from tests.support.cli import REPOSITORY
from tests.support.processes import Program

_READY = "Ready at "


class Nodes:
    """The head runs no tasks. Every node has `env`."""

    def __init__(self, logs: Path, env: Mapping[str, str]) -> None:
        self._logs, self._env = logs, dict(env)
        self._folder, self._token = local_ray.new_folder(), secrets.token_hex(32)
        self._programs: dict[str, Program] = {}
        self.address: str | None = None
        self.add("head", num_cpus=0)
        self.address = self._programs["head"].output.partition(_READY)[2].split()[0]

    @property
    def joining(self) -> dict[str, str]:
        """The environment in which Rayflow joins."""
        return {
            "RAYFLOW_RAY_ADDRESS": str(self.address),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self._token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "TMPDIR": self._folder,
        }

    def add(self, name: str, env: Mapping[str, str] | None = None, **offers: Any) -> None:
        """Its tasks find its name in TEST_NODE."""
        offers = {"head_address": self.address, "object_store_memory": 200 * 2**20, **offers}
        env = {**self._env, **(env or {}), "TEST_NODE": name, "RAY_AUTH_TOKEN": self._token}
        command = [sys.executable, "-m", __name__, self._folder, json.dumps(offers)]
        program = self._programs[name] = Program(command, self._logs / f"{name}.log", env, cwd=REPOSITORY)
        program.wait_until(lambda: _READY in program.output, f"node {name}")

    def processes(self, role: str | None = None) -> list[psutil.Process]:
        return [process for program in self._programs.values() for process in program.processes(role)]

    def kill(self, name: str) -> None:
        self._programs.pop(name).kill()

    def close(self) -> None:
        for name in reversed(list(self._programs)):
            self.kill(name)
        shutil.rmtree(self._folder, ignore_errors=True)


if __name__ == "__main__":
    import os

    local_ray.prepare_environment(os.environ["RAY_AUTH_TOKEN"])
    offers = json.loads(sys.argv[2])
    if "node_ip_address" in offers:
        del os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
    print(f"{_READY}{local_ray.start_node(sys.argv[1], **offers).address}", flush=True)
    signal.pause()

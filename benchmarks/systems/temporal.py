"""Temporal's development server on a synced SQLite file, and one Python worker."""

import re
import subprocess
from collections.abc import Collection
from dataclasses import replace

from benchmarks import peers
from benchmarks.sizes import FULL
from benchmarks.systems.by_driver import DriverSystem
from tests.support.processes import free_port

TUNING = [
    "--sqlite-pragma=journal_mode=WAL",
    "--sqlite-pragma=synchronous=FULL",
    "--dynamic-config-value=system.enableActivityEagerExecution=true",
    "--dynamic-config-value=matching.numTaskqueueReadPartitions=1",
    "--dynamic-config-value=matching.numTaskqueueWritePartitions=1",
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=1000",
]
PRIVATE = ["--ip=127.0.0.1", "--headless", "--dynamic-config-value=frontend.enableServerVersionCheck=false"]


class Temporal(DriverSystem):
    title = "Temporal"
    flows = frozenset({"single", "chain", "fan_out", "mapped", "many_runs", "pass_file"})
    full_sizes = replace(FULL, mapped=5000)
    notes = {"mapped": "in child workflows"}

    def install(self) -> None:
        self._temporal = peers.program("temporal", "temporalio-cli")
        self._python = peers.python_with("temporal", "temporalio==1.35.0", "numpy")
        banner = subprocess.check_output([self._temporal, "--version"], text=True)
        self.versions["Temporal server"] = re.findall(r"Server ([^,)]+)", banner)[0]
        self.versions["Temporal SDK"] = peers.version(self._python, "temporalio")

    def launch(self, flows: Collection[str]) -> None:
        port = free_port()
        self.env |= {"TEMPORAL_VERSION_CHECK_DISABLED": "1", "HOME": str(self.folder)}
        command = [str(self._temporal), "server", "start-dev", f"--port={port}", "--db-filename=temporal.db"]
        server = self.spawn("server", [*command, *TUNING, *PRIVATE])
        server.wait_until(lambda: f":{port}" in server.output, "Temporal to print its address")
        self.launch_driver(self._python, "temporal_driver.py", f"127.0.0.1:{port}")

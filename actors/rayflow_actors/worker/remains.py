"""Ending what is left of a worker that counts as dead, so that its retry never overlaps it.

Ray gives the workers of a dead dispatcher some seconds more, and misses children that have left their process group.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

import psutil

from rayflow_actors.worker.output import spool_path, sweep

MARK = "RAYFLOW_WORKER"  # In the environment of all that a task starts.
SECONDS_FOR_ON_KILL = 5


def end_remains(worker_id: str, spool: Path) -> None:
    deadline = time.monotonic() + SECONDS_FOR_ON_KILL
    while found := _remains(worker_id, spool):
        if time.monotonic() > deadline + SECONDS_FOR_ON_KILL:
            return  # Stuck in the kernel, where it runs no more of the task.
        if time.monotonic() > deadline or not any(map(_is_worker, found)):
            for process in found:
                with suppress(psutil.Error):
                    for member in (*process.children(recursive=True), process):
                        member.kill()
        time.sleep(0.05)


def end_all_remains(node_folder: Path) -> None:
    """Ray has been stopped. Nobody will ask for its workers' output, which is not masked yet."""
    folder = spool_path(node_folder, "_").parent
    for spool in folder.glob("*"):
        if not spool.suffix:
            end_remains(spool.name, spool)
    sweep(folder)


def end_offspring(worker_id: str) -> None:
    """From within a worker: kill all that its tasks started, even what has lost its parent."""
    marked = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get(MARK) == worker_id:
                marked.append(process)
    for process in (*marked, *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            process.kill()


def _remains(worker_id: str, spool: Path) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            # A variable that a process sets itself does not show, so the worker and its forks go by their output.
            if process.environ().get(MARK) == worker_id or os.path.samefile(f"/proc/{process.pid}/fd/2", spool):
                found.append(process)
    return found


def _is_worker(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        parent = process.parent()
        return parent is not None and parent.name() == "raylet"
    return False

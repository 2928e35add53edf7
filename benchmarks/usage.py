"""What a set of processes costs. Linux only."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.processes import has_role

MIB = 2**20
WORKERS, DATABASE = "Workers", "PostgreSQL"
Parts = Mapping[str, list[psutil.Process]]

_PARTS = {  # By role.
    "Shard": "Shards",
    "Dispatcher": "Dispatcher",
    "Coordinator": "Coordinator",
    "Triggerer": "Triggerer",
    "parser": "Parser",
    "server": "API and pages",
    "engine": "Engine",
    "raylet": "Ray's raylet",
    "gcs_server": "Ray's GCS",
}
_REST = "Other processes"


def memory_mib(processes: Iterable[psutil.Process]) -> float:
    """PSS, which counts a shared page once."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / MIB


def peak_memory_mib(process: psutil.Process) -> float:
    """The most that it has had resident, as the kernel recorded it."""
    return int(re.findall(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())[0]) / 1024


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """With that of their children that have ended."""
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def by_part(rayflow: Iterable[psutil.Process], database: list[psutil.Process]) -> Parts:
    parts: dict[str, list[psutil.Process]] = {part: [] for part in (*_PARTS.values(), _REST, WORKERS)}
    for process in rayflow:
        with suppress(psutil.NoSuchProcess):
            parts[_part_of(process)].append(process)
    return {part: processes for part, processes in parts.items() if processes} | {DATABASE: database}


def _part_of(process: psutil.Process) -> str:
    if part := next((part for role, part in _PARTS.items() if has_role(process, role)), None):
        return part
    command = " ".join(process.cmdline())
    return WORKERS if command.startswith("ray::") or "default_worker.py" in command else _REST


def cpu_by_part(parts: Parts) -> dict[str, float]:
    return {part: cpu_seconds(processes) for part, processes in parts.items()}


def cpu_since(before: Mapping[str, float], parts: Parts) -> dict[str, float]:
    return {part: seconds - before.get(part, 0) for part, seconds in cpu_by_part(parts).items()}


def of_control_plane(values: Mapping[str, float]) -> float:
    return sum(value for part, value in values.items() if part not in (WORKERS, DATABASE))

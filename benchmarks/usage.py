"""What a set of processes costs. Linux only."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

MIB = 2**20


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

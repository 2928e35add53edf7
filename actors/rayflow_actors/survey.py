"""What can only be found out on a node: which Rayflow it has, and whether it reaches the storage."""

import asyncio
import secrets
from contextlib import suppress
from importlib.metadata import version

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayflow_storage.files import Files

_PATIENCE = 60
VERSION = version("rayflow")  # As this process was started, whatever has been installed since.
NOT_SHARED = "it does not share the storage at"


def _look(expected: str, storage_url: str, marker: str | None) -> str | None:
    if expected != VERSION:
        return f"it has Rayflow {VERSION}, and the scheduler has {expected}"
    if marker is None:
        return None
    files = Files(storage_url)
    try:
        if not files.exists(f"{marker}/sent"):
            return f"{NOT_SHARED} {storage_url}, so its tasks' values and logs would be lost with it"
        files.write(f"{marker}/answer", [b""])
    except Exception as error:  # Each fsspec back end has errors of its own.
        return f"it cannot use the storage at {storage_url}: {error}"
    return None


_look_there = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(_look)  # No process with old code is left idle.


async def fault_of(node: str, storage_url: str, *, folders_only: bool) -> str | None:
    """Storage that is out of reach fails a task. Only a folder can take what is written and then lose it."""
    files = Files(storage_url)
    marker = f"probes/{secrets.token_hex(8)}" if files.is_folder or not folders_only else None
    there = _look_there.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False))
    try:
        if marker:
            await asyncio.to_thread(files.write, f"{marker}/sent", [b""])
        fault: str | None = await asyncio.wait_for(there.remote(VERSION, storage_url, marker), _PATIENCE)
        return fault
    except RayTaskError as error:
        return f"it cannot run Rayflow: {error.traceback_str.strip().splitlines()[-1]}"
    except (RayError, TimeoutError):
        return "it does not answer"
    except OSError as error:
        return f"the storage at {storage_url} cannot be written: {error}"
    finally:
        if marker:
            with suppress(OSError):
                await asyncio.to_thread(files.remove, marker)


def faults(storage_url: str, *, folders_only: bool) -> dict[str, str | None]:
    """Of each live node, by its address and the start of its id."""
    nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]

    async def ask_all() -> list[str | None]:
        return await asyncio.gather(*(fault_of(one["NodeID"], storage_url, folders_only=folders_only) for one in nodes))

    names = [f"{node['NodeManagerAddress']} ({node['NodeID'][:8]})" for node in nodes]
    return dict(zip(names, asyncio.run(ask_all()), strict=True))

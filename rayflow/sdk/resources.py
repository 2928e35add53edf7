"""What a task asks of the machine that it runs on."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from rayflow.exceptions import UnsupportedArgument

RESOURCE_ARGUMENTS = frozenset(
    "num_cpus num_gpus memory memory_growth accelerator_type resources runtime_env isolated warm".split()  # noqa: SIM905
)

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([KMGT])(i?))?B?", re.IGNORECASE)


def parse_memory(value: object) -> int:
    """Bytes, from a number or from text such as "8Gi" (powers of 1024) or "500MB" (powers of 1000)."""
    if not isinstance(value, str):
        return int(_amount("memory", value))
    if not (match := _SIZE.fullmatch(value.strip())):
        raise ValueError(f'memory must be a number of bytes or a size such as "8Gi" or "500MB", not {value!r}.')
    number, prefix, binary = match.groups()
    power = "KMGT".index(prefix.upper()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def read_requests(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Check a task's resource arguments, and return them as the fields of `rayflow.spec.Resources`."""
    given = {name: value for name, value in arguments.items() if value is not None}
    requests = _custom_resources(given.pop("resources", {}))
    for name, value in given.items():
        if name == "memory":
            value = parse_memory(value)
        elif name in ("num_cpus", "num_gpus"):
            value = _amount(name, value)
        elif name == "memory_growth":
            if (value := _amount(name, value)) <= 1:
                raise ValueError(f"memory_growth is a factor above 1, such as 2, not {value:g}.")
        elif name == "warm":
            if not isinstance(value, bool | str) or value == "":
                raise TypeError(f"warm must be True, or a name that tasks share, not {value!r}.")
        elif not isinstance(value, kind := {"accelerator_type": str, "runtime_env": dict, "isolated": bool}[name]):
            raise TypeError(f"{name} must be a {kind.__name__}, not {value!r}.")
        requests[name] = value
    if requests.get("num_gpus", 0) > 1 and requests["num_gpus"] % 1:
        raise ValueError(f"num_gpus must be a whole number, or a share of one GPU, not {requests['num_gpus']}.")
    if requests.get("warm") and requests.get("isolated"):
        raise ValueError("warm= keeps a process for the next task, and isolated=True ends it. Choose one.")
    if "runtime_env" in requests:
        try:
            requests["runtime_env"] = json.loads(json.dumps(requests["runtime_env"]))
        except TypeError as error:
            raise TypeError(f"runtime_env must be JSON: {error}.") from None
    return requests


def layered(base: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """One `runtime_env` on top of another. Of `env_vars` each variable counts, of anything else the whole."""
    merged = {**base, **own}
    if isinstance(inherited := base.get("env_vars"), dict) and isinstance(added := own.get("env_vars"), dict):
        merged["env_vars"] = inherited | added
    return merged


def _custom_resources(resources: object) -> dict[str, Any]:
    """Ray's custom resources. Airflow's `cpus`, `gpus` and `ram` (in MiB) keep their meaning."""
    if not isinstance(resources, Mapping):
        raise TypeError(f'resources must be a dict such as {{"ssd": 1}}, not {resources!r}.')
    custom = {name: _amount(f"resources[{name!r}]", resources[name]) for name in sorted(resources)}
    if "disk" in custom:
        raise UnsupportedArgument("resources['disk']", "give nodes a custom resource of another name, and ask for that")
    if reserved := custom.keys() & {"CPU", "GPU", "memory"}:
        raise ValueError(f"Use num_cpus=, num_gpus= or memory= instead of resources[{min(reserved)!r}].")
    requests: dict[str, Any] = {f"num_{name}": custom.pop(name) for name in ("cpus", "gpus") if name in custom}
    if "ram" in custom:
        requests["memory"] = int(custom.pop("ram") * 2**20)
    return {**requests, "custom": custom}


def _amount(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{name} must be a number that is not negative, not {value!r}.")
    return float(value)

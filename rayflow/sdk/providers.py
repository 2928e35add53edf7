"""What the installed provider packages say about themselves."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.metadata import entry_points
from typing import Any

from rayflow import airflow_names


def declared(section: str) -> Iterator[Any]:
    """The entries of one section of every provider's `get_provider_info()`. Rayflow replaces the standard provider."""
    airflow_names.install()
    for entry in entry_points(group="apache_airflow_provider"):
        if not entry.module.startswith("airflow.providers.standard."):
            yield from entry.load()().get(section, ())


def task_decorators() -> dict[str, str]:
    return {entry["name"]: ":".join(entry["class-name"].rsplit(".", 1)) for entry in declared("task-decorators")}


def hook_for(connection: Any, hook_params: dict[str, Any] | None) -> Any:
    raise NotImplementedError

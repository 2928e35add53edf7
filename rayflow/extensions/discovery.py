"""Finds extensions without running any. Every worker does this, so finding none must cost next to nothing."""

import os
import sys
from functools import cache
from importlib.machinery import PathFinder
from typing import Any, NamedTuple

PLUGINS, POLICIES = "airflow.plugins", "airflow.policy"
LOCAL_SETTINGS = "airflow_local_settings"


class Places(NamedTuple):
    plugins_folder: str | None
    config_folder: str | None
    entry_points: tuple[Any, ...]


def find() -> Places | None:
    home = os.environ.get("AIRFLOW_HOME", "")
    plugins = os.environ.get("AIRFLOW__CORE__PLUGINS_FOLDER") or (home and f"{home}/plugins")
    places = Places(_folder(plugins), _folder(home and f"{home}/config"), entry_points())
    return places if any(places) or PathFinder.find_spec(LOCAL_SETTINGS) else None


@cache
def entry_points() -> tuple[Any, ...]:
    """`importlib.metadata` parses every package's list. Here it gets only those that name one of our groups."""
    found: dict[tuple[str, str], Any] = {}
    for folder in dict.fromkeys(sys.path):
        for name in _metadata_folders(folder):
            try:
                with open(f"{folder}/{name}/entry_points.txt", "rb") as file:
                    text = file.read()
            except OSError:
                continue
            if PLUGINS.encode() in text or POLICIES.encode() in text:
                from importlib.metadata import Distribution

                for entry in Distribution.at(f"{folder}/{name}").entry_points:
                    if entry.group in (PLUGINS, POLICIES):
                        found.setdefault((entry.group, entry.value), entry)
    return tuple(found.values())


def _metadata_folders(folder: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info")))
    except OSError:
        return []


def _folder(path: str) -> str | None:
    path = os.path.expanduser(path)
    return os.path.abspath(path) if os.path.isdir(path) else None

"""Keeps Rayflow's storage on the node's credentials and endpoint, whatever tasks set for their own.

Clouds' libraries read the environment as they connect. Most workers never need to, and it takes long, so it is put off
until one of those variables is about to change.
"""

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import psutil

from rayflow_storage.files import Files, file_system

_PREFIXES = ("AWS_", "GOOGLE_", "AZURE_", "FSSPEC_")
_ENCODED = tuple(map(os.fsencode, _PREFIXES))


def protect(url: str, replaced: Collection[str]) -> None:
    """Call it before any of users' code runs. `replaced` are the variables that a `runtime_env` has set already."""
    if Files(url).is_folder:
        return
    if names := [name for name in replaced if name.startswith(_PREFIXES)]:
        own = {name: os.environ.get(name) for name in names}
        with suppress(psutil.Error):
            of_node = psutil.Process(os.getppid()).environ()  # The raylet's.
            _set({name: of_node.get(name) for name in names})
            _connect(url)
        _set(own)
        return
    process = os.getpid()

    def after_connecting(change: Callable[..., None]) -> Any:
        def changing(name: str | bytes, /, *value: str | bytes) -> None:
            if os.fsencode(name).startswith(_ENCODED) and os.getpid() == process:
                _connect(url)
            change(name, *value)

        return changing

    # `os.environ` calls these before it takes a change in.
    os.putenv, os.unsetenv = after_connecting(os.putenv), after_connecting(os.unsetenv)


def _connect(url: str) -> None:
    with suppress(Exception):  # Whatever needs the storage meets the same error, and reports it.
        file_system(url)


def _set(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value

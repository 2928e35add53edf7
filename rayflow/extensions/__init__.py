"""Plugins, listeners and cluster policies. Only processes that run users' code load them, each once."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rayflow.extensions import discovery

if TYPE_CHECKING:
    from rayflow.sdk.dag import DAG


@dataclass
class Extensions:
    macros: dict[str, Any] = field(default_factory=dict)  # A namespace for each plugin's name.
    secrets_backends: list[Any] = field(default_factory=list)
    links: list[tuple[Any, bool]] = field(default_factory=list)  # With whether it is for every operator.
    # pluggy's hook relays, if anything is registered.
    listeners: Any = None
    policies: Any = None


_lock = threading.RLock()
_ready: Extensions | None = None
_loading: Extensions | None = None


def installed() -> Extensions:
    """Raises `DefinitionError` if one cannot be loaded: going on without a policy or a back end would be wrong."""
    global _ready, _loading
    if _ready is not None:
        return _ready
    with _lock:
        if found := _ready or _loading:  # A plugin may read a variable while it is imported.
            return found
        found = _loading = Extensions()
        try:
            if places := discovery.find():
                from rayflow.extensions.loader import load

                load(places, found)
        finally:
            _loading = None
        _ready = found
        return found


def apply(dag: DAG) -> bool:
    """Subject a DAG to policies, and give it listeners. Returns False if a policy leaves it out."""
    found = installed()
    if not (found.policies or found.listeners) or vars(dag).get("_is_extended"):
        return True
    from rayflow.extensions import listeners, policies

    if found.policies and not policies.enforce(found.policies, dag):
        return False
    if found.listeners:
        listeners.attach(found.listeners, dag)
    vars(dag)["_is_extended"] = True
    return True

"""What the installed provider packages say about themselves. It is read once in a process, when first needed."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from functools import cache, cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from rayflow import airflow_names
from rayflow.exceptions import AirflowException

if TYPE_CHECKING:
    from rayflow.sdk.connection import Connection

_OWN_HOOKS = {"fs": "rayflow.standard.hooks.FSHook", "package_index": "rayflow.standard.hooks.PackageIndexHook"}
# For error messages. Most other connection types are named after their provider.
_PROVIDER_OF_TYPE = {
    **dict.fromkeys(("aws", "athena", "emr", "redshift"), "amazon"),
    **dict.fromkeys(("google_cloud_platform", "gcpbigquery", "gcpcloudsql"), "google"),
    **dict.fromkeys(("azure", "adls", "wasb"), "microsoft.azure"),
    "kubernetes": "cncf.kubernetes",
    "mssql": "microsoft.mssql",
    "slackwebhook": "slack",
    "spark": "apache.spark",
}


class ProviderInfo(NamedTuple):
    version: str
    data: dict[str, Any]  # What its `get_provider_info()` returns.


class DialectInfo(NamedTuple):
    name: str
    dialect_class_name: str
    provider_name: str


class HookInfo:
    """The hook for one type of connection. Its module is imported only when it is used."""

    def __init__(self, connection_type: str, hook_class_name: str, package_name: str) -> None:
        self.connection_type = connection_type
        self.hook_class_name = hook_class_name
        self.package_name = package_name

    @cached_property
    def hook_class(self) -> Any:
        return resolve_name(_target(self.hook_class_name))

    @property
    def hook_name(self) -> str:
        return str(self.hook_class.hook_name)

    @property
    def connection_id_attribute_name(self) -> str:
        return str(self.hook_class.conn_name_attr)


class ProvidersManager:
    """The name and the attributes by which providers ask about each other."""

    @property
    def providers(self) -> dict[str, ProviderInfo]:
        return installed()

    @property
    def hooks(self) -> dict[str, HookInfo]:
        return _hooks()

    @property
    def dialects(self) -> dict[str, DialectInfo]:
        return {
            entry["dialect-type"]: DialectInfo(entry["dialect-type"], entry["dialect-class-name"], package)
            for package, entry in _entries("dialects")
        }


@cache
def installed() -> dict[str, ProviderInfo]:
    """By package name. Rayflow replaces the standard provider."""
    from importlib.metadata import entry_points

    airflow_names.install()
    found = {}
    for entry in entry_points(group="apache_airflow_provider"):
        if entry.dist and not entry.module.startswith("airflow.providers.standard."):
            try:
                found[entry.dist.name] = ProviderInfo(entry.dist.version, entry.load()())
            except Exception as error:  # One broken package must not take the others' tasks with it.
                logging.getLogger(__name__).warning("The provider %s cannot be used: %r", entry.dist.name, error)
    return dict(sorted(found.items()))


def declared(section: str) -> Iterator[Any]:
    """The entries of one section of every provider's `get_provider_info()`."""
    return (entry for _, entry in _entries(section))


def task_decorators() -> dict[str, str]:
    return {entry["name"]: _target(entry["class-name"]) for entry in declared("task-decorators")}


@cache
def option_defaults() -> dict[tuple[str, str], str]:
    return {
        (section, key): str(option["default"])
        for provider in installed().values()
        for section, described in provider.data.get("config", {}).items()
        for key, option in described.get("options", {}).items()
        if option.get("default") is not None
    }


def hook_for(connection: Connection, hook_params: dict[str, Any] | None) -> Any:
    kind = connection.conn_type
    if not kind:
        raise AirflowException(f"Connection {connection.conn_id!r} has no type, so it has no hook.")
    if (hook := _hooks().get(kind)) is None:
        raise AirflowException(
            f"No installed provider has a hook for connection {connection.conn_id!r}, whose type is {kind!r}. "
            f"Correct the type, or install its provider: try `{install_command(_PROVIDER_OF_TYPE.get(kind, kind))}`."
        )
    return hook.hook_class(**{hook.connection_id_attribute_name: connection.conn_id, **(hook_params or {})})


def install_command(provider: str) -> str:
    return f"rayflow providers install {provider}"


@cache
def _hooks() -> dict[str, HookInfo]:
    hooks = {kind: HookInfo(kind, name, "rayflow") for kind, name in _OWN_HOOKS.items()}
    for package, entry in _entries("connection-types"):
        kind = entry["connection-type"]
        hooks.setdefault(kind, HookInfo(kind, entry["hook-class-name"], package))
    return hooks


def _entries(section: str) -> Iterator[tuple[str, Any]]:
    return ((package, entry) for package, provider in installed().items() for entry in provider.data.get(section, ()))


def _target(dotted_path: str) -> str:
    return ":".join(dotted_path.rsplit(".", 1))

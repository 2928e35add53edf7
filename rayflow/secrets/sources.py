"""Where variables and connections come from, in Airflow's order: back ends, the environment, the engine."""

import json
import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from pkgutil import resolve_name
from typing import Any, TypeVar

from rayflow import airflow_names, extensions
from rayflow.exceptions import AirflowConfigException, AirflowException
from rayflow.protocol.lookups import GetConnection, GetVariable, ListVariables, SetVariable
from rayflow.runtime.link import current_link, link_if_any
from rayflow.sdk.masking import mask_secret
from rayflow.secrets import forms

T = TypeVar("T")

log = logging.getLogger(__name__)

_OPTIONS = ("AIRFLOW__WORKERS__SECRETS_BACKEND", "AIRFLOW__SECRETS__BACKEND")
# Narrower than `is_sensitive`, which would take TOKENIZERS_PARALLELISM=false or NO_PROXY for secrets.
_SECRET_NAME = re.compile(r"(PASSWORD|_SECRET|_TOKEN|_(SECRET|ACCESS|API)_KEY)$")

overrides: list[Any] = []  # Back ends that come before all others, during a `dag.test()`.
witness: Callable[[str, str, object], None] | None = None  # Hears the kind, name and value of each that is read.


def environment_name(kind: str, name: str) -> str:
    return f"AIRFLOW_{kind}_{name.upper()}"


@cache
def mask_environment() -> None:
    """A task can print the environment without ever looking a secret up."""
    for name, text in os.environ.items():
        if name.startswith("AIRFLOW_CONN_"):
            mask_secret(forms.credentials_in(text))
            with suppress(ValueError):
                fields = forms.from_text(text)
                mask_secret([fields.get("password"), *forms.credentials_in(fields.get("host") or "")])
                mask_secret(fields.get("extra"), "extra")
        elif name.startswith("AIRFLOW_VAR_"):
            mask_secret(text, name)
        elif _SECRET_NAME.search(name):
            mask_secret(text)


def variable(key: str) -> Any:
    found = _overriding_variable(key)
    if found is None and (link := link_if_any()):
        found = link.call(GetVariable(key=key))
    if witness:
        witness("variable", key, found)
    return found


def set_variable(key: str, value: str | None, description: str | None) -> None:
    current_link().call(SetVariable(key=key, value=value, description=description))
    if _overriding_variable(key) is not None:
        log.warning("Variable %r also comes from a secrets back end or the environment, and that value wins.", key)


def variable_keys(prefix: str) -> list[str]:
    return current_link().call(ListVariables(prefix=prefix))


def connection_fields(conn_id: str) -> dict[str, Any] | None:
    """From the environment or the engine."""
    name = environment_name("CONN", str(conn_id))
    if text := os.environ.get(name, "").strip():
        try:
            return forms.from_text(text)
        except ValueError as error:
            raise AirflowException(f"{name} does not hold a connection: {error}") from None
    link = link_if_any()
    stored = link.call(GetConnection(conn_id=conn_id)) if link and isinstance(conn_id, str) else None
    return None if stored is None else {field: getattr(stored, field) for field in forms.FIELDS}


def from_backends(method: str, **name: str) -> Any:
    for backend in (*overrides, *backends()):
        try:
            if (found := getattr(backend, method)(**name)) is not None:
                return found
        except NotImplementedError:
            continue  # It serves only the other kind.
        except Exception as error:  # As in Airflow: what is stored elsewhere stays usable while a back end is down.
            log.error("%s cannot look up %r, so it is passed over: %r", type(backend).__name__, *name.values(), error)
    return None


def backends() -> list[Any]:
    """The configured one, then those of plugins."""
    of_plugins = extensions.installed().secrets_backends  # This also makes the plugins folder importable.
    for option in _OPTIONS:
        if path := os.environ.get(option):
            return [_configured(option, path.strip(), os.environ.get(f"{option}_KWARGS") or "{}"), *of_plugins]
    return of_plugins


async def off_the_loop(function: Callable[..., T], *arguments: Any) -> T:
    """A back end may be slow and a shard may be restarting, and thousands of triggers share the event loop."""
    import asyncio

    return await asyncio.to_thread(function, *arguments)


def _overriding_variable(key: str) -> Any:
    found = from_backends("get_variable", key=key)
    return os.environ.get(environment_name("VAR", key)) if found is None else found


@lru_cache(maxsize=4)
def _configured(option: str, path: str, arguments: str) -> Any:
    airflow_names.install()
    try:
        return resolve_name(":".join(path.rsplit(".", 1)))(**json.loads(arguments))
    except json.JSONDecodeError as error:
        raise AirflowConfigException(f"{option}_KWARGS is not JSON: {error}") from None
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise AirflowConfigException(f"The secrets back end {path} ({option}) cannot be made: {error}") from None

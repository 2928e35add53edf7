"""Which installation a command works on: the server at `api_url` if that is set, and otherwise this machine's."""

import os
from typing import TYPE_CHECKING

import click

from rayflow.client.api import Api
from rayflow.errors import BadInput

if TYPE_CHECKING:
    from rayflow_ui.backend import Backend

_PATIENCE = 2  # Seconds, before a person is told that no scheduler runs.


def api() -> Api:
    """It is closed when the command ends."""
    context = click.get_current_context().find_root()
    if context.obj is None:
        context.obj = context.with_resource(connect())
    found: Api = context.obj
    return found


def connect() -> Api:
    url, token = server()
    if url:
        from rayflow.client.http import Http

        if not token:
            raise BadInput("api_url is set, so RAYFLOW_API_TOKEN must be too. `rayflow tokens create` makes a token.")
        return Api(Http(url, token))
    from rayflow.settings import load_settings
    from rayflow_ui.backend import Backend
    from rayflow_ui.cli.local import Local

    return Api(Local(Backend(load_settings(), patience=_PATIENCE)))


def server() -> tuple[str | None, str | None]:
    """The URL and the token."""
    url, token = os.environ.get("RAYFLOW_API_URL"), os.environ.get("RAYFLOW_API_TOKEN")
    if url and token:  # To load the settings would double the command's time.
        return url, token
    from rayflow.settings import load_settings

    settings = load_settings()
    return settings.api_url, settings.api_token.get_secret_value() if settings.api_token else None


def backend_if_local() -> "Backend | None":
    return getattr(api().transport, "backend", None)


def backend(why: str) -> "Backend":
    require_local(why)
    found = backend_if_local()
    assert found
    return found


def require_local(why: str) -> None:
    if server()[0]:
        raise BadInput(f"{why}, so run this on the server's machine, with api_url (RAYFLOW_API_URL) unset.")


def need_engine() -> None:
    """For a change that only a shard can make: if none is up, one that schedules nothing lasts for this command."""
    local = backend_if_local()
    if local and not any(local.gateway.statuses()):
        from rayflow_ui.cli.on_demand import OnDemandEngine

        context = click.get_current_context()
        engine = context.with_resource(OnDemandEngine())
        engine.wait_until_ready()
        context.call_on_close(lambda: engine.close_when_idle(local.gateway))

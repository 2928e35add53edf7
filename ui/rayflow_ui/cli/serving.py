"""The options that `rayflow standalone` shares with its two halves."""

import ipaddress
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from rayflow.errors import BadInput
from rayflow.settings_files import read_files
from rayflow_ui.cli import layout

_PATIENCE = 60


def source_options(command: Callable[..., Any]) -> Callable[..., Any]:
    ref = click.option("--ref", help="The branch, tag or commit of a git repository. [default: its default branch]")
    subfolder = click.option("--subfolder", metavar="PATH", help="Where in a git repository the DAGs are.")
    return click.argument("source")(ref(subfolder(command)))


def adopt_source(source: str, ref: str | None) -> None:
    if ":" not in source and not os.path.isdir(source):
        raise BadInput(f"{source!r} is not a folder, nor the URL of a git repository or of a folder.")
    if os.path.isdir(source) and ref is None:
        layout.adopt(Path(source))


def relieve_embedded() -> None:
    """Have the Rayflow that `connect()` started end, unless it has work."""
    from rayflow.client import notices

    home, _ = read_files()
    if not (os.path.exists(home / notices.EMBEDDED) and notices.read(home / notices.EMBEDDED)):
        return
    asking, deadline = home / notices.SUCCESSOR, time.monotonic() + _PATIENCE
    with notices.alone(home / notices.TURN):
        notices.post(asking, pid=os.getpid())
        while asking.exists() and notices.read(home / notices.EMBEDDED) and time.monotonic() < deadline:
            time.sleep(0.05)
        if notices.read(home / notices.EMBEDDED):  # Otherwise it stands, so that no client starts another meanwhile.
            asking.unlink(missing_ok=True)


def listening_options(command: Callable[..., Any]) -> Callable[..., Any]:
    port = click.option(
        "--port", type=click.IntRange(0, 65535), default=8080, show_default=True, help="0 picks a free one."
    )
    host = click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
    proxy = click.option(
        "--proxy",
        "proxies",
        metavar="NETWORK",
        multiple=True,
        callback=_as_networks,
        help="Believe X-Forwarded-For from this address or network. May be repeated.",
    )
    return port(host(proxy(command)))


def _as_networks(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str]:
    try:
        return [str(ipaddress.ip_network(each.strip(), strict=False)) for each in given]
    except ValueError as error:
        raise click.BadParameter(str(error)) from None

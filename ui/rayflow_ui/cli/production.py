"""`rayflow scheduler` and `rayflow api-server`: the two halves of `rayflow standalone`, for a cluster."""

import ipaddress
import os
from pathlib import Path

import click

from rayflow.errors import BadInput
from rayflow_ui.cli import layout


@click.command()
@click.argument("source")
@click.option("--ref", help="The branch, tag or commit of a git repository. [default: its default branch]")
@click.option("--subfolder", metavar="PATH", help="Where in a git repository the DAGs are.")
def scheduler(source: str, ref: str | None, subfolder: str | None) -> None:
    """Schedule the DAGs in SOURCE on the Ray cluster at RAYFLOW_RAY_ADDRESS. Run it on the head node.

    SOURCE is a folder, a git repository, or an fsspec URL such as s3://bucket/dags.
    """
    from rayflow.settings import load_settings
    from rayflow_ui.cli.supervising import schedule

    if not load_settings().ray_address:
        raise BadInput(
            "Set RAYFLOW_RAY_ADDRESS to the head node of a running Ray cluster, such as 127.0.0.1:6379. "
            "`rayflow standalone` starts a Ray of its own."
        )
    if ":" not in source and not os.path.isdir(source):
        raise BadInput(f"{source!r} is not a folder, nor the URL of a git repository or of a folder.")
    if os.path.isdir(source) and ref is None:
        layout.adopt(Path(source))
    schedule(source=source, ref=ref, subfolder=subfolder)


def _as_networks(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str]:
    try:
        return [str(ipaddress.ip_network(each.strip(), strict=False)) for each in given]
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8080, show_default=True, help="0 picks a free one.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--proxy",
    "proxies",
    metavar="NETWORK",
    multiple=True,
    callback=_as_networks,
    help="Believe X-Forwarded-For from this address or network. May be repeated.",
)
def api_server(host: str, port: int, proxies: list[str]) -> None:
    """Serve the API and the pages. Any number may run, on any host that reaches the database and the head node."""
    from rayflow_ui.server import serve_alone

    serve_alone(host, port, proxies)

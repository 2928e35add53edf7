"""`rayflow api-server`."""

import click


@click.group()
def api_server() -> None:
    """api_server."""


@click.group()
def scheduler() -> None:
    """scheduler."""

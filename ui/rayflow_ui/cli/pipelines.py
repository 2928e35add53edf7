"""`rayflow pipelines`."""

import click


@click.group()
def pipelines() -> None:
    """pipelines."""

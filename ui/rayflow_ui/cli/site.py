"""`rayflow site`."""

import click


@click.group()
def site() -> None:
    """site."""

"""`rayflow assets`."""

from collections.abc import Callable, Iterable
from typing import Any

import click

from rayflow.client.transport import Record
from rayflow.errors import BadInput, NotFound
from rayflow_ui.cli import options
from rayflow_ui.cli.dag_runs import RUN_FIELDS
from rayflow_ui.cli.output import Row, lists, shows
from rayflow_ui.cli.session import api

_EVENT_FIELDS = ("id", "name", "timestamp", "source_dag_id", "source_run_id", "extra")


def _asset(command: Callable[..., Any]) -> Callable[..., Any]:
    return click.option("--name")(click.option("--uri")(command))


def _find(name: str | None, uri: str | None) -> Record:
    if not (name or uri):
        raise BadInput("Say which asset, with --name or --uri.")
    alike = api().assets.list(name_pattern=name, uri_pattern=uri)
    found = [each for each in alike if name in (None, each.name) and uri in (None, each.uri)]
    if not found:
        raise NotFound(f"There is no asset {name or uri!r}.")
    if len(found) > 1:
        raise BadInput(f"{len(found):,} assets are called {name or uri!r}. Give both --name and --uri.")
    return found[0]


@click.group()
def assets() -> None:
    """Look at assets and their events, and post events."""


@assets.command("list")
@click.option("--pattern", "name_pattern", help="Only names that hold this text.")
@lists("name", "uri", "group", "extra")
def list_(**filters: Any) -> Iterable[Row]:
    """List assets."""
    return api().assets.list(**filters)


@assets.command()
@_asset
@shows()
def details(name: str | None, uri: str | None) -> Row:
    """Show an asset, with the DAGs and tasks that name it."""
    return _find(name, uri)


@assets.command()
@_asset
@lists(*_EVENT_FIELDS)
def events(name: str | None, uri: str | None, limit: int | None) -> Iterable[Row]:
    """List the events of an asset, or of all, the newest first."""
    return api().assets.events(_find(name, uri).id if name or uri else None, order_by=["-timestamp"], limit=limit)


@assets.command()
@_asset
@options.json_object("--extra", help="What the event carries.")
@shows(*_EVENT_FIELDS)
def post_event(name: str | None, uri: str | None, extra: dict[str, Any]) -> Row:
    """Say that an asset has changed, which starts the DAGs that wait for it."""
    return api().assets.post_event(_find(name, uri).id, extra)


@assets.command()
@_asset
@shows(*RUN_FIELDS)
def materialize(name: str | None, uri: str | None) -> Row:
    """Trigger the DAG that produces an asset."""
    producers = sorted({each["dag_id"] for each in _find(name, uri).producing_tasks})
    if len(producers) != 1:
        raise BadInput(f"Exactly one DAG must produce it, and these do: {', '.join(producers) or 'none'}.")
    return api().runs.trigger(producers[0])

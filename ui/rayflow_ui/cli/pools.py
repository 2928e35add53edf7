"""`rayflow pools`."""

import json
from collections.abc import Iterable

import click

from rayflow.client.transport import given
from rayflow.errors import BadInput
from rayflow_ui.cli import options, transfer
from rayflow_ui.cli.output import Row, lists, note, shows
from rayflow_ui.cli.session import api

_FIELDS = ("name", "slots", "running_slots", "scheduled_slots", "description", "team_name")


@click.group()
def pools() -> None:
    """Limit how many tasks use something at once."""


@pools.command("list")
@lists(*_FIELDS)
def list_(limit: int | None) -> Iterable[Row]:
    """List pools."""
    return api().pools.list(limit=limit)


@pools.command()
@click.argument("name")
@shows(*_FIELDS)
def get(name: str) -> Row:
    """Show a pool."""
    return api().pools.get(name)


@pools.command("set", context_settings={"ignore_unknown_options": True})  # For -1.
@click.argument("name")
@click.argument("slots", type=int)
@click.argument("description", required=False)
@transfer.team
def set_(name: str, slots: int, description: str | None, team_name: str | None) -> None:
    """Make a pool, or change it. -1 slots is no limit."""
    for text in (name, description or ""):
        if text.startswith("--"):
            raise click.NoSuchOption(text)
    done = api().pools.import_all([given(name=name, slots=slots, description=description, team_name=team_name)])
    note(f"{'Created' if done.created else 'Updated'} pool {name!r}.")


@pools.command()
@click.argument("name")
@options.yes
def delete(name: str, yes: bool) -> None:
    """Delete a pool."""
    options.confirm(f"Delete pool {name!r}?", yes, asks_scripts=False)
    api().pools.delete(name)
    note(f"Deleted pool {name!r}.")


@pools.command("import")
@click.argument("file")
def import_(file: str) -> None:
    """Set all pools of a JSON file or, if one is bad, none."""
    from rayflow.secrets import documents, files

    try:
        entries = documents.typed(documents.parse_json(files.content_of(file).decode("utf-8-sig")))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{file}: {error}.") from None
    if not (isinstance(entries, dict) and all(isinstance(each, dict) for each in entries.values())):
        raise BadInput(f'{file}: it must be like {{"name": {{"slots": 4, "description": "..."}}}}.')
    if entries.pop("default_pool", None):  # Each of Airflow's exports has it.
        note("default_pool is left out: it limits nothing in Rayflow.")
    transfer.report(api().pools.import_all(fields | {"name": name} for name, fields in entries.items()))


@pools.command()
@click.argument("file")
def export(file: str) -> None:
    """Write the pools to a JSON file. `-` is standard output."""
    entries = {
        each.name: {"slots": each.slots, "description": each.description} | given(team_name=each.team_name)
        for each in api().pools.list()
    }
    transfer.save(file, json.dumps(entries, indent=2) + "\n")
    note(f"Exported: {len(entries):,}.")

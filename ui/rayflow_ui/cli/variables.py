"""`rayflow variables`."""

import json
import sys
from collections.abc import Iterable
from typing import Any

import click

from rayflow.errors import BadInput, NotFound
from rayflow_ui.cli import options, transfer
from rayflow_ui.cli.output import Row, lists, note, write
from rayflow_ui.cli.session import api
from rayflow_ui.inputs import parse_json


@click.group()
def variables() -> None:
    """Look after the variables in the database."""


@variables.command("list")
@click.option("--pattern", "variable_key_pattern", help="Only keys that hold this text.")
@click.option("--show-values", is_flag=True, help="Sensitive ones show as ***.")
@lists()
def list_(show_values: bool, **filters: Any) -> Iterable[Row]:
    """List variables."""
    fields = ["key", *["value"] * show_values, "description", "team_name"]
    return ({name: each[name] for name in fields} for each in api().variables.list(**filters))


@variables.command()
@click.argument("key")
@click.option("-d", "--default", help="What to print if there is no such variable.")
@click.option("-j", "--json", "is_json", is_flag=True, help="The value must be JSON.")
def get(key: str, default: str | None, is_json: bool) -> None:
    """Print a variable's value. A sensitive one can be read only on the server's machine."""
    try:
        value = api().variables.get(key).value
    except NotFound:
        if default is None:
            raise
        write(default)
        return
    if "***" in value:
        from rayflow.protocol.lookups import StoredVariable

        value = transfer.revealed(StoredVariable, key)[0].value
    if is_json:
        parsed = parse_json(value, f"Variable {key!r}")
        value = parsed if isinstance(parsed, str) else json.dumps(parsed, ensure_ascii=False)
    write(value)


@variables.command("set")
@click.argument("key")
@click.argument("value", required=False)
@click.option("--description")
@click.option("-j", "--json", "as_json", is_flag=True, help="Store the text as a JSON string, as Airflow does.")
@transfer.team
def set_(key: str, value: str | None, as_json: bool, **fields: Any) -> None:
    """Set a variable. Without VALUE, that is read from standard input, where `ps` does not show it."""
    if value is None:
        value = click.prompt("Value", hide_input=True, err=True) if sys.stdin.isatty() else _piped()
    entry = {"key": key, "value": json.dumps(value) if as_json else value, **fields}
    note(f"{'Created' if api().variables.import_all([entry], 'overwrite').created else 'Updated'} variable {key!r}.")


def _piped() -> str:
    # An empty value is likelier a script's unset variable than a wish, and would replace the stored one.
    if text := sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape"):
        return text.removesuffix("\n").removesuffix("\r")
    raise BadInput("Give the value, as an argument or on standard input.")


@variables.command()
@click.argument("key")
@options.yes
def delete(key: str, yes: bool) -> None:
    """Delete a variable."""
    options.confirm(f"Delete variable {key!r}?", yes, asks_scripts=False)
    api().variables.delete(key)
    note(f"Deleted variable {key!r}.")


@variables.command("import")
@click.argument("file")
@click.option(
    "-a",
    "--action-on-existing-key",
    "on_existing",
    type=click.Choice(["overwrite", "fail", "skip"]),
    default="overwrite",
    show_default=True,
)
@transfer.team
def import_(file: str, on_existing: Any, team_name: str | None) -> None:
    """Store all variables of a .json, .yaml or .env file or, if one is bad, none."""
    from rayflow.secrets import files

    entries = [
        {"key": each.key, "value": each.value, "description": each.description, "team_name": team_name}
        for each in files.read_variables(files.content_of(file), file)
    ]
    transfer.report(api().variables.import_all(entries, on_existing))


@variables.command()
@transfer.export_options
def export(**how: Any) -> None:
    """Write the variables, secrets included, to a file that only you can read. `-` is standard output."""
    from rayflow.protocol.lookups import StoredVariable
    from rayflow.secrets import files

    transfer.export(StoredVariable, files.write_variables, **how)

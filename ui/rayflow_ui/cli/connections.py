"""`rayflow connections`."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import click

from rayflow.errors import BadInput
from rayflow_ui.cli import options, transfer
from rayflow_ui.cli.output import Row, lists, note, shows
from rayflow_ui.cli.session import api

_id = click.argument("conn_id")


@click.group()
def connections() -> None:
    """Look after the connections in the database."""


@connections.command("list")
@click.option("--pattern", "connection_id_pattern", help="Only ids that hold this text.")
@lists("connection_id", "conn_type", "description", "team_name")
def list_(**filters: Any) -> Iterable[Row]:
    """List connections. Secrets show as ***."""
    return api().connections.list(**filters)


@connections.command()
@_id
@click.option("--show-secrets", is_flag=True, help="Only on the server's machine.")
@shows()
def get(conn_id: str, show_secrets: bool) -> Row:
    """Show a connection."""
    found = api().connections.get(conn_id)
    if show_secrets:
        from rayflow.protocol.lookups import StoredConnection

        (stored,) = transfer.revealed(StoredConnection, conn_id)
        found.update(password=stored.password, extra=stored.extra)
    return found


@connections.command()
@_id
@click.option("--conn-uri", help="Such as postgres://user:password@host:5432/schema.")
@click.option("--conn-json", help="An object with the fields below.")
@click.option("--conn-type")
@click.option("--conn-host", "host")
@click.option("--conn-login", "login")
@click.option("--conn-password", "password")
@click.option("--conn-schema", "schema")
@click.option("--conn-port", "port")
@click.option("--conn-extra", "extra", metavar="JSON")
@click.option("--conn-description", "description")
@transfer.team
@click.option("--overwrite", is_flag=True, help="Replace one that has this id.")
def add(
    conn_id: str, conn_uri: str | None, conn_json: str | None, team_name: str | None, overwrite: bool, **given: Any
) -> None:
    """Add a connection. Single fields take the place of those in the URI or the JSON."""
    from rayflow.secrets import forms

    if conn_uri and conn_json:
        raise BadInput("Give --conn-uri or --conn-json, not both.")
    try:
        whole = forms.from_text(text) if (text := conn_uri or conn_json) else {}
        fields = {name: value for name, value in whole.items() if value is not None} | forms.from_mapping(given)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"Connection {conn_id!r}: {error}.") from None
    if not fields.get("conn_type"):
        raise BadInput(
            "Give the connection's type: with --conn-type, as the URI's scheme, or as conn_type in the JSON."
        )
    entry = fields | {"connection_id": conn_id, "team_name": team_name}
    done = api().connections.import_all([entry], "overwrite" if overwrite else "fail")
    note(f"{'Created' if done.created else 'Replaced'} connection {conn_id!r}.")


@connections.command()
@_id
@options.yes
def delete(conn_id: str, yes: bool) -> None:
    """Delete a connection."""
    options.confirm(f"Delete connection {conn_id!r}?", yes, asks_scripts=False)
    api().connections.delete(conn_id)
    note(f"Deleted connection {conn_id!r}.")


@connections.command("import")
@click.argument("file")
@click.option("--overwrite", is_flag=True, help="By default, those that exist are skipped.")
@transfer.team
def import_(file: str, overwrite: bool, team_name: str | None) -> None:
    """Store all connections of a .json, .yaml or .env file or, if one is bad, none."""
    from rayflow.secrets import files, forms

    entries = [
        {"connection_id": each.conn_id, "team_name": team_name} | {name: getattr(each, name) for name in forms.FIELDS}
        for each in files.read_connections(files.content_of(file), file)
    ]
    transfer.report(api().connections.import_all(entries, "overwrite" if overwrite else "skip"))


@connections.command()
@transfer.export_options
@click.option("--serialization-format", type=click.Choice(["json", "uri"]), default="json", help="For a .env file.")
def export(serialization_format: str, **how: Any) -> None:
    """Write the connections, secrets included, to a file that only you can read. `-` is standard output."""
    from rayflow.protocol.lookups import StoredConnection
    from rayflow.secrets import files

    transfer.export(StoredConnection, partial(files.write_connections, as_uris=serialization_format == "uri"), **how)

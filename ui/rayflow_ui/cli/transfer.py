"""What the commands that import and export share."""

import os
import stat
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from rayflow.errors import BadInput
from rayflow_ui.cli import session
from rayflow_ui.cli.output import Row, note, write

if TYPE_CHECKING:
    from rayflow.secrets.records import Record

team = click.option("--team-name", help="Only this team's DAGs and members may use it.")


def export_options(command: Callable[..., Any]) -> Callable[..., Any]:
    kind = click.option(
        "--file-format", "--format", type=click.Choice(["json", "yaml", "env"]), help="[default: by FILE's ending]"
    )
    team_name = click.option("--team-name", help="Only this team's. '' is those of no team.")
    all_teams = click.option("--all-teams", is_flag=True, help="All, though the file does not say whose each is.")
    return click.argument("file")(kind(team_name(all_teams(command))))


def revealed(kind: "type[Record]", name: str | None = None) -> "list[Record]":
    local = session.backend("The API gives out no secrets")
    from rayflow_ui.operations import secrets
    from rayflow_ui.operations.caller import Caller

    return secrets.reveal(Caller.local(local), kind, name)


def export(
    kind: "type[Record]",
    as_text: "Callable[[list[Record], str], str]",
    file: str,
    file_format: str | None,
    team_name: str | None,
    all_teams: bool,
) -> None:
    records = revealed(kind)
    if team_name is not None:
        owner = session.api().teams.get(team_name).name if team_name else None
        records = [each for each in records if each.team == owner]
    elif not all_teams and any(each.team for each in records):
        raise BadInput(
            "Some belong to teams, which the file cannot say, so an import would give them to everyone. "
            "Export each team's with --team-name, or pass --all-teams."
        )
    save(file, as_text(records, f".{file_format or 'json'}" if file_format or file == "-" else file))
    note(f"Exported: {len(records):,}.")


def save(file: str, text: str) -> None:
    """For the user's eyes only, also if the file was there. `-` is standard output."""
    if file == "-":
        write(text, end="")
        return
    try:
        with open(os.open(file, os.O_WRONLY | os.O_CREAT, 0o600), "w", encoding="utf-8", newline="") as opened:
            if stat.S_ISREG(os.fstat(opened.fileno()).st_mode):
                os.fchmod(opened.fileno(), 0o600)
                opened.truncate()
            opened.write(text)
    except OSError as error:
        raise BadInput(f"Cannot write {file}: {error.strerror}") from None


def report(done: Row) -> None:
    skipped = f" Skipped, since they exist: {', '.join(done['skipped'])}." if done["skipped"] else ""
    note(f"Created: {len(done['created']):,}. Updated: {len(done['updated']):,}.{skipped}")

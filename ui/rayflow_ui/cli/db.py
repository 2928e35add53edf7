"""`rayflow db`."""

from contextlib import ExitStack, closing
from datetime import datetime

import click

from rayflow.errors import BadInput
from rayflow_ui.cli.options import as_time


@click.group()
def db() -> None:
    """Look after the database and the storage."""


@db.command()
@click.option(
    "--before",
    "--clean-before-timestamp",
    metavar="TIME",
    required=True,
    callback=as_time,
    help="ISO 8601, in UTC if it has no zone.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@click.option("-o", "--output", type=click.Choice(["table", "json"]), default="table", show_default=True)
def clean(before: datetime, dry_run: bool, yes: bool, output: str) -> None:
    """Remove the runs that ended before a time, with their values and logs, and then all that nothing needs.

    Each DAG keeps its latest run.
    """
    from rayflow.settings import load_settings
    from rayflow_ui.backend import Backend
    from rayflow_ui.cli.on_demand import OnDemandEngine
    from rayflow_ui.operations import cleaning

    if not (dry_run or yes):
        try:
            click.confirm(f"Remove for good the runs that ended before {before.isoformat()}?", abort=True, err=True)
        except click.Abort:
            raise BadInput("Nothing was removed. To go ahead without the question, pass --yes.") from None
    with closing(Backend(load_settings())) as backend, ExitStack() as stack:
        if not dry_run and cleaning.has_old_runs(backend, before) and not any(backend.gateway.statuses()):
            engine = stack.enter_context(OnDemandEngine())
            engine.wait_until_ready()
            stack.callback(engine.close_when_idle, backend.gateway)
        cleaned = cleaning.clean(backend, before, dry_run)
    if output == "json":
        click.echo(cleaned.model_dump_json())
        return
    click.secho("Would remove" if dry_run else "Removed", bold=True)
    for name, count in cleaned:
        click.echo(f"{count:>15,}  {name.replace('_', ' ')}")

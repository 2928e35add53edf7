"""`rayflow db`."""

import time
from datetime import datetime

import click

from rayflow.errors import Unavailable
from rayflow_ui.cli import options, session
from rayflow_ui.cli.output import Row, note, shows

_LOCAL = "This opens the database"


@click.group()
def db() -> None:
    """Look after the database and the storage."""


@db.command()
@options.time(
    "--before", "--clean-before-timestamp", "before", required=True, help="ISO 8601, in UTC if it has no zone."
)
@options.dry_run
@options.yes
@shows()
def clean(before: datetime, dry_run: bool, yes: bool) -> Row:
    """Remove the runs that ended before a time, with their values and logs, and then all that nothing needs.

    Each DAG keeps its latest run. Entries of the audit log from before that time go too.
    """
    options.confirm(f"Remove for good the runs and audit entries from before {before.isoformat()}?", yes or dry_run)
    if not dry_run and (local := session.backend_if_local()):
        from rayflow_ui.operations import cleaning

        if cleaning.has_old_runs(local, before):
            session.need_engine()
    cleaned = session.api().system.clean(before, dry_run=dry_run)
    note("Would remove:" if dry_run else "Removed:")
    return cleaned


@db.command()
@click.option("--retry", type=click.IntRange(0), default=0, help="How many more times to try.")
@click.option("--retry-delay", type=click.IntRange(0, 3600), default=1, show_default=True, help="Seconds.")
def check(retry: int, retry_delay: int) -> None:
    """Say whether the database answers. It changes nothing in it."""
    from rayflow.settings import load_settings
    from rayflow_storage.database import Database

    session.require_local(_LOCAL)
    database = Database(load_settings().database_url.get_secret_value())
    click.get_current_context().call_on_close(database.close)
    for left in range(retry, -1, -1):
        try:
            with database.read() as connection:
                connection.exec_driver_sql("SELECT 1")
            break
        except Unavailable:
            if not left:
                raise
            time.sleep(retry_delay)
    note("The database answers.")


@db.command()
def migrate() -> None:
    """Create the tables, or bring them up to date. Every start does this too."""
    session.backend(_LOCAL)
    note("The database is up to date.")

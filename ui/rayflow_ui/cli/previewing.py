"""`rayflow schedule`."""

import json
from datetime import UTC, datetime
from pathlib import Path

import click

from rayflow.settings import load_settings
from rayflow_actors.parser.files import preview

_FIELDS = ("run_after", "logical_date", "data_interval_start", "data_interval_end")


def show_schedule(file: Path, dag_id: str | None, now: datetime, count: int, as_json: bool) -> None:
    plans = preview(file, load_settings(), dag_id, now, count)
    runs = [{field: getattr(plan, field).astimezone(UTC) for field in _FIELDS} for plan in plans]
    if as_json:
        click.echo(json.dumps(runs, default=datetime.isoformat))
    elif not runs:
        click.echo("The schedule has no runs to come at fixed times.")
    else:
        click.secho(f"{'Run after (UTC)':21}{'Logical date':21}Data interval ends", bold=True)
        for run in runs:
            times = run["run_after"], run["logical_date"], run["data_interval_end"]
            click.echo("  ".join(f"{time:%Y-%m-%d %H:%M:%S}" for time in times))

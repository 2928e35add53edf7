"""Options that several commands take."""

import re
import sys
from datetime import UTC, datetime
from typing import Any

import click

from rayflow.client.terminal import harmless
from rayflow.errors import BadInput
from rayflow_ui.cli.output import Decorator
from rayflow_ui.inputs import in_utc, parse_json

yes = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
dry_run = click.option("--dry-run", is_flag=True, help="Only say what would be done.")
map_index = click.option("--map-index", type=int, default=-1, help="Which instance of a mapped task.")


def time(*names: str, help: str, required: bool = False) -> Decorator:
    return click.option(*names, metavar="TIME", callback=as_time_or_none, help=help, required=required)


def json_object(*names: str, help: str) -> Decorator:
    return click.option(*names, metavar="JSON", default="{}", callback=_as_object, help=help)


def as_time(context: click.Context, option: click.Parameter, text: str | None) -> datetime:
    """Now, unless it is given."""
    return as_time_or_none(context, option, text) or datetime.now(UTC)


def as_time_or_none(_: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
    try:
        return None if text is None else parse_time(text)
    except ValueError as error:
        raise BadInput(f"{_name(option)} takes a time such as 2026-03-10T06:00:00+01:00: {error}") from None


def parse_time(text: str) -> datetime:
    return in_utc(datetime.fromisoformat(text.strip()))


def regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError) as error:
        raise BadInput(f"{text!r} is not a regular expression: {error}") from None


def confirm(question: str, yes: bool, *, asks_scripts: bool = True) -> None:
    """Where Airflow's command asks nothing, only a terminal is asked, so that its scripts go on working."""
    if yes or not (asks_scripts or sys.stdin.isatty()):
        return
    try:
        click.confirm(harmless(question), abort=True, err=True)
    except click.Abort:
        raise BadInput("Nothing was changed. To go ahead without the question, pass --yes.") from None


def _as_object(_: click.Context, option: click.Parameter, text: str) -> dict[str, Any]:
    value = parse_json(text.removeprefix("\ufeff"), _name(option))
    if not isinstance(value, dict):
        raise BadInput(f"{_name(option)} takes a JSON object, such as '{{\"rows\": 100}}'.")
    return value


def _name(option: click.Parameter) -> str:
    return option.human_readable_name if isinstance(option, click.Argument) else max(option.opts, key=len)

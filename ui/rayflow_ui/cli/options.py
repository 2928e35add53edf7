"""Options that several commands take."""

from datetime import UTC, datetime

import click

from rayflow.errors import BadInput
from rayflow_ui.inputs import in_utc


def as_time(_: click.Context, option: click.Parameter, text: str | None) -> datetime:
    """Now, unless it is given."""
    try:
        return datetime.now(UTC) if text is None else in_utc(datetime.fromisoformat(text.strip()))
    except ValueError as error:
        raise BadInput(f"{option.opts[0]} takes a time such as 2026-03-10T06:00:00+01:00: {error}") from None

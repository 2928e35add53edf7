"""How the standard operators read dates."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING

import pendulum
from pendulum import DateTime

if TYPE_CHECKING:
    from rayflow.sdk.context import Context


def run_date(context: Context) -> datetime:
    """The run's logical date, or if it has none the time that it was due."""
    date: datetime = context.get("logical_date") or context["dag_run"].run_after
    return date


def as_moment(name: str, value: object) -> DateTime:
    """An argument that is a time, or a template's rendering of one. Without a zone it is in UTC."""
    if isinstance(value, datetime):
        return pendulum.instance(value)
    try:
        parsed = pendulum.parse(value.strip(), strict=False) if isinstance(value, str) else None
    except ValueError:
        parsed = None
    if not isinstance(parsed, DateTime):
        raise ValueError(f"{name} must be a date and time, not {value!r}")
    return parsed

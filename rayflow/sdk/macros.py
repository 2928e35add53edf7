"""What templates reach as `macros`."""

import json
import time
import uuid
from datetime import datetime, timedelta
from random import random

import dateutil.parser
import dateutil.relativedelta
import dateutil.rrule
import dateutil.tz
import pendulum

from rayflow import extensions

__all__ = [
    "datetime",
    "datetime_diff_for_humans",
    "dateutil",
    "ds_add",
    "ds_format",
    "ds_format_locale",
    "json",
    "random",
    "time",
    "timedelta",
    "uuid",
]


def ds_add(ds: str, days: int) -> str:
    if not days:
        return str(ds)
    return (datetime.strptime(str(ds), "%Y-%m-%d") + timedelta(days=days)).date().isoformat()


def ds_format(ds: str, input_format: str, output_format: str) -> str:
    return datetime.strptime(str(ds), input_format).strftime(output_format)


def ds_format_locale(ds: str, input_format: str, output_format: str, locale: str | None = None) -> str:
    """Needs the package Babel, whose patterns `output_format` is written in."""
    from importlib import import_module

    dates = import_module("babel.dates")
    moment = datetime.strptime(str(ds), input_format)
    return str(dates.format_datetime(moment, format=output_format, locale=locale or dates.LC_TIME or "en_US"))


def datetime_diff_for_humans(dt: datetime, since: pendulum.DateTime | None = None) -> str:
    return pendulum.instance(dt).diff_for_humans(since)


def __getattr__(name: str) -> object:
    if name == "yaml":  # Slow to import, and seldom used.
        import yaml

        return yaml
    if not name.startswith("_") and name in (of_plugins := extensions.installed().macros):
        return of_plugins[name]
    raise AttributeError(f"There is no macro {name!r}.")

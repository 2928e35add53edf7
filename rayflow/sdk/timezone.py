"""Dates with time zones. A date without one is in `[core] default_timezone`, which is UTC unless set."""

from __future__ import annotations

import datetime as dt
from functools import lru_cache
from typing import Any, cast, overload

import pendulum
from pendulum import DateTime, FixedTimezone, Timezone
from pendulum.tz.local_timezone import get_local_timezone

from rayflow.sdk.configuration import conf

utc = pendulum.UTC


def parse_timezone(name: str | int) -> Timezone | FixedTimezone:
    if isinstance(name, int):
        return FixedTimezone(name)
    return utc if name.lower() == "utc" else Timezone(name)


def local_timezone() -> Timezone | FixedTimezone:
    return get_local_timezone()


def default_timezone() -> Timezone | FixedTimezone:
    name = conf.get("core", "default_timezone")
    return local_timezone() if name == "system" else parse_timezone(name)


def utcnow() -> dt.datetime:
    return dt.datetime.now(utc)


def is_localized(value: dt.datetime) -> bool:
    return value.utcoffset() is not None


def is_naive(value: dt.datetime) -> bool:
    return value.utcoffset() is None


@overload
def coerce_datetime(v: None, tz: dt.tzinfo | None = None) -> None: ...
@overload
def coerce_datetime(v: dt.datetime, tz: dt.tzinfo | None = None) -> DateTime: ...
def coerce_datetime(v: dt.datetime | None, tz: dt.tzinfo | None = None) -> DateTime | None:
    if v is None:
        return None
    if v.tzinfo:
        return pendulum.instance(v)
    zone = tz or default_timezone()
    return _in_utc(v) if zone is utc else pendulum.instance(make_aware(v, zone))


@lru_cache(maxsize=1024)  # pendulum takes longer over this than all else in making a DAG.
def _in_utc(naive: dt.datetime) -> DateTime:
    return pendulum.instance(make_aware(naive, utc))


@overload
def convert_to_utc(value: None) -> None: ...
@overload
def convert_to_utc(value: dt.datetime) -> DateTime: ...
def convert_to_utc(value: dt.datetime | None) -> DateTime | None:
    if value is None or (isinstance(value, DateTime) and value.tzinfo is utc):
        return value
    return coerce_datetime(value).in_timezone(utc)


def make_aware(value: dt.datetime, timezone: dt.tzinfo | None = None) -> dt.datetime:
    """A time that the clocks show twice is taken as the later one."""
    if is_localized(value):
        raise ValueError(f"{value} has a time zone already.")
    zone = timezone or default_timezone()
    later = value.replace(fold=1)
    return zone.convert(later) if isinstance(zone, Timezone) else later.replace(tzinfo=zone)


def make_naive(value: dt.datetime, timezone: dt.tzinfo | None = None) -> dt.datetime:
    if is_naive(value):
        raise ValueError(f"{value} has no time zone.")
    local = value.astimezone(timezone or default_timezone())
    return dt.datetime(*local.timetuple()[:6], local.microsecond)


def datetime(*args: Any, **kwargs: Any) -> dt.datetime:
    kwargs.setdefault("tzinfo", default_timezone())
    return dt.datetime(*args, **kwargs)


def parse(string: str, timezone: Any = None, *, strict: bool = False) -> DateTime:
    return cast(DateTime, pendulum.parse(string, tz=timezone or default_timezone(), strict=strict))


def from_timestamp(timestamp: float, tz: str | Timezone = utc) -> DateTime:
    return pendulum.from_timestamp(timestamp, tz)


def days_ago(n: int, hour: int = 0, minute: int = 0, second: int = 0, microsecond: int = 0) -> DateTime:
    return DateTime.now(default_timezone()).subtract(days=n).at(hour, minute, second, microsecond)


def date_argument(name: str, value: object, zone: Any = None) -> DateTime | None:
    """A `start_date` or `end_date`, in the time zone that it was given in."""
    if isinstance(value, str):
        return parse(value, zone)
    if value is None or isinstance(value, dt.datetime):
        return coerce_datetime(value)
    raise TypeError(f"{name} must be a datetime, not {value!r}.")

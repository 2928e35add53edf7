"""Moments and lengths of time as people write them."""

import re
from datetime import datetime, time, timedelta, tzinfo

import pendulum

_UNITS = {
    "weeks": "w|weeks?",
    "days": "d|days?",
    "hours": "h|hours?",
    "minutes": "m|mins?|minutes?",
    "seconds": "s|secs?|seconds?",
}
_SPAN = re.compile("".join(rf"(?:(?P<{unit}>\d{{1,9}}) ?(?:{names}),? ?)?" for unit, names in _UNITS.items()), re.I)
_CLOCK = re.compile(r"(\d{1,2}):(\d\d)(?::(\d\d))?")


def span_of(text: str) -> timedelta | None:
    """From `90s`, `1h30m`, `2 days` or ISO 8601's `PT5M`. Months and years have no one length."""
    if iso := re.fullmatch(r"P([\dWD]*)(?:T([\dHMS]+))?", text):
        text = iso[1] + (iso[2] or "")
    found = _SPAN.fullmatch(text) if text else None
    return timedelta(**{unit: int(count) for unit, count in found.groupdict("0").items()}) if found else None


def time_of(text: str) -> time | None:
    found = _CLOCK.fullmatch(text)
    return time(int(found[1]), int(found[2]), int(found[3] or 0)) if found else None


def moment_of(text: str, zone: tzinfo) -> datetime | None:
    """A length of time, as in dag-factory, is that long before today began."""
    if (ago := span_of(text)) is not None:
        return pendulum.instance(datetime.now(zone)).start_of("day") - ago
    if not (day := re.match(r"(\d{4})-(\d\d?)-(\d\d?)(?!\d)", text)):
        return None
    rest = re.sub(r"^[ tT]+(\d:)", r" 0\1", text[day.end() :])
    moment = datetime.fromisoformat(f"{day[1]}-{day[2]:0>2}-{day[3]:0>2}" + re.sub(r" +(?=[-+Z])", "", rest))
    return pendulum.instance(moment if moment.tzinfo else moment.replace(tzinfo=zone))

"""Times, sizes and states, as people read them."""

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from typing import Any, NamedTuple

from jinja2 import pass_context
from jinja2.runtime import Context
from markupsafe import Markup


class Look(NamedTuple):
    label: str
    icon: str


# Each has a shape of its own, so that no one has to tell them by colour.
LOOKS = {
    "success": Look("Success", "circle-check"),
    "failed": Look("Failed", "circle-x"),
    "running": Look("Running", "loader-circle"),
    "queued": Look("Queued", "clock"),
    "scheduled": Look("Scheduled", "clock"),
    "none": Look("Not started", "circle-dashed"),
    "deferred": Look("Deferred", "circle-pause"),
    "up_for_reschedule": Look("Rescheduled", "hourglass"),
    "up_for_retry": Look("Up for retry", "rotate-cw"),
    "restarting": Look("Restarting", "refresh-cw"),
    "upstream_failed": Look("Upstream failed", "circle-arrow-right"),
    "skipped": Look("Skipped", "circle-slash"),
    "paused": Look("Paused", "circle-pause"),
    "completed": Look("Completed", "circle-check"),
    "cancelled": Look("Cancelled", "ban"),
}

_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_LEVEL = re.compile(r"\b(ERROR|CRITICAL|WARNING)\b|^Traceback \(most|^[\w.]+(?:Error|Exception)\b")
_TRACEBACK = "Traceback (most recent call last)"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 59.95:
        return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:.1f} s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    return f"{minutes} min {whole_seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def number(value: float | None) -> str:
    return "not finite" if value is None else f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def moment(when: datetime, zone: tzinfo) -> str:
    return f"{when.astimezone(zone):%Y-%m-%d %H:%M:%S}"


def _size(size: float) -> str:
    power = min(4, max(0, int(size).bit_length() - 1) // 10)
    return f"{size / 1024**power:,.1f}".removesuffix(".0") + " " + ("B", "KiB", "MiB", "GiB", "TiB")[power]


def _relative(when: datetime) -> str:
    seconds = time.time() - when.timestamp()
    for unit, length, most in (("min", 60, 60), ("h", 3600, 48), ("days", 86400, 730), ("years", 31_557_600, 10**4)):
        if 1 <= (amount := int(abs(seconds) // length)) < most:
            return f"{amount} {unit} ago" if seconds > 0 else f"in {amount} {unit}"
    return "just now" if seconds > -1 else "within a minute"


def _time(words: Callable[[datetime, tzinfo], str], hint: Callable[[datetime, tzinfo], str]) -> Callable[..., str]:
    @pass_context
    def element(context: Context, when: datetime | None) -> str:
        if when is None:
            return ""
        zone = context["visit"].zone
        return Markup(f'<time title="{hint(when, zone)}">{words(when, zone)}</time>')

    return element


def _in_utc(when: datetime, _: tzinfo) -> str:
    return f"{moment(when, UTC)} UTC"


def _lasted(start: datetime | None, end: datetime | None) -> str:
    """While it goes on, the script keeps it counting."""
    if start and not end:
        return Markup(f'<span data-since="{start.timestamp():.3f}"></span>')
    return duration((end - start).total_seconds()) if start and end else ""


def _gist(error: str | None) -> str:
    """The line of a traceback that names the exception."""
    _, found, last = (error or "").rpartition(_TRACEBACK)
    lines = last.splitlines()[1:] if found else last.splitlines()
    return next((line for line in lines if line[:1].strip()), "")[:400]


def _level(line: str) -> str:
    found = _LEVEL.search(line, 0, 200)
    return "" if not found else "warning" if found[1] == "WARNING" else "error"


def _marked(line: str, text: str) -> Markup:
    parts = re.split(f"({re.escape(text)})", line, flags=re.IGNORECASE | re.ASCII)
    return Markup().join(Markup("<mark>{}</mark>").format(part) if n % 2 else part for n, part in enumerate(parts))


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


FILTERS: dict[str, Callable[..., Any]] = {
    "ago": _time(lambda when, _: _relative(when), moment),
    "moment": _time(moment, _in_utc),
    "local": pass_context(lambda context, when, form: format(when.astimezone(context["visit"].zone), form)),
    "lasted": _lasted,
    "duration": duration,
    "counted": count,
    "number": number,
    "thousands": "{:,}".format,
    "size": _size,
    "gist": _gist,
    "level": _level,
    "uncoloured": lambda line: _ESCAPES.sub("", line),
    "marked": _marked,
    "sentence": _sentence,
}

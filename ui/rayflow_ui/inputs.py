"""JSON and times from people, held to what every later step can store and send."""

import json
import math
import re
from datetime import UTC, datetime
from typing import Any

from rayflow.errors import BadInput

MAX_DEPTH = 64

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def parse_json(text: str | bytes, what: str) -> Any:
    try:
        value = json.loads(text, parse_int=_integer, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise _too_deep(what) from None
    except OverflowError as error:
        raise BadInput(f"{what} holds {error}.") from None
    except ValueError as error:
        raise BadInput(f"{what} is not JSON: {error}") from None
    check_json(value, what)
    return value


def check_json(value: Any, what: str) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for item in level:
            if isinstance(item, str):
                check_text(item, what)
            elif isinstance(item, dict):
                below += [*item, *item.values()]
            elif isinstance(item, list | tuple):
                below += item
        if not (level := below):
            return
    raise _too_deep(what)


def _too_deep(what: str) -> BadInput:
    return BadInput(f"{what} is nested more than {MAX_DEPTH} levels deep.")


def check_text(text: str, what: str) -> None:
    if found := _UNSTORABLE.search(text):
        kind = "a NUL character" if found[0] == "\0" else "text that is not valid Unicode"
        raise BadInput(f"{what} holds {kind}.")


def _integer(digits: str) -> int:
    if len(digits) > 20 or not -(2**63) <= int(digits) < 2**64:
        raise OverflowError("an integer that does not fit in 64 bits: send it as a string")
    return int(digits)


def _finite(digits: str) -> float:
    if not math.isfinite(number := float(digits)):
        raise OverflowError("a number that is not finite")
    return number


def in_utc(moment: datetime) -> datetime:
    """A time with no zone is in UTC."""
    # Schedules step a year to either side, and Python's dates end at 1 and 9999.
    if not 1000 <= moment.year < 9000:
        raise ValueError("the year must be from 1000 to 8999")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)

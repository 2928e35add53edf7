"""Amounts of memory, as people write them."""

import re

_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def parse_bytes(size: int | float | str) -> int:
    """Read a number of bytes, or text such as "8Gi" (powers of 1,024) or "500 MB" (powers of 1,000)."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if not match:
        raise ValueError(f'{size!r} is not an amount of memory: give bytes, or text such as "512Mi" or "8Gi"')
    number, unit, binary = match.groups(default="")
    return int(float(number) * (1024 if binary else 1000) ** _UNITS[unit])

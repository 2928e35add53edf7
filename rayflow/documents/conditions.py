"""Reads a condition on assets, such as `(orders & prices) | s3://bucket/fallback`."""

import re
from collections.abc import Callable
from typing import Any

from rayflow.documents.reading import MAX_DEPTH
from rayflow.sdk.assets import AssetAll, AssetAny

_LEVELS = (("|", AssetAny), ("&", AssetAll))


def condition_of(text: str, asset: Callable[[str], Any]) -> Any:
    tokens = re.findall(r"[()&|]|[^()&|\s]+", text)[::-1]
    wrong = ValueError("This must be assets joined by & and |, with brackets that match.")

    def joined(level: int, depth: int) -> Any:
        if level == len(_LEVELS):
            return single(depth)
        sign, combine = _LEVELS[level]
        parts = [joined(level + 1, depth)]
        while tokens and tokens[-1] == sign:
            tokens.pop()
            parts.append(joined(level + 1, depth))
        return combine(*parts) if len(parts) > 1 else parts[0]

    def single(depth: int) -> Any:
        if not tokens or tokens[-1] in ")&|" or depth > MAX_DEPTH // 4:
            raise wrong
        if (token := tokens.pop()) != "(":
            return asset(token)
        inner = joined(0, depth + 1)
        if not tokens or tokens.pop() != ")":
            raise wrong
        return inner

    found = joined(0, 0)
    if tokens:
        raise wrong
    return found

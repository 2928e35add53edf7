"""Variables for code that is only tried out or checked."""

from collections.abc import Callable
from typing import Any

from rayflow.protocol import lookups
from rayflow.secrets.records import check


class Trial:
    """What the code sets lies over what is stored, and goes no further."""

    def __init__(self) -> None:
        self._set: dict[str, str | None] = {}

    def answer(self, request: lookups.VaultRequest, stored: Callable[[lookups.VaultRequest], Any]) -> Any:
        match request:
            case lookups.SetVariable(key=key, value=value):
                check(lookups.StoredVariable(key=key, value=value or ""))
                return self._set.update({key: value})
            case lookups.GetVariable(key=key) if key in self._set:
                return self._set[key]
            case lookups.ListVariables(prefix=prefix):
                every = dict.fromkeys(stored(request), "") | self._set
                return sorted(key for key, value in every.items() if value is not None and key.startswith(prefix))
        return stored(request)

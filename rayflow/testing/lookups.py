"""The variables, connections and state of a `dag.test()`. They last as long as its run."""

from datetime import UTC, datetime
from typing import Any

from rayflow.protocol import lookups
from rayflow.secrets.records import check, check_state

Lookup = lookups.VaultRequest | lookups.Seal | lookups.GetState | lookups.SetState


class Lookups:
    def __init__(self) -> None:
        self.variables: dict[str, str] = {}
        self._state: dict[object, dict[str, lookups.SetState]] = {}

    def answer(self, request: Lookup) -> Any:
        match request:
            case lookups.GetVariable():
                return self.variables.get(request.key)
            case lookups.ListVariables():
                return sorted(key for key in self.variables if key.startswith(request.prefix))
            case lookups.SetVariable(value=None):
                self.variables.pop(request.key, None)
            case lookups.SetVariable(value=str(value)):
                check(lookups.StoredVariable(key=request.key, value=value))
                self.variables[request.key] = value
            case lookups.Seal():
                return request.data
            case lookups.GetState():
                found = self._state.get(request.scope, {}).get(request.key)
                return (
                    None if not found or (found.expires_at and found.expires_at <= datetime.now(UTC)) else found.value
                )
            case lookups.SetState(key=None):
                self._state.pop(request.scope, None)
            case lookups.SetState(key=str(key)):
                check_state(request)
                self._state.setdefault(request.scope, {})[key] = request
        return None

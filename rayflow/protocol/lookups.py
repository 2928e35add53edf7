"""What running code reads and sets beside its run: variables, connections and stored state."""

from datetime import datetime

from rayflow.protocol.requests import Request
from rayflow.protocol.work import Message


class StoredVariable(Message, frozen=True, kw_only=True):
    key: str
    value: str
    description: str | None = None
    team: str | None = None  # Only this team's DAGs may use it.

    def __repr__(self) -> str:
        return f"StoredVariable({self.key!r})"


class StoredConnection(Message, frozen=True, kw_only=True):
    conn_id: str
    conn_type: str
    description: str | None = None
    host: str | None = None
    login: str | None = None
    password: str | None = None
    schema: str | None = None
    port: int | None = None
    extra: str | None = None  # A JSON object.
    team: str | None = None

    def __repr__(self) -> str:
        return f"StoredConnection({self.conn_id!r})"


class GetVariable(Request[str | None], frozen=True, kw_only=True):
    """Another team's variable is as good as absent. `Conflict`: the engine's key does not open it."""

    key: str


class GetConnection(Request[StoredConnection | None], frozen=True, kw_only=True):
    conn_id: str


class ListVariables(Request[list[str]], frozen=True, kw_only=True):
    prefix: str = ""


class SetVariable(Request[None], frozen=True, kw_only=True):
    """Set a variable, or with no value delete it. A new one belongs to the caller's team. `Conflict`: another's."""

    is_write = True

    key: str
    value: str | None
    description: str | None = None


VaultRequest = GetVariable | GetConnection | ListVariables | SetVariable


class Seal(Request[bytes], frozen=True, kw_only=True):
    """Encrypt a trigger's arguments. The engine opens them again for the triggerer."""

    data: bytes


class TaskScope(Message, frozen=True, kw_only=True, tag=True):
    """An instance in the caller's run, over all its tries."""

    task_id: str
    map_index: int = -1


class AssetScope(Message, frozen=True, kw_only=True, tag=True):
    """The asset with this name, or else the known one with this URI."""

    name: str | None = None
    uri: str | None = None


class GetState(Request[str | None], frozen=True, kw_only=True):
    """The JSON under a key, unless it has expired."""

    scope: TaskScope | AssetScope
    key: str


class SetState(Request[None], frozen=True, kw_only=True):
    """Store JSON under a key. With no value the key is deleted, and with no key either, all of the scope's are."""

    is_write = True

    scope: TaskScope | AssetScope
    key: str | None = None
    value: str | None = None
    expires_at: datetime | None = None

"""The state stores of task instances and assets."""

from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Table, bindparam, select

from rayflow.errors import NotFound
from rayflow.protocol.lookups import AssetScope, SetState
from rayflow.secrets.records import check_state, is_name
from rayflow_storage.batch import Batch, put, remove
from rayflow_storage.tables.assets import asset
from rayflow_storage.tables.stores import asset_state, task_state


class Store:
    """An `owner` has the columns of the primary key that come before `key`."""

    def __init__(self, table: Table) -> None:
        *owner, key = table.primary_key
        named = [column == bindparam(column.name) for column in table.primary_key]
        self._get = select(table.c.value, table.c.expires_at).where(*named)
        self._put, self._remove, self._clear = put(table), remove(*owner, key), remove(*owner)

    def get(self, connection: Connection, owner: dict[str, Any], key: str, now: datetime) -> str | None:
        row = connection.execute(self._get, owner | {"key": key}).first() if is_name(key) else None
        return None if row is None or (row.expires_at and row.expires_at <= now) else str(row.value)

    def set(self, batch: Batch, owner: dict[str, Any], request: SetState) -> None:
        check_state(request)
        if request.key is None:
            batch.add(self._clear, owner)
        elif request.value is None:
            batch.add(self._remove, owner | {"key": request.key})
        else:
            batch.add(self._put, owner | {"key": request.key, "value": request.value, "expires_at": request.expires_at})


TASKS = Store(task_state)
ASSETS = Store(asset_state)


def asset_owner(connection: Connection, scope: AssetScope) -> dict[str, Any]:
    by = asset.c.uri == scope.uri if scope.name is None else asset.c.name == scope.name
    if name := connection.scalar(select(asset.c.name).where(by).order_by(asset.c.id).limit(1)):
        return {"asset_name": name}
    raise NotFound(f"There is no asset {scope.name or scope.uri!r}.")

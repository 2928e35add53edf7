"""`task_state_store` and `asset_state_store`: JSON values that outlast a try, and a run."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from datetime import UTC, datetime, timedelta
from typing import Any

from rayflow.protocol.lookups import AssetScope, GetState, SetState, TaskScope
from rayflow.runtime.link import current_link
from rayflow.sdk.assets import Asset, AssetNameRef, AssetUriRef
from rayflow.sdk.configuration import conf
from rayflow.secrets.sources import off_the_loop

NEVER_EXPIRE = timedelta.max


class _Store(ABC):
    """A write is committed when it returns, whatever becomes of the task."""

    @abstractmethod
    def _scope(self) -> TaskScope | AssetScope: ...

    def _default_retention(self) -> timedelta:
        return NEVER_EXPIRE

    def get(self, key: str, default: Any = None) -> Any:
        text = current_link().call(GetState(scope=self._scope(), key=_checked(key)))
        return default if text is None else json.loads(text)

    def set(self, key: str, value: Any, *, retention: timedelta | None = None) -> None:
        if value is None:
            raise ValueError(f"The state {key!r} cannot be None. Use delete().")
        retention = self._default_retention() if retention is None else retention
        expires_at = None if retention == NEVER_EXPIRE else datetime.now(UTC) + retention
        text = json.dumps(value, allow_nan=False)
        current_link().call(SetState(scope=self._scope(), key=_checked(key), value=text, expires_at=expires_at))

    def delete(self, key: str) -> None:
        current_link().call(SetState(scope=self._scope(), key=_checked(key)))

    def clear(self) -> None:
        current_link().call(SetState(scope=self._scope()))

    async def aget(self, key: str, default: Any = None) -> Any:
        return await off_the_loop(self.get, key, default)

    async def aset(self, key: str, value: Any, *, retention: timedelta | None = None) -> None:
        await off_the_loop(lambda: self.set(key, value, retention=retention))

    async def adelete(self, key: str) -> None:
        await off_the_loop(self.delete, key)

    async def aclear(self) -> None:
        await off_the_loop(self.clear)


class TaskStateStore(_Store):
    def __init__(self, task_id: str, map_index: int) -> None:
        self._task_id, self._map_index = task_id, map_index

    def _scope(self) -> TaskScope:
        return TaskScope(task_id=self._task_id, map_index=self._map_index)

    def _default_retention(self) -> timedelta:
        return timedelta(conf.getint("state_store", "default_retention_days", fallback=30)) or NEVER_EXPIRE


class AssetStateStore(_Store):
    """Index it by one of the task's inlets or outlets. If the task has just one, it stands for that."""

    def __init__(self, *groups: Any) -> None:
        self._groups = groups

    def __getitem__(self, asset: Any) -> AssetStateStore:
        if _scope_of(asset) not in self._scopes():
            raise KeyError(f"{asset!r} is not among this task's inlets and outlets.")
        return AssetStateStore([asset])

    def _scopes(self) -> frozenset[AssetScope]:
        return frozenset(scope for group in self._groups for asset in group if (scope := _scope_of(asset)))

    def _scope(self) -> AssetScope:
        if len(scopes := self._scopes()) != 1:
            raise ValueError(f"This task has {len(scopes)} assets as inlets and outlets: use asset_state_store[asset].")
        return next(iter(scopes))


def _scope_of(asset: object) -> AssetScope | None:
    if isinstance(asset, Asset | AssetNameRef):
        return AssetScope(name=asset.name)
    return AssetScope(uri=asset.uri) if isinstance(asset, AssetUriRef) else None


def _checked(key: str) -> str:
    if not isinstance(key, str):  # With no key, a delete would be a clear.
        raise TypeError(f"A state's key must be text, not {key!r}.")
    return key

"""Cached results of tasks. A key holds only within a `scope`, such as a team."""

import hashlib
from datetime import datetime, timedelta

import msgspec
from sqlalchemy import Connection, bindparam, select

from rayflow.protocol.ml import Cached, GetCached, PutCached
from rayflow_storage.batch import Batch, put
from rayflow_storage.tables.ml import cache_entry

_NOTED_EVERY = timedelta(minutes=10)  # So that most hits write nothing.

_GET = select(cache_entry).where(cache_entry.c.key == bindparam("key"))
_PUT = put(cache_entry)
_decode = msgspec.msgpack.Decoder(Cached).decode


def get(connection: Connection, batch: Batch, scope: str, request: GetCached, now: datetime) -> Cached | None:
    row = connection.execute(_GET, {"key": _scoped(scope, request.key)}).first()
    if row is None or (row.expires_at and row.expires_at <= now):
        return None
    if request.lifetime is not None and (now - row.stored_at).total_seconds() >= request.lifetime:
        return None
    if now - row.used_at > _NOTED_EVERY:
        batch.add(_PUT, row._asdict() | {"used_at": now})  # All of it, in case it is being cleaned away just now.
    return _decode(row.payload)


def save(batch: Batch, scope: str, request: PutCached, now: datetime) -> None:
    try:
        expires_at = None if request.lifetime is None else now + timedelta(seconds=request.lifetime)
    except OverflowError:
        expires_at = None
    for key, entry in request.entries.items():
        row = {
            "key": _scoped(scope, key),
            "paths": [value.path for value in entry.xcoms.values() if value.path] or None,
            "payload": msgspec.msgpack.encode(entry),
        }
        batch.add(_PUT, row | {"stored_at": now, "used_at": now, "expires_at": expires_at})


def _scoped(scope: str, key: str) -> str:
    return hashlib.sha256(f"{scope}\n{key}".encode()).hexdigest()

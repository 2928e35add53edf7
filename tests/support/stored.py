"""Connections in a running installation's database."""

import json
from contextlib import closing
from typing import Any

from rayflow.protocol.lookups import StoredConnection
from rayflow.settings import Settings
from rayflow_storage.database import Database
from rayflow_storage.vault import Vault
from tests.support.server import Server


def store_connections(server: Server, connections: dict[str, dict[str, Any]]) -> None:
    records = [
        StoredConnection(conn_id=conn_id, **fields | {"extra": json.dumps(fields.get("extra", {}))})
        for conn_id, fields in connections.items()
    ]
    url = server.env.get("RAYFLOW_DATABASE_URL", f"sqlite:///{server.home / 'rayflow.db'}")
    with closing(Database(url)) as database, database.write() as connection:
        Vault(Settings.model_construct(home=server.home)).put(connection, records)  # Not our own RAYFLOW_HOME.

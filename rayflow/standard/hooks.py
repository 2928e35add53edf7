"""Connections that name a folder or a package index."""

from __future__ import annotations

from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from rayflow.exceptions import AirflowNotFoundException
from rayflow.sdk.hook import BaseHook
from rayflow.sdk.masking import mask_secret


class FSHook(BaseHook):
    """A base folder, kept as `path` in a connection's extra. `fs_default` is the root unless it has been defined."""

    conn_name_attr = "fs_conn_id"
    default_conn_name = "fs_default"
    conn_type = "fs"
    hook_name = "File (path)"

    def __init__(self, fs_conn_id: str = default_conn_name, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        try:
            self.conn = self.get_connection(fs_conn_id)
            self.basepath: str = self.conn.extra_dejson.get("path", "")
        except AirflowNotFoundException:
            if fs_conn_id != self.default_conn_name:
                raise
            self.basepath = "/"

    def get_conn(self) -> None:
        """There is nothing to connect to."""

    def get_path(self) -> str:
        return self.basepath

    def test_connection(self) -> tuple[bool, str]:
        exists = bool(self.basepath) and Path(self.basepath).exists()
        return exists, f"The path {self.basepath!r} {'exists' if exists else 'does not exist'}"


class PackageIndexHook(BaseHook):
    """An index's URL, kept as a connection's host, with its login and password."""

    conn_name_attr = "pi_conn_id"
    default_conn_name = "package_index_default"
    conn_type = "package_index"
    hook_name = "Package Index (Python)"

    def __init__(self, pi_conn_id: str = default_conn_name, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pi_conn_id = pi_conn_id

    def get_conn(self) -> str:
        return self.get_connection_url()

    def get_connection_url(self) -> str:
        connection = self.get_connection(self.pi_conn_id)
        if not connection.host:
            raise ValueError(f"Connection {self.pi_conn_id!r} needs the index's URL as its host")
        url = urlsplit(str(connection.host))
        credentials = quote(connection.login or "", safe="")
        if credentials and connection.password:
            password = quote(connection.password, safe="")
            mask_secret(password)  # Quoted, it no longer looks like the one that is already masked.
            credentials += f":{password}"
        host = url.netloc.rpartition("@")[2]
        return url._replace(netloc=f"{credentials}@{host}" if credentials else host).geturl()

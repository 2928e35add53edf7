"""Connections: where an outside system is and how to log in to it."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from rayflow.exceptions import AirflowException, AirflowNotFoundException
from rayflow.sdk.masking import mask_secret

_PREFIX = "AIRFLOW_CONN_"
_FIELDS = ("conn_id", "conn_type", "description", "host", "login", "password", "schema", "port")


class Connection:
    EXTRA_KEY = "__extra__"  # In a URI's query, holds an extra that is more than a flat set of texts.

    def __init__(
        self,
        conn_id: str | None = None,
        conn_type: str | None = None,
        description: str | None = None,
        host: str | None = None,
        login: str | None = None,
        password: str | None = None,
        schema: str | None = None,
        port: int | None = None,
        extra: str | dict[str, Any] | None = None,
        uri: str | None = None,
    ) -> None:
        self.conn_id = conn_id
        self.conn_type = conn_type
        self.description = description
        self.host = host
        self.login = login
        self.password = password
        self.schema = schema
        self.port = port
        self.extra = extra if extra is None or isinstance(extra, str) else json.dumps(extra)
        if uri is not None:
            if any((conn_type, host, login, password, schema, port, extra)):
                raise AirflowException("Give a connection either a uri or separate fields such as host, not both.")
            self._read_uri(uri)
        if self.password:
            mask_secret([self.password, quote(self.password, safe="")])

    def __repr__(self) -> str:
        return f"Connection(conn_id={self.conn_id!r}, conn_type={self.conn_type!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Connection) and vars(self) == vars(other)

    @classmethod
    def get(cls, conn_id: str) -> Connection:
        for source in SOURCES:
            if (connection := source(conn_id)) is not None:
                mask_secret(connection.extra_dejson)
                return connection
        raise AirflowNotFoundException(f"Connection {conn_id!r} is not defined. Set {_PREFIX}{conn_id.upper()}.")

    get_connection_from_secrets = get  # Airflow 2's name.

    @classmethod
    async def async_get(cls, conn_id: str) -> Connection:
        return cls.get(conn_id)

    @classmethod
    def from_uri(cls, uri: str, conn_id: str | None = None) -> Connection:
        return cls(conn_id, uri=uri)

    @classmethod
    def from_json(cls, value: str, conn_id: str | None = None) -> Connection:
        fields = {**json.loads(value), "conn_id": conn_id}
        if fields.get("conn_type"):
            fields["conn_type"] = _type_name(fields["conn_type"])
        fields["port"] = int(fields["port"]) if fields.get("port") else None
        fields["extra"] = fields.get("extra") or None
        return cls(**fields)

    @property
    def extra_dejson(self) -> dict[str, Any]:
        try:
            extra: dict[str, Any] = json.loads(self.extra or "{}")
        except json.JSONDecodeError:
            logging.getLogger(__name__).error("The extra of connection %r is not JSON.", self.conn_id)
            return {}
        return extra

    def get_password(self) -> str | None:
        return self.password

    def get_extra(self) -> str | None:
        return self.extra

    def get_uri(self) -> str:
        uri = f"{self.conn_type.lower().replace('_', '-')}://" if self.conn_type else "//"
        protocol, separator, host = (self.host or "").rpartition("://")
        if protocol == self.conn_type:
            host = self.host or ""
        else:
            uri += protocol + separator
        user = quote(self.login or "", safe="")
        if self.password is not None:
            user += ":" + quote(self.password, safe="")
        if user or (self.port and not host):
            uri += user + "@"
        uri += quote(host, safe="") + (f":{self.port}" if self.port else "")
        path = "/" + quote(self.schema or "", safe="")
        if not self.extra:
            return uri + path if self.schema else uri
        extra = self.extra_dejson
        flat = extra and isinstance(extra, dict) and all(isinstance(value, str) for value in extra.values())
        return f"{uri}{path}?{urlencode(extra if flat else {self.EXTRA_KEY: self.extra})}"

    def to_dict(self, *, prune_empty: bool = False) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in _FIELDS} | {"extra": self.extra_dejson}
        return {name: value for name, value in fields.items() if not (prune_empty and value in (None, {}))}

    def as_json(self) -> str:
        return json.dumps({name: value for name, value in self.to_dict(prune_empty=True).items() if name != "conn_id"})

    def get_hook(self, *, hook_params: dict[str, Any] | None = None) -> Any:
        from rayflow.sdk.providers import hook_for

        return hook_for(self, hook_params)

    def _read_uri(self, uri: str) -> None:
        scheme, separator, rest = uri.partition("://")
        if not separator:
            scheme, rest = "", uri.removeprefix("//")
        # A host may carry a protocol of its own, as in http://https://example.com.
        protocol, separator, address = rest.partition("://")
        if not separator or not protocol.replace("+", "").isalnum():
            protocol, separator, address = "", "", rest
        parts = urlsplit("//" + address)
        try:
            self.port = parts.port
        except ValueError:
            # The text in the port's place is most often the start of a password, so it is not shown.
            raise ValueError("its port is not a number; percent-encode any / ? or # in the password") from None
        host = unquote(parts.hostname or "")
        if "/" in host:  # A path, such as a socket's, in which case matters.
            host = unquote(parts.netloc.rpartition("@")[2].partition(":")[0])
        self.conn_type = _type_name(scheme.lower())
        self.host = host and protocol + separator + host
        self.schema = unquote(parts.path[1:])
        self.login = parts.username and unquote(parts.username)
        self.password = parts.password and unquote(parts.password)
        if parts.query:
            query = dict(parse_qsl(parts.query, keep_blank_values=True))
            self.extra = query.get(self.EXTRA_KEY, json.dumps(query))


def _type_name(scheme: str) -> str:
    return "postgres" if scheme == "postgresql" else scheme.replace("-", "_")


def _from_environment(conn_id: str) -> Connection | None:
    name = _PREFIX + conn_id.upper()
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    try:
        return Connection.from_json(text, conn_id) if text.startswith("{") else Connection.from_uri(text, conn_id)
    except (ValueError, TypeError) as error:
        raise AirflowException(f"{name} does not hold a connection: {error}") from None


# Where connections come from. The first that has the id wins.
SOURCES: list[Callable[[str], Connection | None]] = [_from_environment]

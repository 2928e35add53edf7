"""Connections: where an outside system is and how to log in to it."""

from __future__ import annotations

import json
import logging
from contextlib import suppress
from typing import Any

from rayflow.exceptions import AirflowException, AirflowNotFoundException
from rayflow.sdk.masking import mask_secret
from rayflow.secrets import forms, sources


class Connection:
    EXTRA_KEY = forms.EXTRA_KEY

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
            vars(self).update(forms.from_uri(uri))
        self._mask()

    def __repr__(self) -> str:
        return f"Connection(conn_id={self.conn_id!r}, conn_type={self.conn_type!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Connection) and vars(self) == vars(other)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._mask()  # It may have come to another process.

    @classmethod
    def find(cls, conn_id: str) -> Connection | None:
        found: Connection | None = sources.from_backends("get_connection", conn_id=conn_id)
        if found:
            Connection._mask(found)
        elif (fields := sources.connection_fields(conn_id)) is not None:
            found = cls(conn_id, **fields)
        if sources.witness:
            sources.witness("connection", str(conn_id), found)
        return found

    @classmethod
    def get(cls, conn_id: str) -> Connection:
        if found := cls.find(conn_id):
            return found
        name = sources.environment_name("CONN", conn_id)
        raise AirflowNotFoundException(f"Connection {conn_id!r} is not defined. Add it to Rayflow, or set {name}.")

    get_connection_from_secrets = get  # Airflow 2's name.

    @classmethod
    async def async_get(cls, conn_id: str) -> Connection:
        return await sources.off_the_loop(cls.get, conn_id)

    @classmethod
    def from_uri(cls, uri: str, conn_id: str | None = None) -> Connection:
        return cls(conn_id, uri=uri)

    @classmethod
    def from_json(cls, value: str, conn_id: str | None = None) -> Connection:
        return cls(conn_id, **forms.from_mapping(json.loads(value)))

    @property
    def extra_dejson(self) -> dict[str, Any]:
        return self.get_extra_dejson()

    def get_extra_dejson(self, nested: bool = False) -> dict[str, Any]:
        """With `nested`, values that are JSON text are parsed too."""
        try:
            extra: dict[str, Any] = json.loads(self.extra or "{}")
        except json.JSONDecodeError:
            logging.getLogger(__name__).error("The extra of connection %r is not JSON.", self.conn_id)
            return {}
        for name, value in extra.items() if nested else ():
            with suppress(ValueError, TypeError):
                extra[name] = json.loads(value)
        return extra

    async def aextra_dejson(self) -> dict[str, Any]:
        return self.extra_dejson

    def get_password(self) -> str | None:
        return self.password

    def set_password(self, value: str | None) -> None:
        self.password = value
        self._mask()

    def get_extra(self) -> str | None:
        return self.extra

    def set_extra(self, value: str | None) -> None:
        self.extra = value
        self._mask()

    def get_uri(self) -> str:
        return forms.to_uri(self)

    def to_dict(self, *, prune_empty: bool = False, validate: bool = True) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("conn_id", *forms.FIELDS)} | {"extra": self.extra_dejson}
        return {name: value for name, value in fields.items() if not (prune_empty and value in (None, {}))}

    def as_json(self) -> str:
        return json.dumps({name: value for name, value in self.to_dict(prune_empty=True).items() if name != "conn_id"})

    def get_hook(self, *, hook_params: dict[str, Any] | None = None) -> Any:
        from rayflow.sdk.providers import hook_for

        return hook_for(self, hook_params)

    def _mask(self) -> None:
        mask_secret(self.password)
        mask_secret(self.extra, "extra")
        if isinstance(self.host, str):
            mask_secret(forms.credentials_in(self.host))

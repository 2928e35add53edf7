"""Operations on settings, people and the installation."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from rayflow.client.transport import Record, Subject, given

OnExisting = Literal["fail", "skip", "overwrite"]
EngineState = Literal["running", "draining", "stopping"]
Role = Literal["viewer", "user", "operator", "admin"]
Entries = Iterable[Mapping[str, Any]]


class Pools(Subject):
    def list(self, **filters: Any) -> Iterator[Record]:
        return self._pages("pools.get_pools", "pools", **filters)

    def get(self, name: str) -> Record:
        return self._one("pools.get_pool", name=name)

    def create(self, name: str, slots: int, *, description: str | None = None, team_name: str | None = None) -> Record:
        return self._one("pools.post_pool", given(name=name, slots=slots, description=description, team_name=team_name))

    def update(self, name: str, **fields: Any) -> Record:
        return self._one("pools.patch_pool", fields, name=name, update_mask=[*fields])

    def delete(self, name: str) -> None:
        self._call("pools.delete_pool", name=name)

    def import_all(self, pools: Entries) -> Record:
        """All or none. Each has the arguments of `create`. Of a pool that exists, only what is given changes."""
        return self._one("pools.import_pools", {"pools": [*pools]})


class Variables(Subject):
    """Answers show `***` for what is sensitive."""

    def list(self, **filters: Any) -> Iterator[Record]:
        return self._pages("secrets.get_variables", "variables", **filters)

    def get(self, key: str) -> Record:
        return self._one("secrets.get_variable", key=key)

    def create(self, key: str, value: Any, *, description: str | None = None, team_name: str | None = None) -> Record:
        """A value that is not text is stored as JSON."""
        body = {"key": key, "value": value, "description": description, "team_name": team_name}
        return self._one("secrets.post_variable", body)

    def update(self, key: str, **fields: Any) -> Record:
        return self._one("secrets.patch_variable", {"key": key} | fields, key=key)

    def delete(self, key: str) -> None:
        self._call("secrets.delete_variable", key=key)

    def import_all(self, variables: Entries, on_existing: OnExisting = "fail") -> Record:
        """All or none. Each has the arguments of `create`."""
        return self._one("secrets.import_variables", {"variables": [*variables], "on_existing": on_existing})


class Connections(Subject):
    """Answers show `***` for what is sensitive."""

    def list(self, **filters: Any) -> Iterator[Record]:
        return self._pages("secrets.get_connections", "connections", **filters)

    def get(self, connection_id: str) -> Record:
        return self._one("secrets.get_connection", connection_id=connection_id)

    def create(self, connection_id: str, conn_type: str, **fields: Any) -> Record:
        return self._one("secrets.post_connection", {"connection_id": connection_id, "conn_type": conn_type} | fields)

    def update(self, connection_id: str, **fields: Any) -> Record:
        required = {"connection_id": connection_id, "conn_type": self.get(connection_id).conn_type}
        mask = [*fields] or ["connection_id"]
        return self._one("secrets.patch_connection", required | fields, connection_id=connection_id, update_mask=mask)

    def delete(self, connection_id: str) -> None:
        self._call("secrets.delete_connection", connection_id=connection_id)

    def import_all(self, connections: Entries, on_existing: OnExisting = "fail") -> Record:
        """All or none. Each has the arguments of `create`."""
        return self._one("secrets.import_connections", {"connections": [*connections], "on_existing": on_existing})


class Users(Subject):
    def me(self) -> Record:
        return self._one("users.get_me")

    def change_password(self, current_password: str, password: str) -> None:
        """Your own."""
        self._call("users.change_password", {"current_password": current_password, "password": password})

    def list(self, **filters: Any) -> Iterator[Record]:
        return self._pages("users.get_users", "users", **filters)

    def get(self, username: str) -> Record:
        return self._one("users.get_user", username=username)

    def create(
        self,
        username: str,
        password: str | None = None,
        *,
        role: Role = "viewer",
        teams: Sequence[str] = (),
        may_submit_code: bool = False,
    ) -> Record:
        body = given(username=username, password=password, role=role, teams=teams, may_submit_code=may_submit_code)
        return self._one("users.post_user", body)

    def update(self, username: str, **fields: Any) -> Record:
        return self._one("users.patch_user", given(**fields), username=username)

    def delete(self, username: str) -> None:
        self._call("users.delete_user", username=username)


class Tokens(Subject):
    def list(self, username: str, **filters: Any) -> Iterator[Record]:
        return self._pages("users.get_tokens", "tokens", username=username, **filters)

    def create(self, username: str, name: str, *, expires_in_days: float | None = None) -> Record:
        """Its `access_token` is not shown again."""
        return self._one("users.post_token", given(name=name, expires_in_days=expires_in_days), username=username)

    def delete(self, username: str, name: str) -> None:
        self._call("users.delete_token", username=username, name=name)


class Teams(Subject):
    def list(self, **filters: Any) -> Iterator[Record]:
        return self._pages("teams.get_teams", "teams", **filters)

    def get(self, name: str) -> Record:
        return self._one("teams.get_team", name=name)

    def create(self, name: str, folders: Sequence[str] = (), *, is_private: bool = False) -> Record:
        return self._one("teams.post_team", {"name": name, "folders": folders, "is_private": is_private})

    def update(self, name: str, *, folders: Sequence[str] | None = None, is_private: bool | None = None) -> Record:
        return self._one("teams.patch_team", given(folders=folders, is_private=is_private), name=name)

    def delete(self, name: str) -> None:
        self._call("teams.delete_team", name=name)


class Audit(Subject):
    def list(self, **filters: Any) -> Iterator[Record]:
        return self._pages("events.get_event_logs", "event_logs", **filters)

    def get(self, event_log_id: int) -> Record:
        return self._one("events.get_event_log", event_log_id=event_log_id)


class System(Subject):
    def engine(self) -> Record:
        """What has been asked of it, and how far it has followed."""
        return self._one("engine.get_engine")

    def steer(self, state: EngineState | None = None, shards: int | None = None) -> Record:
        """Drain, resume or stop the engine, or change its number of shards. It does not wait for that."""
        return self._one("engine.patch_engine", given(state=state, shards=shards))

    def shards(self) -> list[dict[str, Any] | None]:
        """What each says of itself. None for one that does not answer."""
        return list(self._call("health.get_shards")["shards"])

    def metrics(self) -> str:
        return str(self._call("metrics.get_metrics"))

    def clean(self, before: datetime | str, *, dry_run: bool = False) -> Record:
        """Remove the runs that ended before a time, and then all that nothing needs."""
        return self._one("deleting.clean_database", {"before": before, "dry_run": dry_run})

    def rotate_keys(self) -> int:
        """Returns how many variables and connections were encrypted anew."""
        return int(self._call("secrets.rotate_keys")["encrypted"])

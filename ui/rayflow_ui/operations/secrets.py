"""Variables and connections. Answers mask their secrets, and a mask that comes back stands for the stored value."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec.structs import replace
from pydantic import Field
from sqlalchemy import Connection as Transaction

from rayflow.errors import BadInput, Conflict, NotFound
from rayflow.protocol.lookups import StoredConnection, StoredVariable
from rayflow.secrets.records import Record, name_of, restored, shown
from rayflow_storage import vault
from rayflow_ui.operations.base import Imported, Input, Listed, Mask, Model, Paging, Pattern, Private
from rayflow_ui.operations.caller import Caller, Role, changes, reads
from rayflow_ui.operations.teams import check_owner

_STORED_AS = {"connection_id": "conn_id", "database": "schema", "team_name": "team"}


class Variable(Model):
    key: str
    value: str
    description: str | None
    team_name: str | None
    is_encrypted: bool = True


class Variables(Listed):
    variables: list[Variable]


class VariableFilter(Paging):
    variable_key_pattern: Pattern | None = None


class VariableBody(Input):
    key: str
    value: Any = Field(default=None, repr=False, description="What is not text is stored as JSON.")
    description: str | None = None
    team_name: str | None = None


class Connection(Model):
    connection_id: str
    conn_type: str
    description: str | None
    host: str | None
    login: str | None
    password: str | None
    database: str | None = Field(alias="schema")
    port: int | None
    extra: str | None
    team_name: str | None


class Connections(Listed):
    connections: list[Connection]


class ConnectionFilter(Paging):
    connection_id_pattern: Pattern | None = None


class ConnectionBody(Input):
    connection_id: str
    conn_type: str = Field(min_length=1, max_length=500)
    description: str | None = None
    host: Private[str | None] = None  # It may be a URL with a token in it.
    login: Private[str | None] = None
    password: Private[str | None] = None
    database: str | None = Field(default=None, alias="schema")
    port: Annotated[int, Field(ge=0, le=65535)] | None = None
    extra: str | None = Field(default=None, repr=False, description="A JSON object.")
    team_name: str | None = None


class Importing(Input):
    on_existing: Literal["fail", "skip", "overwrite"] = Field(
        default="fail", description="What is overwritten keeps its team and description, unless these are given."
    )


class NewVariables(Importing):
    variables: list[VariableBody]


class NewConnections(Importing):
    connections: list[ConnectionBody]


class Rotation(Model):
    encrypted: int


@reads(Role.OPERATOR)
def get_variables(caller: Caller, wanted: VariableFilter) -> Variables:
    """Those of your teams and of none."""
    found, total = _page(caller, StoredVariable, wanted, wanted.variable_key_pattern)
    return Variables(variables=[_variable(each) for each in found], total_entries=total)


@reads(Role.OPERATOR)
def get_variable(caller: Caller, key: str) -> Variable:
    with caller.read() as connection:
        return _variable(_get(caller, connection, StoredVariable, key))


@changes(Role.OPERATOR)
def post_variable(caller: Caller, body: VariableBody) -> Variable:
    return _variable(_add(caller, StoredVariable(**_fields(body))))


@changes(Role.OPERATOR)
def patch_variable(caller: Caller, key: str, body: VariableBody, update_mask: Mask = ()) -> Variable:
    """Set the fields that are in the body or, given a mask, those that it names."""
    return _variable(_change(caller, StoredVariable, key, body, update_mask))


@changes(Role.OPERATOR)
def delete_variable(caller: Caller, key: str) -> None:
    _remove(caller, StoredVariable, key)


@reads(Role.OPERATOR)
def get_connections(caller: Caller, wanted: ConnectionFilter) -> Connections:
    """Those of your teams and of none."""
    found, total = _page(caller, StoredConnection, wanted, wanted.connection_id_pattern)
    return Connections(connections=[_connection(each) for each in found], total_entries=total)


@reads(Role.OPERATOR)
def get_connection(caller: Caller, connection_id: str) -> Connection:
    with caller.read() as connection:
        return _connection(_get(caller, connection, StoredConnection, connection_id))


@changes(Role.OPERATOR)
def post_connection(caller: Caller, body: ConnectionBody) -> Connection:
    return _connection(_add(caller, StoredConnection(**_fields(body))))


@changes(Role.OPERATOR)
def patch_connection(caller: Caller, connection_id: str, body: ConnectionBody, update_mask: Mask = ()) -> Connection:
    """Set the fields that are in the body or, given a mask, those that it names."""
    return _connection(_change(caller, StoredConnection, connection_id, body, update_mask))


@changes(Role.OPERATOR)
def delete_connection(caller: Caller, connection_id: str) -> None:
    _remove(caller, StoredConnection, connection_id)


@changes(Role.OPERATOR)
def import_variables(caller: Caller, given: NewVariables) -> Imported:
    """Rayflow's own. All or none."""
    return _import(caller, [StoredVariable(**_fields(each)) for each in given.variables], given)


@changes(Role.OPERATOR)
def import_connections(caller: Caller, given: NewConnections) -> Imported:
    """Rayflow's own. All or none."""
    return _import(caller, [StoredConnection(**_fields(each)) for each in given.connections], given)


@changes(Role.ADMIN)
def reveal(caller: Caller, kind: type[Record], name: str | None = None) -> list[Record]:
    """One or all, with their secrets. It changes only the audit log, and has no route: no answer holds a secret."""
    caller.change.entry.details["kind"] = "variable" if kind is StoredVariable else "connection"
    with caller.read() as connection:
        return _vault(caller).every(connection, kind) if name is None else [_get(caller, connection, kind, name)]


@changes(Role.ADMIN)
def rotate_keys(caller: Caller) -> Rotation:
    """Rayflow's own. Encrypt all variables and connections under a new key, or the first of `fernet_key`."""
    with caller.write() as connection:
        return Rotation(encrypted=_vault(caller).rotate(connection))


def _vault(caller: Caller) -> vault.Vault:
    return vault.Vault(caller.backend.settings)


def _page(caller: Caller, kind: type[Record], wanted: Paging, pattern: str | None) -> tuple[list[Record], int]:
    with caller.read() as connection:
        return _vault(caller).page_of(connection, kind, wanted.page, pattern, None if caller.is_admin else caller.teams)


def _get(caller: Caller, connection: Transaction, kind: type[Record], name: str) -> Record:
    record = _vault(caller).find(connection, kind, name)
    if record is None or not caller.owns(record.team):
        raise NotFound(f"There is no {'variable' if kind is StoredVariable else 'connection'} {name!r}.")
    return record


def _add(caller: Caller, record: Record) -> Record:
    with caller.write() as connection:
        check_owner(caller, connection, record.team)
        _vault(caller).put(connection, [record])
    return record


def _import(caller: Caller, records: Sequence[Record], how: Importing) -> Imported:
    safe, chosen, existing = _vault(caller), [], set()
    with caller.write() as connection:
        for team in {record.team for record in records}:
            check_owner(caller, connection, team)
        vault.lock(connection)
        for record in records:
            if how.on_existing == "overwrite" and (stored := safe.find(connection, type(record), name_of(record))):
                if not caller.owns(stored.team):
                    raise Conflict(f"The name {name_of(record)!r} is taken by another team.")
                existing.add(name_of(record))
                description = stored.description if record.description is None else record.description
                record = replace(record, team=record.team or stored.team, description=description)
            chosen.append(record)
        written = set(safe.put(connection, chosen, how.on_existing))
    skipped = set(map(name_of, records)) - written
    return Imported(created=sorted(written - existing), updated=sorted(existing), skipped=sorted(skipped))


def _change(caller: Caller, kind: type[Record], name: str, body: Input, mask: Mask) -> Record:
    given = _fields(body)
    names = {_STORED_AS.get(each, each) for each in mask or body.model_fields_set}
    if unknown := names - given.keys():
        raise BadInput(f"update_mask cannot name {min(unknown)!r}.")
    if name_of(kind(**given)) != name:
        raise BadInput(f"It cannot be renamed: the body must name {name!r} too.")
    if "value" in names and "value" not in body.model_fields_set:
        raise BadInput("update_mask names value, but the body has none.")
    with caller.write() as connection:
        check_owner(caller, connection, given["team"] if "team" in names else None)
        vault.lock(connection)
        stored = _get(caller, connection, kind, name)
        record = restored(replace(shown(stored), **{each: given[each] for each in names}), stored)
        _vault(caller).put(connection, [record], "overwrite")
    return record


def _remove(caller: Caller, kind: type[Record], name: str) -> None:
    with caller.write() as connection:
        vault.lock(connection)
        if not caller.is_admin:  # Who may also clear away what a lost key has left behind.
            _get(caller, connection, kind, name)
        _vault(caller).remove(connection, kind, name)


def _fields(body: Input) -> dict[str, Any]:
    fields = {_STORED_AS.get(name, name): value for name, value in body}
    if not isinstance(fields.get("value", ""), str):
        fields["value"] = json.dumps(fields["value"], ensure_ascii=False)
    return fields


def _shown(record: Record, model: type[Model]) -> dict[str, Any]:
    masked = shown(record)
    return {name: getattr(masked, _STORED_AS.get(name, name)) for name in model.model_fields if name != "is_encrypted"}


def _variable(record: StoredVariable) -> Variable:
    return Variable(**_shown(record, Variable))


def _connection(record: StoredConnection) -> Connection:
    return Connection(**_shown(record, Connection))

"""Variables, connections and pools."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec.structs import asdict
from pydantic import ValidationError

from rayflow.client.transport import describe_problems
from rayflow.errors import BadInput, Forbidden
from rayflow.protocol.lookups import StoredConnection, StoredVariable
from rayflow.sdk.masking import MASK
from rayflow.secrets.records import check
from rayflow_storage import moving_in, teams
from rayflow_storage.vault import Vault
from rayflow_ui.moving_in import source
from rayflow_ui.operations import pools, secrets
from rayflow_ui.operations.base import Input
from rayflow_ui.operations.caller import Caller

Body = TypeVar("Body", bound=Input)

_AT_ONCE = 500


@dataclass
class Sorted:
    """The names of one kind of thing, by what becomes of them."""

    added: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    different: list[str] = field(default_factory=list)  # Rayflow has another value.
    missing: list[str] = field(default_factory=list)  # The API hides or alters the value, and Rayflow has none.
    unchecked: list[str] = field(default_factory=list)  # Likewise, but Rayflow has one.
    notes: list[str] = field(default_factory=list)
    is_complete: bool = True  # Nothing was refused, by Airflow or here.


class Belongings:
    def __init__(self, caller: Caller, airflow: source.Airflow, *, overwrite: bool, dry_run: bool) -> None:
        self._caller, self._airflow, self._overwrite, self._dry_run = caller, airflow, overwrite, dry_run
        vault = Vault(caller.backend.settings)
        with caller.read() as connection:
            self._teams = {row.name for row in teams.every(connection)}
            self._variables = {each.key: each for each in vault.every(connection, StoredVariable)}
            self._connections = {each.conn_id: each for each in vault.every(connection, StoredConnection)}
            self._pools = moving_in.pools(connection)

    def bring(self) -> dict[str, Sorted]:
        kinds = {"variables": self._bring_variables, "connections": self._bring_connections, "pools": self._bring_pools}
        found = {kind: Sorted() for kind in kinds}
        for kind, bring in kinds.items():
            try:
                bring(found[kind])
            except Forbidden:
                _refuse(found[kind], "This Airflow user may not read them.")
        return found

    def _bring_variables(self, found: Sorted) -> None:
        def prepare(theirs: source.Variable) -> secrets.VariableBody | None:
            if theirs.value is None or MASK in theirs.value or isinstance(_meaning(theirs.value), float):
                return None  # The API writes JSON anew, so that "3.10" arrives as "3.1".
            check(StoredVariable(key=theirs.key, value=theirs.value, description=theirs.description))
            return secrets.VariableBody(**asdict(theirs))

        def is_same(body: secrets.VariableBody) -> bool:
            return _canonical(body.value) == _canonical(self._variables[body.key].value)

        listed = {each.key: each for each in self._airflow.variables()}
        for some in self._sort(found, listed, self._variables, prepare, is_same):
            secrets.import_variables(self._caller, secrets.NewVariables(variables=some, on_existing="overwrite"))

    def _bring_connections(self, found: Sorted) -> None:
        def prepare(theirs: source.Connection) -> secrets.ConnectionBody | None:
            fields = asdict(theirs)
            # Stored without its password, it would be passed over by `rayflow connections import`.
            if any(MASK in (fields[name] or "") for name in ("host", "login", "password", "schema", "extra")):
                return None
            body = secrets.ConnectionBody.model_validate(fields)
            check(StoredConnection(conn_id=fields.pop("connection_id"), team=fields.pop("team_name"), **fields))
            return body

        def is_same(body: secrets.ConnectionBody) -> bool:
            theirs, ours = body.model_dump(by_alias=True), asdict(self._connections[body.connection_id])
            names = ("conn_type", "host", "login", "password", "schema", "port")
            is_alike = all((theirs[name] or None) == (ours[name] or None) for name in names)
            return is_alike and _canonical(theirs["extra"] or "{}") == _canonical(ours["extra"] or "{}")

        listed = {each.connection_id: each for each in self._airflow.connections()}
        for some in self._sort(found, listed, self._connections, prepare, is_same):
            secrets.import_connections(self._caller, secrets.NewConnections(connections=some, on_existing="overwrite"))

    def _bring_pools(self, found: Sorted) -> None:
        def prepare(theirs: source.Pool) -> pools.NewPool:
            if theirs.include_deferred:
                found.notes.append(f"{theirs.name}: here a deferred task gives its slots back.")
            given = {name: value for name, value in asdict(theirs).items() if value is not None}
            return pools.NewPool.model_validate(given | {"include_deferred": False})

        listed = {each.name: each for each in self._airflow.pools() if each.name != "default_pool"}
        for some in self._sort(
            found, listed, self._pools, prepare, lambda new: new.slots == self._pools[new.name].slots
        ):
            try:
                pools.import_pools(self._caller, pools.NewPools(pools=some))
            except BadInput as error:  # Such as a team's pool that others' DAGs use.
                _refuse(found, str(error))
                failed = {new.name for new in some}
                found.added = [name for name in found.added if name not in failed]

    def _sort(
        self,
        found: Sorted,
        theirs: Mapping[str, Any],
        ours: Collection[str],
        prepare: Callable[[Any], Body | None],
        is_same: Callable[[Body], bool],
    ) -> Iterable[list[Body]]:
        """Fills `found` in, and returns what is to be stored, a transaction at a time."""
        chosen = []
        for name, each in theirs.items():
            try:
                if each.team_name and each.team_name not in self._teams:
                    raise BadInput(f"It belongs to team {each.team_name!r}. Create that with `rayflow teams`.")
                body = prepare(each)
            except (BadInput, ValidationError) as error:
                cause = describe_problems(error.errors()) if isinstance(error, ValidationError) else error
                _refuse(found, f"{name}: {cause}")
                continue
            if body is None:
                (found.unchecked if name in ours else found.missing).append(name)
            elif name in ours and is_same(body):
                found.unchanged.append(name)
            else:
                (found.different if name in ours else found.added).append(name)
                chosen += [body] if self._overwrite or name not in ours else []
        return [] if self._dry_run else [chosen[at : at + _AT_ONCE] for at in range(0, len(chosen), _AT_ONCE)]


def _refuse(found: Sorted, why: str) -> None:
    found.notes.append(why)
    found.is_complete = False


def _meaning(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _canonical(text: str) -> str:
    """The same for JSON however it is laid out."""
    meaning = _meaning(text)
    return text if isinstance(meaning, str) else json.dumps(meaning, sort_keys=True)

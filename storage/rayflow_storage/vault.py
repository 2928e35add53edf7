"""Variables and connections, encrypted at rest.

A `kind` is `StoredVariable` or `StoredConnection`. Records come out whole: pass them through
`rayflow.secrets.records.shown` before anyone sees them. Whatever writes takes a connection from `Database.write`.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Literal

import msgspec
from sqlalchemy import ClauseElement, Connection, Dialect, Table, bindparam, delete, func, or_, select, update
from sqlalchemy.dialects import postgresql, sqlite

from rayflow.errors import BadInput, Conflict, NotFound
from rayflow.protocol import lookups
from rayflow.protocol.lookups import StoredConnection, StoredVariable
from rayflow.sdk.masking import MASK
from rayflow.secrets.forms import shown_host
from rayflow.secrets.records import Record, check, is_name, name_of
from rayflow.settings import Settings
from rayflow_storage import batch as batches
from rayflow_storage import deferrals
from rayflow_storage.keyring import Keyring
from rayflow_storage.listings.paging import Page, fetch, matches
from rayflow_storage.tables import secrets as tables

Kind = type[StoredVariable] | type[StoredConnection]


class _Shelf:
    def __init__(self, table: Table, **other_orders: str) -> None:
        self.table = table
        (self.name,) = table.primary_key
        self.one = select(table).where(self.name == bindparam("name"))
        self.sample = select(table.c.sealed).limit(1)
        self.put = batches.put(table)
        self.orders = {column.name: column for column in table.c if column.name != "sealed"}
        self.orders |= {name: table.c[column] for name, column in other_orders.items()}


_SHELVES: dict[type, _Shelf] = {
    StoredVariable: _Shelf(tables.variable, id="key", team_name="team"),
    StoredConnection: _Shelf(tables.connection, id="conn_id", connection_id="conn_id", team_name="team"),
}


class Vault:
    def __init__(self, settings: Settings) -> None:
        self._keyring = Keyring(settings)

    def find(self, connection: Connection, kind: type[Record], name: str) -> Record | None:
        row = _row(connection, kind, name)
        return None if row is None else self._record(kind, row)

    def get(self, connection: Connection, kind: type[Record], name: str) -> Record:
        if record := self.find(connection, kind, name):
            return record
        raise _absent(kind, name)

    def page_of(
        self,
        connection: Connection,
        kind: type[Record],
        page: Page,
        pattern: str | None = None,
        teams: Collection[str] | None = None,
    ) -> tuple[list[Record], int]:
        """With the number on all pages. Given `teams`, only records of these and of no team.

        Those that the key does not open are listed with `***` for their secrets, so that they can be cleared away.
        """
        shelf = _SHELVES[kind]
        query = select(shelf.table).where(*matches(shelf.name, pattern))
        if teams is not None:
            query = query.where(or_(shelf.table.c.team.is_(None), shelf.table.c.team.in_(teams)))
        rows, total = fetch(connection, query, page, shelf.orders, [shelf.name])
        return [self._listed(kind, row._mapping) for row in rows], total

    def every(self, connection: Connection, kind: type[Record]) -> list[Record]:
        shelf = _SHELVES[kind]
        rows = connection.execute(select(shelf.table).order_by(shelf.name)).mappings()
        return [self._record(kind, row) for row in rows]

    def put(
        self,
        connection: Connection,
        records: Sequence[Record],
        if_exists: Literal["fail", "skip", "overwrite"] = "fail",
    ) -> list[str]:
        """Store all of the records or, after an error, none. Returns the names of those that were not skipped."""
        if not records:
            return []
        kind, names = type(records[0]), Counter(map(name_of, records))
        for record in records:
            check(record)
            if names[name_of(record)] > 1:
                raise BadInput(f"The {_noun(kind)} {name_of(record)!r} is given twice.")
        shelf = _SHELVES[kind]
        lock(connection)
        taken = set() if if_exists == "overwrite" else _existing(connection, shelf, list(names))
        if taken and if_exists == "fail":
            raise Conflict(f"There is a {_noun(kind)} {min(taken)!r} already.")
        seal, chosen = self._sealer(connection), [record for record in records if name_of(record) not in taken]
        if chosen:
            _execute(connection, shelf.put, [_sealed(record, seal) for record in chosen])
        return [name_of(record) for record in chosen]

    def remove(self, connection: Connection, kind: Kind, name: str) -> None:
        """It needs no key, so that what a lost key has left behind can be cleared away."""
        shelf = _SHELVES[kind]
        if not (is_name(name) and connection.execute(delete(shelf.table).where(shelf.name == name)).rowcount):
            raise _absent(kind, name)

    def seal(self, connection: Connection, data: bytes) -> str:
        """For a secret that is stored elsewhere. `Keyring.open` opens it."""
        return self._sealer(connection)(data)

    def rotate(self, connection: Connection) -> int:
        """Encrypt everything anew, under a new key in the key file or the first of `fernet_key`. Returns how many."""
        lock(connection)
        opened = {
            shelf: [(row[0], self._keyring.open(row.sealed)) for row in connection.execute(select(shelf.table))]
            for shelf in _SHELVES.values()
        }
        self._keyring.add_key()
        seal = self._sealer(connection)
        for shelf, rows in opened.items():
            if rows:
                statement = update(shelf.table).where(shelf.name == bindparam("name"))
                connection.execute(statement, [{"name": name, "sealed": seal(data)} for name, data in rows])

        def anew(token: str) -> str:
            try:
                return seal(self._keyring.open(token))
            except Conflict:  # Its key was lost before, which fails its task and need not stop this.
                return token

        deferrals.reseal(connection, anew)
        return sum(map(len, opened.values()))

    def answer(
        self,
        connection: Connection,
        request: lookups.VaultRequest,
        team: str | None,
        batch: batches.Batch | None = None,
    ) -> Any:
        """Answer the code of a DAG of `team`. A write is added to `batch`, or with none is made at once."""
        match request:
            case lookups.GetVariable():
                variable = self._readable(connection, StoredVariable, request.key, team)
                return variable.value if variable else None
            case lookups.GetConnection():
                return self._readable(connection, StoredConnection, request.conn_id, team)
            case lookups.ListVariables():
                key, owner = tables.variable.c["key", "team"]
                keys = connection.scalars(select(key).where(or_(owner.is_(None), owner == team)).order_by(key))
                return [key for key in keys if key.startswith(request.prefix)]
            case lookups.SetVariable():
                write, row = self._change(connection, request, team)
                return _execute(connection, write, [row]) if batch is None else batch.add(write, row)
        raise BadInput(f"{type(request).__name__} is answered only for a running task.")

    def _readable(self, connection: Connection, kind: type[Record], name: str, team: str | None) -> Record | None:
        row = _row(connection, kind, name)
        return self._record(kind, row) if row is not None and row["team"] in (None, team) else None

    def _change(
        self, connection: Connection, request: lookups.SetVariable, team: str | None
    ) -> tuple[batches.Write, batches.Row]:
        record = StoredVariable(key=request.key, value=request.value or "", description=request.description, team=team)
        check(record)
        if (row := _row(connection, StoredVariable, record.key)) is not None and row["team"] not in (None, team):
            raise Conflict(f"Variable {record.key!r} belongs to another team.")
        if request.value is None:
            return _UNSET, {"key": record.key, "team": team}
        return _SET, _sealed(record, self._sealer(connection))

    def _sealer(self, connection: Connection) -> Callable[[bytes], str]:
        samples = (connection.scalar(shelf.sample) for shelf in _SHELVES.values())
        return self._keyring.sealer(next(filter(None, samples), None))

    def _record(self, kind: type[Record], row: Mapping[Any, Any]) -> Record:
        fields = dict(row)
        hidden = msgspec.json.decode(self._keyring.open(fields.pop("sealed")))
        return kind(**fields | hidden)

    def _listed(self, kind: type[Record], row: Mapping[Any, Any]) -> Record:
        try:
            return self._record(kind, row)
        except Conflict:
            fields = {name: value for name, value in row.items() if name != "sealed"}
            fields["value" if kind is StoredVariable else "password"] = MASK
            return kind(**fields)


def lock(connection: Connection) -> None:
    """Keep other writers out until the transaction ends, as SQLite does anyway. Call it before a read-and-change."""
    if connection.dialect.name != "sqlite":
        connection.exec_driver_sql("LOCK TABLE variable, connection IN SHARE ROW EXCLUSIVE MODE")


def _row(connection: Connection, kind: Kind, name: str) -> Mapping[Any, Any] | None:
    return connection.execute(_SHELVES[kind].one, {"name": name}).mappings().first() if is_name(name) else None


def _existing(connection: Connection, shelf: _Shelf, names: list[str]) -> set[str]:
    slices = (names[start : start + 1000] for start in range(0, len(names), 1000))
    return {name for some in slices for name in connection.scalars(select(shelf.name).where(shelf.name.in_(some)))}


def _sealed(record: StoredVariable | StoredConnection, seal: Callable[[bytes], str]) -> dict[str, Any]:
    fields = msgspec.structs.asdict(record)
    plain = {name: fields.pop(name) for name in list(fields) if name in _SHELVES[type(record)].table.c}
    if host := plain.get("host"):
        fields["host"], plain["host"] = host, shown_host(host)
    return plain | {"sealed": seal(msgspec.json.encode(fields))}


def _execute(connection: Connection, write: batches.Write, rows: Iterable[batches.Row]) -> None:
    statement: Any = write.build(connection.dialect)
    connection.execute(statement, list(rows))


def _noun(kind: Kind) -> str:
    return _SHELVES[kind].table.name


def _absent(kind: Kind, name: str) -> NotFound:
    return NotFound(f"There is no {_noun(kind)} {name!r}.")


# A task's writes test the team again, because the variable may change hands before the shard commits.


def _set_for_team(dialect: Dialect) -> ClauseElement:
    old, insert = tables.variable.c, (sqlite.insert if dialect.name == "sqlite" else postgresql.insert)(tables.variable)
    new = insert.excluded
    return insert.on_conflict_do_update(
        index_elements=["key"],
        set_={"sealed": new.sealed, "description": func.coalesce(new.description, old.description)},
        where=or_(old.team.is_(None), old.team == new.team),
    )


def _unset_for_team(_: Dialect) -> ClauseElement:
    key, team = tables.variable.c["key", "team"]
    return delete(tables.variable).where(key == bindparam("key"), or_(team.is_(None), team == bindparam("team")))


_SET = batches.Write(tables.variable, ["key"], _set_for_team)
_UNSET = batches.Write(tables.variable, ["key", "team"], _unset_for_team)

"""Which DAGs there are, and their versions. Every write may be repeated after a commit of unknown outcome."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Table,
    bindparam,
    delete,
    func,
    insert,
    literal_column,
    select,
    text,
    update,
)

from rayflow.errors import BadInput, NotFound
from rayflow.protocol.submissions import ORIGIN
from rayflow.protocol.work import Code
from rayflow.rules.assets import key_of
from rayflow.rules.partitions import partition_of
from rayflow.spec import AssetSpec, DagSpec
from rayflow_storage.dags import Version, get_spec
from rayflow_storage.database import Database, upsert
from rayflow_storage.indexing import asset_links
from rayflow_storage.ownership import Ownership
from rayflow_storage.tables import assets
from rayflow_storage.tables.dags import (
    dag,
    import_error,
    parse_request,
    parsed_file,
    reservation,
    source,
    spec,
    tag,
    version,
)
from rayflow_storage.tables.users import team as teams

_CATALOG_LOCK = 0x52464C43
_CHUNK = 500
_RESERVED_FOR = timedelta(minutes=5)  # Longer than `rayflow run` waits for an engine.
_PRIVATE_TEAMS = select(teams.c.name).where(teams.c.is_private)
_IS_SUBMITTED = select(version.c.id).where(version.c.id == dag.c.file_version_id, version.c.origin == ORIGIN).exists()


@dataclass(frozen=True, slots=True)
class Definition:
    """A DAG as one import gave it."""

    spec: DagSpec
    spec_digest: str
    code_digest: str
    code: Code


@dataclass(frozen=True)
class FileRecord:
    """A row of `dag_file`."""

    setup: str | None
    inputs: dict[str, str]
    specs: dict[str, str]
    has_repeats: bool = False


@contextmanager
def writing(database: Database) -> Iterator[Connection]:
    """A transaction for the functions below. The parser and each `rayflow run` take turns."""
    with database.write() as connection:
        if not database.is_sqlite:
            connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _CATALOG_LOCK})
        yield connection


def latest_snapshot(connection: Connection, origin: str) -> str | None:
    watched = connection.scalar(select(source.c.snapshot).where(source.c.origin == origin))
    newest = select(version.c.snapshot).where(version.c.origin == origin).order_by(version.c.id.desc()).limit(1)
    found: str | None = watched or connection.scalar(newest)
    return found


def is_watched(connection: Connection, origin: str) -> bool:
    return connection.scalar(select(source.c.origin).where(source.c.origin == origin)) is not None


def file_records(connection: Connection, origin: str) -> dict[str, FileRecord]:
    rows = connection.execute(select(parsed_file).where(parsed_file.c.origin == origin))
    return {row.file: FileRecord(row.setup, row.inputs, row.specs, row.has_repeats) for row in rows}


def register(connection: Connection, definitions: Sequence[Definition], *, pause_new: bool) -> dict[str, Version]:
    """Store versions for a run by hand. A DAG that no watched file defines follows them, but is not scheduled."""
    found: dict[str, Version] = {}
    for chunk in chunks(definitions):
        ids = _store_versions(connection, chunk)
        _reserve(connection, chunk, ids)
        # Nor does a team lose the DAG that it has submitted, or a private one any DAG.
        stays = ~dag.c.is_stale | (_IS_SUBMITTED & dag.c.team.is_not(None)) | dag.c.team.in_(_PRIVATE_TEAMS)
        watched = set(connection.scalars(select(dag.c.dag_id).where(dag.c.dag_id.in_(ids), stays)))
        unwatched = [each for each in chunk if each.spec.dag_id not in watched]
        _store_dags(connection, unwatched, ids, watched=False, pause_new=pause_new)
        found |= {each.spec.dag_id: Version(ids[each.spec.dag_id], each.spec_digest, each.code) for each in chunk}
    return found


def submit(connection: Connection, definition: Definition, team: str | None, *, deploy: bool) -> Version:
    """Store the version of a DAG that came over HTTP. Only deploying schedules a DAG, or changes one that is deployed.

    The caller has made sure that no watched file has the id, and afterwards tells the shards of a deployment.
    """
    dag_id = definition.spec.dag_id
    ids = _store_versions(connection, [definition])
    _reserve(connection, [definition], ids)
    old = connection.execute(select(*dag.c["is_stale", "file_version_id"]).where(dag.c.dag_id == dag_id)).first()
    if old is None or deploy or (old.is_stale and old.file_version_id != ids[dag_id]):
        fixed: dict[str, Any] = {"team": team, "is_stale": not deploy}
        _store_dags(connection, [definition], ids, watched=False, pause_new=False, fixed=fixed)
        if old is None or old.is_stale:  # A stale one needs no pause, which would only hold up its retries.
            paused = deploy and bool(definition.spec.is_paused_upon_creation)
            connection.execute(update(dag).where(dag.c.dag_id == dag_id).values(is_paused=paused))
    return Version(ids[dag_id], definition.spec_digest, definition.code)


def deploy(connection: Connection, definitions: Sequence[Definition], team: str | None, *, pause_new: bool) -> None:
    """Make these, which came over HTTP, the current versions. The caller has checked whose their ids are."""
    for chunk in chunks(definitions):
        # One that was only ever run by hand, or whose file has gone, is as good as new.
        if paused := [each.spec.dag_id for each in chunk if _starts_paused(each.spec, pause_new)]:
            connection.execute(update(dag).where(dag.c.dag_id.in_(paused), dag.c.is_stale).values(is_paused=True))
        ids, fixed = _store_versions(connection, chunk), {"team": team, "is_stale": False}
        _store_dags(connection, chunk, ids, watched=False, pause_new=pause_new, fixed=fixed)


def publish(connection: Connection, definitions: Sequence[Definition], *, pause_new: bool) -> None:
    """Make these the current versions. From now on their DAGs get the source's latest snapshot."""
    for chunk in chunks(definitions):
        # A DAG that moves from a notebook to a file is as good as new.
        if paused := [each.spec.dag_id for each in chunk if _starts_paused(each.spec, pause_new)]:
            connection.execute(update(dag).where(dag.c.dag_id.in_(paused), _IS_SUBMITTED).values(is_paused=True))
        _store_dags(connection, chunk, _store_versions(connection, chunk), watched=True, pause_new=pause_new)


def roll_back(connection: Connection, dag_id: str, number: int | None) -> None:
    """Pin a DAG to one of its versions, or with None let it follow its file again.

    Edits to the file of a pinned DAG add versions, but new runs do not get them. Call it within `writing`, and then
    tell the shards `DagsChanged`.
    """
    row = connection.execute(select(dag).where(dag.c.dag_id == dag_id)).first()
    if row is None:
        raise NotFound(f"There is no DAG {dag_id!r}.")
    _note_snapshots(connection, [dag_id])
    which = version.c.id == row.file_version_id if number is None else version.c.number == number
    chosen = connection.execute(select(version).where(version.c.dag_id == dag_id, which)).first()
    if chosen is None:
        raise NotFound(f"DAG {dag_id!r} has no version {number}.")
    chosen_spec = get_spec(connection, chosen.spec_digest)
    if number is not None and (found := Ownership.read(connection).trespass(chosen_spec, row.team)):
        raise BadInput(f"Version {number} cannot be used. {found[1]}")
    snapshot = row.file_snapshot if number is None else chosen.snapshot
    pin = {"is_pinned": number is not None, "version_id": chosen.id, "snapshot": snapshot}
    connection.execute(update(dag).where(dag.c.dag_id == dag_id).values(pin | _listed(chosen_spec)))
    _index(connection, [chosen_spec])


def assign_teams(connection: Connection) -> list[str]:
    """After a change to the teams, give each DAG and import error to the one whose folder is the longest match.

    Call it within `writing`, and then tell the shards `DagsChanged` of the ids that it returns. The files that have
    changed hands are imported again, since what they may use depends on the team.
    """
    ownership, files = Ownership.read(connection), set()
    dags = select(dag.c.dag_id, dag.c.team, *version.c["origin", "file"])
    dags = dags.join_from(dag, version, dag.c.file_version_id == version.c.id).where(version.c.origin != ORIGIN)
    errors = select(*import_error.c["id", "team", "origin", "file"])
    moved: dict[Table, list[dict[str, Any]]] = {dag: [], import_error: []}
    for key, query in ((dag.c.dag_id, dags), (import_error.c.id, errors)):
        for which, team, origin, file in connection.execute(query).all():
            if (new := ownership.team_of(origin, file)) != team:
                moved[key.table].append({"which": which, "team": new})
                files.add((origin, file))
        if moved[key.table]:
            connection.execute(update(key.table).where(key == bindparam("which")), moved[key.table])
    asked = [{"origin": origin, "file": file} for origin, file in files if origin == ownership.watched]
    _put(connection, parse_request, asked)
    return [row["which"] for row in moved[dag]]


def request_parse(connection: Connection, origin: str, file: str) -> None:
    """Have the parser import a file again. It looks for requests twice a second."""
    _put(connection, parse_request, [{"origin": origin, "file": file}])


def has_parse_requests(connection: Connection) -> bool:
    return connection.execute(select(parse_request).limit(1)).first() is not None


def take_parse_requests(connection: Connection, origin: str) -> list[str]:
    taken = connection.execute(delete(parse_request).returning(*parse_request.c["origin", "file"]))
    return sorted(file for its_origin, file in taken if its_origin == origin)


def unpublished(connection: Connection, dag_ids: Sequence[str]) -> set[str]:
    """Those of these DAGs that no watched file is known to define, as after someone has deleted them."""
    there = select(dag.c.dag_id).join_from(dag, version, dag.c.file_version_id == version.c.id)
    there = there.where(~dag.c.is_stale, version.c.origin != ORIGIN)
    found = (connection.scalars(there.where(dag.c.dag_id.in_(chunk))) for chunk in chunks(dag_ids))
    return set(dag_ids).difference(*found)


def private_teams(connection: Connection) -> set[str]:
    return set(connection.scalars(_PRIVATE_TEAMS))


def teams_of(connection: Connection, dag_ids: Sequence[str]) -> dict[str, str | None]:
    queries = (select(dag.c.dag_id, dag.c.team).where(dag.c.dag_id.in_(chunk)) for chunk in chunks(dag_ids))
    return {dag_id: team for query in queries for dag_id, team in connection.execute(query)}


def bequeath(connection: Connection, dag_id: str) -> None:
    """Before a DAG is deleted. Its assets and their events outlive it, and must stay as private as they were."""
    _note_teams_of_assets(connection, [dag_id])
    if team := teams_of(connection, [dag_id]).get(dag_id):
        events = connection.scalars(select(assets.event.c.id).where(assets.event.c.source_dag_id == dag_id))
        _put(connection, assets.orphan, [{"event_id": each, "last_team": team} for each in events])


def hold(connection: Connection, origin: str, dag_ids: Collection[str], **flags: bool) -> None:
    """Keep DAGs at the snapshot that they have, since later ones do not match their specs. Call it before `advance`."""
    latest = select(source.c.snapshot).where(source.c.origin == origin).scalar_subquery()
    for chunk in chunks(sorted(dag_ids)):
        kept = {name: func.coalesce(dag.c[name], latest) for name in ("snapshot", "file_snapshot")}
        connection.execute(update(dag).where(dag.c.dag_id.in_(chunk), ~_IS_SUBMITTED).values(**kept, **flags))


def advance(connection: Connection, origin: str, snapshot: str) -> None:
    _put(connection, source, [{"origin": origin, "snapshot": snapshot}], "snapshot")


def retire_other_sources(connection: Connection, origin: str) -> None:
    for other in connection.scalars(select(source.c.origin).where(source.c.origin != origin)).all():
        dag_ids = [dag_id for record in file_records(connection, other).values() for dag_id in record.specs]
        hold(connection, other, dag_ids, is_stale=True, has_import_errors=False)
    for table in (source, parsed_file, import_error):
        connection.execute(delete(table).where(table.c.origin != origin))


def save_files(connection: Connection, origin: str, records: Mapping[str, FileRecord | None]) -> None:
    """None forgets a file."""
    _delete_files(connection, parsed_file, origin, [file for file, record in records.items() if record is None])
    rows = [{"origin": origin, "file": file} | vars(record) for file, record in records.items() if record]
    _put(connection, parsed_file, rows, "setup", "inputs", "specs", "has_repeats")


def save_timings(connection: Connection, origin: str, timings: Mapping[str, tuple[datetime, float]]) -> None:
    """When each of these files was last imported, and how many seconds that took."""
    rows = [{"which": file, "parsed_at": at, "parse_seconds": seconds} for file, (at, seconds) in timings.items()]
    if rows:
        mine = (parsed_file.c.origin == origin) & (parsed_file.c.file == bindparam("which"))
        connection.execute(update(parsed_file).where(mine), rows)


def save_errors(
    connection: Connection, origin: str, errors: Mapping[str, Sequence[tuple[int | None, str, str]]]
) -> None:
    """Replace each of these files' errors, which are a line, a message and a traceback."""
    _delete_files(connection, import_error, origin, list(errors))
    if not any(errors.values()):
        return
    now, ownership = datetime.now(UTC), Ownership.read(connection)
    rows = [
        {"origin": origin, "file": file, "line": line, "message": message, "traceback": traceback, "seen_at": now}
        | {"team": ownership.team_of(origin, file)}
        for file, found in errors.items()
        for line, message, traceback in found
    ]
    _put(connection, import_error, rows)


def _delete_files(connection: Connection, table: Table, origin: str, files: list[str]) -> None:
    for chunk in chunks(files):
        connection.execute(delete(table).where(table.c.origin == origin, table.c.file.in_(chunk)))


def _reserve(connection: Connection, definitions: Sequence[Definition], ids: dict[str, int]) -> None:
    until = datetime.now(UTC) + _RESERVED_FOR
    rows = [
        {"version_id": ids[each.spec.dag_id], "snapshot": each.code.snapshot, "until": until} for each in definitions
    ]
    _put(connection, reservation, rows, "until")


def _store_versions(connection: Connection, definitions: Sequence[Definition]) -> dict[str, int]:
    """The id of each DAG's version. Code that was seen before has the version that it had then."""
    mine: ColumnElement[bool] = version.c.dag_id.in_([each.spec.dag_id for each in definitions])
    identity = version.c["dag_id", "spec_digest", "code_digest", "origin", "file"]
    same_code = select(version.c.id, *identity).where(
        mine, version.c.code_digest.in_({each.code_digest for each in definitions})
    )
    known = {tuple(row[1:]): row.id for row in connection.execute(same_code)}
    highest = select(version.c.dag_id, func.max(version.c.number)).where(mine).group_by(version.c.dag_id)
    numbers = dict(connection.execute(highest).all())
    ids, specs, rows, now = {}, [], [], datetime.now(UTC)
    for each in definitions:
        dag_id = each.spec.dag_id
        key = (dag_id, each.spec_digest, each.code_digest, each.code.origin, each.code.file)
        if key in known:
            ids[dag_id] = known[key]
            continue
        specs.append({"digest": each.spec_digest, "json": each.spec.model_dump_json()})
        rest = {"number": numbers.get(dag_id, 0) + 1, "snapshot": each.code.snapshot, "created_at": now}
        rows.append(dict(zip(identity.keys(), key, strict=True)) | rest)
    if rows:
        _put(connection, spec, specs)
        ids |= dict(connection.execute(insert(version).returning(version.c.dag_id, version.c.id), rows).all())
    return ids


def _store_dags(
    connection: Connection,
    definitions: Sequence[Definition],
    ids: dict[str, int],
    *,
    watched: bool,
    pause_new: bool,
    fixed: Mapping[str, Any] | None = None,
) -> None:
    if not definitions:
        return
    now, ownership = datetime.now(UTC), Ownership.read(connection)
    pinned = set(connection.scalars(select(dag.c.dag_id).where(dag.c.dag_id.in_(ids), dag.c.is_pinned)))
    _note_snapshots(connection, [each.spec.dag_id for each in definitions])
    rows, aside = [], []
    for each in definitions:
        dag_id, snapshot = each.spec.dag_id, None if watched else each.code.snapshot
        of_file = {
            "file_version_id": ids[dag_id],
            "file_snapshot": snapshot,
            "is_stale": not watched,
            "has_import_errors": False,
            "parsed_at": now,
            "team": ownership.team_of(each.code.origin, each.code.file),
            **(fixed or {}),
        }
        if dag_id in pinned:
            aside.append(of_file | {"which": dag_id})
            continue
        new = {"dag_id": dag_id, "partition": partition_of(dag_id), "is_paused": _starts_paused(each.spec, pause_new)}
        rows.append(new | of_file | {"version_id": ids[dag_id], "snapshot": snapshot} | _listed(each.spec))
    if aside:
        connection.execute(update(dag).where(dag.c.dag_id == bindparam("which")), aside)
    if rows:
        _put(connection, dag, rows, *rows[0].keys() - {"dag_id", "partition", "is_paused"})
        _index(connection, [each.spec for each in definitions if each.spec.dag_id not in pinned])


def _note_snapshots(connection: Connection, dag_ids: Sequence[str]) -> None:
    """Give the version of each DAG's file the snapshot that it has now, with the templates edited since it was made."""
    held = select(dag.c.file_snapshot).where(dag.c.dag_id == version.c.dag_id).scalar_subquery()
    latest = select(source.c.snapshot).where(source.c.origin == version.c.origin).scalar_subquery()
    of_files = version.c.id.in_(select(dag.c.file_version_id).where(dag.c.dag_id.in_(dag_ids)))
    connection.execute(update(version).where(of_files).values(snapshot=func.coalesce(held, latest, version.c.snapshot)))


def _note_teams_of_assets(connection: Connection, dag_ids: Sequence[str]) -> None:
    """Before these DAGs' links to assets go."""
    links = select(assets.link.c.key, dag.c.team).join_from(assets.link, dag, dag.c.dag_id == assets.link.c.dag_id)
    teams_by_key = dict(connection.execute(links.where(dag.c.dag_id.in_(dag_ids))).all())
    rows = [{"key": key, "last_team": team} for key, team in teams_by_key.items()]
    _put(connection, assets.former_link, rows, "last_team")


def _listed(of: DagSpec) -> dict[str, Any]:
    return {
        "display_name": _text(of.display_name) or of.dag_id,
        "description": _text(of.description),
        "owners": of.owners,
        "schedule_summary": _text(of.schedule.summary),
    }


def _index(connection: Connection, specs: Sequence[DagSpec]) -> None:
    """Replace these DAGs' tags and links to assets."""
    now = datetime.now(UTC)
    _note_teams_of_assets(connection, [each.dag_id for each in specs])
    for table in (tag, assets.link):
        connection.execute(delete(table).where(table.c.dag_id.in_([each.dag_id for each in specs])))
    _put(connection, tag, [{"dag_id": each.dag_id, "name": name} for each in specs for name in each.tags])
    links, declared = [], {}
    for each in specs:
        for role, task_id, leaf in asset_links(each):
            links.append({"dag_id": each.dag_id, "role": role, "task_id": task_id, "key": key_of(leaf)})
            if isinstance(leaf, AssetSpec):
                row = {"name": leaf.name, "uri": leaf.uri, "group": _text(leaf.group), "extra": leaf.extra}
                declared[leaf.name, leaf.uri] = row | {"created_at": now}
    _put(connection, assets.link, links)
    _put(connection, assets.asset, list(declared.values()), "group", "extra", key=["name", "uri"])


def _starts_paused(of: DagSpec, by_default: bool) -> bool:
    if of.is_paused_upon_creation is not None:
        return of.is_paused_upon_creation
    return by_default and (of.schedule.kind != "never" or of.schedule.assets is not None)


def _put(
    connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]], *replaced: str, key: Sequence[str] = ()
) -> None:
    """Insert rows. Of those that are there already, only the columns in `replaced` change."""
    if not rows:
        return
    new = upsert(connection, table)
    columns = {name: new.excluded[name] for name in replaced}
    where = key or table.primary_key.columns.keys()
    put = new.on_conflict_do_update(index_elements=where, set_=columns) if columns else new.on_conflict_do_nothing()
    if connection.dialect.name == "sqlite" or len(rows) == 1:
        connection.execute(put, rows)
        return
    # SQLAlchemy makes one statement of many upserts only if they return something. No key may come twice in it.
    distinct = {tuple(row[name] for name in where): row for row in rows}.values() if columns else rows
    connection.execute(put.returning(literal_column("1")), list(distinct))


def _text(text: str | None) -> str | None:
    return text and text.replace("\0", "")  # PostgreSQL refuses it.


def chunks(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK))

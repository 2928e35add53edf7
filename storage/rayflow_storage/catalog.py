"""Which DAGs there are, and their versions. Every write may be repeated after a commit of unknown outcome."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, delete, func, insert, select, text, update

from rayflow.protocol.work import Code
from rayflow.rules.assets import key_of
from rayflow.rules.partitions import partition_of
from rayflow.spec import AssetSpec, DagSpec
from rayflow_storage.dags import Version
from rayflow_storage.database import Database, upsert
from rayflow_storage.indexing import asset_links
from rayflow_storage.tables import assets
from rayflow_storage.tables.dags import dag, import_error, parsed_file, source, spec, tag, version

_CATALOG_LOCK = 0x52464C43
_CHUNK = 500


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


def file_records(connection: Connection, origin: str) -> dict[str, FileRecord]:
    rows = connection.execute(select(parsed_file).where(parsed_file.c.origin == origin))
    return {row.file: FileRecord(row.setup, row.inputs, row.specs, row.has_repeats) for row in rows}


def register(connection: Connection, definitions: Sequence[Definition], *, pause_new: bool) -> dict[str, Version]:
    """Store versions for a run by hand. A DAG that no watched file defines follows them, but is not scheduled."""
    found: dict[str, Version] = {}
    for chunk in _chunks(definitions):
        ids = _store_versions(connection, chunk)
        watched = set(connection.scalars(select(dag.c.dag_id).where(dag.c.dag_id.in_(ids), ~dag.c.is_stale)))
        unwatched = [each for each in chunk if each.spec.dag_id not in watched]
        _store_dags(connection, unwatched, ids, watched=False, pause_new=pause_new)
        found |= {each.spec.dag_id: Version(ids[each.spec.dag_id], each.spec_digest, each.code) for each in chunk}
    return found


def publish(connection: Connection, definitions: Sequence[Definition], *, pause_new: bool) -> None:
    """Make these the current versions. From now on their DAGs get the source's latest snapshot."""
    for chunk in _chunks(definitions):
        _store_dags(connection, chunk, _store_versions(connection, chunk), watched=True, pause_new=pause_new)


def hold(connection: Connection, origin: str, dag_ids: Collection[str], **flags: bool) -> None:
    """Keep DAGs at the snapshot that they have, since later ones do not match their specs. Call it before `advance`."""
    latest = select(source.c.snapshot).where(source.c.origin == origin).scalar_subquery()
    for chunk in _chunks(sorted(dag_ids)):
        held = update(dag).where(dag.c.dag_id.in_(chunk))
        connection.execute(held.values(snapshot=func.coalesce(dag.c.snapshot, latest), **flags))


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


def save_errors(
    connection: Connection, origin: str, errors: Mapping[str, Sequence[tuple[int | None, str, str]]]
) -> None:
    """Replace each of these files' errors, which are a line, a message and a traceback."""
    _delete_files(connection, import_error, origin, list(errors))
    now = datetime.now(UTC)
    rows = [
        {"origin": origin, "file": file, "line": line, "message": message, "traceback": traceback, "seen_at": now}
        for file, found in errors.items()
        for line, message, traceback in found
    ]
    _put(connection, import_error, rows)


def _delete_files(connection: Connection, table: Table, origin: str, files: list[str]) -> None:
    for chunk in _chunks(files):
        connection.execute(delete(table).where(table.c.origin == origin, table.c.file.in_(chunk)))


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
    connection: Connection, definitions: Sequence[Definition], ids: dict[str, int], *, watched: bool, pause_new: bool
) -> None:
    if not definitions:
        return
    now = datetime.now(UTC)
    rows = [
        {
            "dag_id": each.spec.dag_id,
            "partition": partition_of(each.spec.dag_id),
            "is_paused": _starts_paused(each.spec, pause_new),
            "version_id": ids[each.spec.dag_id],
            "snapshot": None if watched else each.code.snapshot,
            "is_stale": not watched,
            "has_import_errors": False,
            "parsed_at": now,
            "display_name": _text(each.spec.display_name) or each.spec.dag_id,
            "description": _text(each.spec.description),
            "owners": each.spec.owners,
            "schedule_summary": _text(each.spec.schedule.summary),
        }
        for each in definitions
    ]
    _put(connection, dag, rows, *rows[0].keys() - {"dag_id", "partition", "is_paused"})
    specs = [each.spec for each in definitions]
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
    if columns:
        connection.execute(new.on_conflict_do_update(index_elements=where, set_=columns), rows)
    else:
        connection.execute(new.on_conflict_do_nothing(), rows)


def _text(text: str | None) -> str | None:
    return text and text.replace("\0", "")  # PostgreSQL refuses it.


def _chunks(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK))

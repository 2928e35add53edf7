"""DAGs and import errors."""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, bindparam, select

from rayflow.errors import NotFound
from rayflow_storage.listings.paging import Listing, Page, Record, equal, fetch, matches
from rayflow_storage.tables.dags import dag, import_error, tag, version

_DAGS = select(dag, *version.c["spec_digest", "origin", "file"]).join_from(
    dag, version, dag.c.version_id == version.c.id
)
_ONE = _DAGS.where(dag.c.dag_id == bindparam("dag_id"))
_ORDERS = {"dag_id": dag.c.dag_id, "dag_display_name": dag.c.display_name, "next_dagrun": dag.c.next_run_after}


def get(connection: Connection, dag_id: str) -> Record:
    if row := connection.execute(_ONE, {"dag_id": dag_id}).first():
        return row
    raise NotFound(f"There is no DAG {dag_id!r}.")


def page_of(
    connection: Connection,
    page: Page,
    *,
    pattern: str | None,
    tags: Collection[str],
    paused: bool | None,
    stale: bool | None,
    has_import_errors: bool | None,
) -> Listing:
    flags = equal((dag.c.is_paused, paused), (dag.c.is_stale, stale), (dag.c.has_import_errors, has_import_errors))
    query = _DAGS.where(*flags, *matches(dag.c.dag_id, pattern))
    if tags:
        query = query.where(dag.c.dag_id.in_(select(tag.c.dag_id).where(tag.c.name.in_(tags))))
    return fetch(connection, query, page, _ORDERS, [dag.c.dag_id])


def import_errors(connection: Connection, page: Page, error_id: int | None = None) -> Listing:
    query = select(import_error).where(*equal((import_error.c.id, error_id)))
    orders = {"id": import_error.c.id, "timestamp": import_error.c.seen_at, "filename": import_error.c.file}
    return fetch(connection, query, page, orders, [import_error.c.file, import_error.c.id])


def import_errors_of(connection: Connection, origin: str, file: str) -> Sequence[Record]:
    query = select(import_error).where(import_error.c.origin == origin, import_error.c.file == file)
    return connection.execute(query.order_by(import_error.c.id)).all()

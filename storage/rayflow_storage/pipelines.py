"""DAGs that came over HTTP as documents, and the operators that each team's documents may use."""

from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, delete, insert, literal, or_, select

from rayflow.documents import FILE_ENDINGS, SENT_ENDING
from rayflow.protocol.submissions import ORIGIN
from rayflow_storage.database import upsert
from rayflow_storage.listings.paging import Listing, Page, Record, among, fetch, matches
from rayflow_storage.tables.dags import dag, parse_request, parsed_file, version
from rayflow_storage.tables.engine import pool
from rayflow_storage.tables.pipelines import operator_list
from rayflow_storage.teams import Sight

_IS_PIPELINE = (version.c.origin == ORIGIN) & version.c.file.endswith(SENT_ENDING)
# Each DAG with the version that was last given to it, which is not the one in use if it is pinned.
_LATEST = select(
    *dag.c["dag_id", "team", "is_stale", "is_paused", "is_pinned"],
    *version.c["spec_digest", "code_digest"],
    version.c.number.label("version_number"),
    dag.c.parsed_at.label("updated_at"),
    _IS_PIPELINE.label("is_pipeline"),
).join_from(dag, version, dag.c.file_version_id == version.c.id)
_HOLDERS = _LATEST.where(dag.c.dag_id.in_(bindparam("dag_ids", expanding=True)))
_OPERATORS = select(operator_list.c.entries).where(operator_list.c.team_name == bindparam("team"))
_FOREIGN_POOLS = select(pool.c.name).where(pool.c.team != bindparam("team"))


def holders(connection: Connection, dag_ids: Sequence[str]) -> dict[str, Record]:
    """The DAGs that have these ids, whether or not they are pipelines."""
    return {row.dag_id: row for row in connection.execute(_HOLDERS, {"dag_ids": dag_ids})}


def foreign_pools(connection: Connection, team: str | None) -> list[str]:
    """Those of other teams."""
    return list(connection.scalars(_FOREIGN_POOLS, {"team": team or ""}))


def page_of(connection: Connection, page: Page, seen: Sight, pattern: str | None, teams: Sequence[str]) -> Listing:
    wanted = [*seen.of_team(dag.c.team), *matches(dag.c.dag_id, pattern), *among((dag.c.team, teams))]
    orders = {"dag_id": dag.c.dag_id, "updated_at": dag.c.parsed_at}
    return fetch(connection, _LATEST.where(_IS_PIPELINE, *wanted), page, orders, [dag.c.dag_id], is_huge=True)


def operators_of(connection: Connection, team: str | None) -> list[str] | None:
    """None if no admin has set them."""
    found: list[str] | None = connection.scalar(_OPERATORS, {"team": team or ""})
    return found


def set_operators(connection: Connection, team: str | None, entries: Sequence[str] | None) -> None:
    """The YAML files of the DAG folder are then read again, since the list holds for them too."""
    connection.execute(delete(operator_list).where(operator_list.c.team_name == (team or "")))
    if entries is not None:
        connection.execute(insert(operator_list).values(team_name=team or "", entries=list(entries)))
    is_document = or_(*(parsed_file.c.file.endswith(literal(ending)) for ending in FILE_ENDINGS))
    files = select(*parsed_file.c["origin", "file"]).where(is_document)
    connection.execute(
        upsert(connection, parse_request).from_select(["origin", "file"], files).on_conflict_do_nothing()
    )

"""Teams, and what someone outside a private one may see."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, bindparam, delete, select, update

from rayflow.errors import Conflict, NotFound
from rayflow_storage.database import upsert
from rayflow_storage.listings.paging import Listing, Page, Record, fetch
from rayflow_storage.tables import audit, metadata
from rayflow_storage.tables.dags import dag, import_error
from rayflow_storage.tables.pipelines import operator_list
from rayflow_storage.tables.users import team

Conditions = list[ColumnElement[bool]]


@dataclass(frozen=True, slots=True)
class Sight:
    """Conditions that keep the things of the `hidden` teams out of a query. With none hidden they cost nothing."""

    hidden: Collection[str] = ()

    def of_team(self, name: ColumnElement[str]) -> Conditions:
        return [name.is_(None) | name.not_in(self.hidden)] if self.hidden else []

    def of_dag(self, dag_id: ColumnElement[str]) -> Conditions:
        if not self.hidden:
            return []
        owner = dag.alias()
        return [~select(owner.c.dag_id).where(owner.c.dag_id == dag_id, owner.c.team.in_(self.hidden)).exists()]


def sight(connection: Connection, member_of: Collection[str]) -> Sight:
    return Sight([name for name in connection.scalars(_PRIVATE) if name not in member_of])


_PRIVATE = select(team.c.name).where(team.c.is_private)
_OWNER = (
    select(dag.c.team, team.c.is_private)
    .outerjoin_from(dag, team, team.c.name == dag.c.team)
    .where(dag.c.dag_id == bindparam("dag_id"))
)


def owner_of(connection: Connection, dag_id: str) -> Record | None:
    """A DAG's `team` and whether that `is_private`. None if there is no such DAG."""
    return connection.execute(_OWNER, {"dag_id": dag_id}).first()


def every(connection: Connection) -> Sequence[Record]:
    return connection.execute(select(team)).all()


def get(connection: Connection, name: str) -> Record:
    if row := connection.execute(select(team).where(team.c.name == name)).first():
        return row
    raise NotFound(f"There is no team {name!r}.")


def page_of(connection: Connection, page: Page, seen: Sight) -> Listing:
    query = select(team).where(*seen.of_team(team.c.name))
    return fetch(connection, query, page, {"name": team.c.name}, [team.c.name])


def add(connection: Connection, row: Mapping[str, object]) -> None:
    if not connection.scalar(upsert(connection, team).values(row).on_conflict_do_nothing().returning(team.c.name)):
        raise Conflict(f"There is a team {row['name']!r} already.")


def change(connection: Connection, name: str, values: Mapping[str, object]) -> None:
    if values:
        connection.execute(update(team).where(team.c.name == name).values(values))


def remove(connection: Connection, name: str) -> None:
    """What it owned would become everyone's, so it must own nothing."""
    for table in metadata.sorted_tables:
        is_owned = "team" in table.c and table not in (audit.entry, import_error)
        if is_owned and connection.scalar(select(table.c.team).where(table.c.team == name).limit(1)):
            kind = "DAG" if table is dag else table.name
            raise Conflict(f"Team {name!r} still owns a {kind}. Delete that or give it away first.")
    connection.execute(delete(operator_list).where(operator_list.c.team_name == name))
    connection.execute(delete(team).where(team.c.name == name))

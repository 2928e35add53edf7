"""A DAG's versions and their source."""

from datetime import datetime
from uuid import UUID

from pydantic import Field

from rayflow.protocol.work import Code
from rayflow_actors.commands import DagsChanged
from rayflow_storage.listings import dags
from rayflow_storage.listings.paging import Record
from rayflow_ui.operations.base import Count, HugeList, Input, Model, Paging, counted
from rayflow_ui.operations.caller import ANY, Caller, Role, changes, reads


class DagVersion(Model):
    id: UUID
    version_number: int
    dag_id: str
    dag_display_name: str
    created_at: datetime


class ListedVersion(DagVersion):
    is_current: bool = Field(description="Rayflow's own: new runs get it.")


class DagVersions(HugeList):
    dag_versions: list[ListedVersion]


class VersionFilter(Paging):
    version_number: Count | None = None


class DagSource(Model):
    dag_id: str
    dag_display_name: str
    version_number: int
    content: str


class Rollback(Input):
    version_number: Count | None = Field(description="Null lets the DAG follow its file again.")


@reads(Role.VIEWER)
def get_dag_versions(caller: Caller, dag_id: str, wanted: VersionFilter) -> DagVersions:
    """With `~` as the DAG's id, those of all DAGs."""
    with caller.read() as connection:
        of = None if dag_id == ANY else dags.get(connection, dag_id).dag_id
        rows, total = dags.version_page(connection, wanted.page, caller.sight, of, wanted.version_number)
    return DagVersions(dag_versions=[_version(row) for row in rows], **counted(total, wanted))


@reads(Role.VIEWER)
def get_dag_version(caller: Caller, dag_id: str, version_number: Count) -> ListedVersion:
    with caller.read() as connection:
        return _version(dags.get_version(connection, dag_id, version_number))


@reads(Role.VIEWER)
def get_dag_source(caller: Caller, dag_id: str, version_number: Count | None = None) -> DagSource:
    """The file of a version: by default, of the one that new runs get."""
    from rayflow_storage import snapshots

    with caller.read() as connection:
        number = dags.get(connection, dag_id).version_number if version_number is None else version_number
        row = dags.get_version(connection, dag_id, number)
    content = snapshots.source_text(caller.backend.files, Code(snapshot=row.snapshot, file=row.file, origin=row.origin))
    return DagSource(dag_id=dag_id, dag_display_name=row.display_name, version_number=number, content=content)


@changes(Role.OPERATOR)
def roll_back_dag(caller: Caller, dag_id: str, to: Rollback) -> ListedVersion:
    """Rayflow's own. New runs get this version, whatever the file says, until this is called with null."""
    from rayflow_storage import catalog
    from rayflow_ui.operations.pipelines import check_version

    check_version(caller, dag_id, to.version_number)
    with caller.write(catalog.writing) as connection:
        catalog.roll_back(connection, dag_id, to.version_number)
        current = dags.get_version(connection, dag_id, dags.get(connection, dag_id).version_number)
    caller.backend.gateway.tell_all(DagsChanged(dag_ids=(dag_id,)))
    return _version(current)


def version_of(row: Record) -> DagVersion:
    """That of a DAG's or a run's row."""
    return DagVersion(
        id=UUID(int=row.version_id),
        version_number=row.version_number,
        dag_id=row.dag_id,
        dag_display_name=row.display_name,
        created_at=row.version_time,
    )


def _version(row: Record) -> ListedVersion:
    return ListedVersion(
        id=UUID(int=row.id),
        version_number=row.number,
        dag_id=row.dag_id,
        dag_display_name=row.display_name,
        created_at=row.created_at,
        is_current=row.id == row.current_id,
    )

"""Assets and their events."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import Connection

from rayflow.protocol.work import AssetEventDraft
from rayflow_actors.commands import PostAssetEvent
from rayflow_storage.listings import assets
from rayflow_storage.listings.paging import Record
from rayflow_storage.teams import Sight
from rayflow_ui.operations.base import (
    HugeList,
    Id,
    Input,
    MapIndex,
    Model,
    Paging,
    Pattern,
    Private,
    Some,
    Time,
    counted,
)
from rayflow_ui.operations.caller import Caller, Forbidden, Role, changes, reads
from rayflow_ui.operations.runs import locate


class DagLink(Model):
    dag_id: str
    created_at: datetime = Field(description="The asset's own, as is `updated_at`.")
    updated_at: datetime


class TaskLink(DagLink):
    task_id: str


class Asset(Model):
    id: int
    name: str
    uri: str
    group: str
    extra: dict[str, Any]
    created_at: datetime
    updated_at: datetime
    scheduled_dags: list[DagLink]
    producing_tasks: list[TaskLink]
    consuming_tasks: list[TaskLink]
    aliases: tuple[()] = Field(default=(), description="Not reported.")
    watchers: tuple[()] = Field(default=(), description="Not reported.")


class Assets(HugeList):
    assets: list[Asset]


class AssetFilter(Paging):
    name_pattern: Pattern | None = None
    uri_pattern: Pattern | None = None
    dag_ids: Some[str] = []
    only_active: bool = Field(default=False, description="Only those that a DAG names.")


class CreatedRun(Model):
    dag_id: str
    run_id: str
    state: str
    logical_date: datetime | None
    data_interval_start: datetime | None
    data_interval_end: datetime | None
    start_date: datetime = Field(description="When it was queued, if it has not started.")
    end_date: datetime | None = Field(validation_alias="ended_at")
    triggering: Literal[True] = True


class AssetEvent(Model):
    id: int
    asset_id: int
    name: str
    uri: str
    group: str
    extra: dict[str, Any]
    timestamp: datetime
    source_dag_id: str | None = None
    source_run_id: str | None = None
    source_task_id: str | None = None
    source_map_index: int = -1
    created_dagruns: list[CreatedRun]


class AssetEvents(HugeList):
    asset_events: list[AssetEvent]


class EventFilter(Paging):
    asset_id: Id | None = None
    source_dag_id: str | None = None
    source_run_id: str | None = None
    source_task_id: str | None = None
    source_map_index: MapIndex | None = None
    name_pattern: Pattern | None = None
    timestamp_gte: Time | None = None
    timestamp_gt: Time | None = None
    timestamp_lte: Time | None = None
    timestamp_lt: Time | None = None


class NewEvent(Input):
    asset_id: Id
    extra: Private[dict[str, Any] | None] = None
    # Airflow's clients send these with the value that asks for nothing.
    partition_key: None = None
    access_control: None = None


@reads(Role.VIEWER)
def get_assets(caller: Caller, wanted: AssetFilter) -> Assets:
    patterns = wanted.name_pattern, wanted.uri_pattern
    with caller.read() as connection:
        rows, total = assets.page_of(
            connection, wanted.page, caller.sight, *patterns, wanted.dag_ids, wanted.only_active
        )
        return Assets(assets=_with_links(caller, connection, rows), **counted(total, wanted))


@reads(Role.VIEWER)
def get_asset(caller: Caller, asset_id: Id) -> Asset:
    with caller.read() as connection:
        return _with_links(caller, connection, [assets.get(connection, asset_id, caller.sight)])[0]


@reads(Role.VIEWER)
def get_asset_events(caller: Caller, wanted: EventFilter) -> AssetEvents:
    return _events(caller, wanted)


@reads(Role.VIEWER)
def get_upstream_asset_events(caller: Caller, dag_id: str, run_id: str, wanted: EventFilter) -> AssetEvents:
    """The events that started the run."""
    return _events(caller, wanted, locate(caller, dag_id, run_id).key)


@changes(Role.USER)
def create_asset_event(caller: Caller, new: NewEvent) -> AssetEvent:
    """One of the DAGs that produce the asset must be yours to change or, if none does, one of those that use it."""
    with caller.read() as connection:
        asset = assets.get(connection, new.asset_id, caller.sight)
        links = assets.links(connection, assets.keys_of(asset), Sight())
    owners = {link.team for link in [each for each in links if each.role in ("outlet", "watcher")] or links}
    if owners and not any(map(caller.owns, owners)):
        raise Forbidden(f"Asset {asset.name!r} belongs to the DAGs of a team that {caller.name} is not in.")
    draft = AssetEventDraft(
        name=asset.name, uri=asset.uri, group=asset.group, extra={"from_rest_api": True} | (new.extra or {})
    )
    event = caller.send(asset.name, PostAssetEvent(event=draft))
    fields = {name: getattr(event, name) for name in ("id", "name", "uri", "group", "extra", "timestamp")}
    return AssetEvent(**fields, asset_id=asset.id, created_dagruns=[])


def _with_links(caller: Caller, connection: Connection, rows: Sequence[Record]) -> list[Asset]:
    keys = {row.id: assets.keys_of(row) for row in rows}
    links = defaultdict(list)
    for link in assets.links(connection, {key for own in keys.values() for key in own}, caller.sight):
        links[link.key, link.role].append({"dag_id": link.dag_id, "task_id": link.task_id})
    found = []
    for row in rows:
        times = {"created_at": row.created_at, "updated_at": row.created_at}
        roles = {"scheduled_dags": "schedule", "producing_tasks": "outlet", "consuming_tasks": "inlet"}
        linked = {
            name: [each | times for key in keys[row.id] for each in links[key, role]] for name, role in roles.items()
        }
        found.append(Asset.model_validate(row._asdict() | times | linked))
    return found


def _events(caller: Caller, wanted: EventFilter, consumed_by: int | None = None) -> AssetEvents:
    created = defaultdict(list)
    with caller.read() as connection:
        rows, total = assets.events(
            connection,
            wanted.page,
            caller.sight,
            asset_id=wanted.asset_id,
            name_pattern=wanted.name_pattern,
            source={name: value for name, value in wanted if name.startswith("source_")},
            bounds=wanted.bounds("timestamp"),
            consumed_by=consumed_by,
        )
        for run in assets.consumers(connection, [row.id for row in rows], caller.sight):
            # Airflow's client refuses a run with no start here.
            created[run.event_id].append(run._asdict() | {"start_date": run.started_at or run.queued_at})
    events = [AssetEvent.model_validate(row._asdict() | {"created_dagruns": created[row.id]}) for row in rows]
    return AssetEvents(asset_events=events, **counted(total, wanted))

"""Assets and their events."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from rayflow.protocol.work import AssetEventDraft
from rayflow.rules.assets import event_keys
from rayflow_actors.commands import PostAssetEvent
from rayflow_storage.listings import assets
from rayflow_storage.listings.paging import Record
from rayflow_ui.backend import Backend
from rayflow_ui.operations.base import Id, Input, MapIndex, Paging, Time


class DagLink(BaseModel):
    dag_id: str
    created_at: datetime = Field(description="The asset's own, as is `updated_at`.")
    updated_at: datetime


class TaskLink(DagLink):
    task_id: str


class Asset(BaseModel):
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


class Assets(BaseModel):
    assets: list[Asset]
    total_entries: int


class AssetFilter(Paging):
    name_pattern: str | None = Field(default=None, max_length=1500)
    uri_pattern: str | None = Field(default=None, max_length=1500)


class CreatedRun(BaseModel):
    dag_id: str
    run_id: str
    state: str
    logical_date: datetime | None
    data_interval_start: datetime | None
    data_interval_end: datetime | None
    start_date: datetime | None = Field(validation_alias="started_at")
    end_date: datetime | None = Field(validation_alias="ended_at")
    triggering: Literal[True] = True


class AssetEvent(BaseModel):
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


class AssetEvents(BaseModel):
    asset_events: list[AssetEvent]
    total_entries: int


class EventFilter(Paging):
    asset_id: Id | None = None
    source_dag_id: str | None = None
    source_run_id: str | None = None
    source_task_id: str | None = None
    source_map_index: MapIndex | None = None
    timestamp_gte: Time | None = None
    timestamp_lte: Time | None = None


class NewEvent(Input):
    asset_id: Id
    extra: dict[str, Any] | None = None
    # Airflow's clients send these with the value that asks for nothing.
    partition_key: None = None
    access_control: None = None


def list_assets(backend: Backend, wanted: AssetFilter) -> Assets:
    with backend.database.read() as connection:
        rows, total = assets.page_of(connection, wanted.page, wanted.name_pattern, wanted.uri_pattern)
        return Assets(assets=_with_links(connection, rows), total_entries=total)


def get_asset(backend: Backend, asset_id: int) -> Asset:
    with backend.database.read() as connection:
        return _with_links(connection, [assets.get(connection, asset_id)])[0]


def _with_links(connection: Connection, rows: Sequence[Record]) -> list[Asset]:
    keys = {row.id: event_keys(row.name, row.uri, ()) for row in rows}
    links = defaultdict(list)
    for link in assets.links(connection, {key for own in keys.values() for key in own}):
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


def list_events(backend: Backend, wanted: EventFilter) -> AssetEvents:
    source = {name: value for name, value in wanted if name.startswith("source_")}
    span = wanted.timestamp_gte, wanted.timestamp_lte
    created = defaultdict(list)
    with backend.database.read() as connection:
        rows, total = assets.events(connection, wanted.page, span, wanted.asset_id, **source)
        for run in assets.consumers(connection, [row.id for row in rows]):
            created[run.event_id].append(run._asdict())
    events = [AssetEvent.model_validate(row._asdict() | {"created_dagruns": created[row.id]}) for row in rows]
    return AssetEvents(asset_events=events, total_entries=total)


def post_event(backend: Backend, new: NewEvent) -> AssetEvent:
    with backend.database.read() as connection:
        asset = assets.get(connection, new.asset_id)
    draft = AssetEventDraft(
        name=asset.name, uri=asset.uri, group=asset.group, extra={"from_rest_api": True} | (new.extra or {})
    )
    event = backend.gateway.send(asset.name, PostAssetEvent(event=draft))
    fields = {name: getattr(event, name) for name in ("id", "name", "uri", "group", "extra", "timestamp")}
    return AssetEvent(**fields, asset_id=asset.id, created_dagruns=[])

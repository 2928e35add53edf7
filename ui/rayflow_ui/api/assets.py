"""Assets and their events."""

from typing import Annotated

from fastapi import Query

from rayflow_ui.api.routing import USER, V2, VIEWER, TheBackend, new_router
from rayflow_ui.operations import assets
from rayflow_ui.operations.base import Id

router = new_router(f"{V2}/assets", "Assets")


@router.get("", dependencies=VIEWER)
def get_assets(backend: TheBackend, wanted: Annotated[assets.AssetFilter, Query()]) -> assets.Assets:
    return assets.list_assets(backend, wanted)


@router.get("/events", dependencies=VIEWER)
def get_asset_events(backend: TheBackend, wanted: Annotated[assets.EventFilter, Query()]) -> assets.AssetEvents:
    return assets.list_events(backend, wanted)


@router.post("/events", dependencies=USER)
def create_asset_event(backend: TheBackend, new: assets.NewEvent) -> assets.AssetEvent:
    return assets.post_event(backend, new)


@router.get("/{asset_id}", dependencies=VIEWER)
def get_asset(backend: TheBackend, asset_id: Id) -> assets.Asset:
    return assets.get_asset(backend, asset_id)

"""Pools."""

from typing import Annotated, Literal

from fastapi import Query

from rayflow_ui.api.routing import OPERATOR, V2, VIEWER, TheBackend, new_router
from rayflow_ui.operations import pools

router = new_router(f"{V2}/pools", "Pools")

_POOL = "/{pool_name:path}"


@router.get("", dependencies=VIEWER)
def get_pools(backend: TheBackend, wanted: Annotated[pools.PoolFilter, Query()]) -> pools.Pools:
    return pools.list_pools(backend, wanted)


@router.post("", dependencies=OPERATOR, status_code=201)
def post_pool(backend: TheBackend, new: pools.NewPool) -> pools.Pool:
    return pools.add_pool(backend, new)


@router.get(_POOL, dependencies=VIEWER)
def get_pool(backend: TheBackend, pool_name: str) -> pools.Pool:
    return pools.get_pool(backend, pool_name)


@router.patch(_POOL, dependencies=OPERATOR)
def patch_pool(
    backend: TheBackend,
    pool_name: str,
    change: pools.PoolChange,
    update_mask: Annotated[list[Literal["slots", "description", "include_deferred"]] | None, Query()] = None,
) -> pools.Pool:
    return pools.change_pool(backend, pool_name, change, update_mask or ())


@router.delete(_POOL, dependencies=OPERATOR, status_code=204)
def delete_pool(backend: TheBackend, pool_name: str) -> None:
    pools.remove_pool(backend, pool_name)

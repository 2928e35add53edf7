"""Pools."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from rayflow.errors import BadInput
from rayflow.states import TaskInstanceState as State
from rayflow_actors.commands import PoolsChanged
from rayflow_storage.listings import pools
from rayflow_storage.listings.paging import Record
from rayflow_ui.backend import Backend
from rayflow_ui.operations.base import MAX_INT, Input, Paging

Slots = Annotated[int, Field(ge=-1, le=MAX_INT, description="-1 is no limit.")]


class Pool(BaseModel):
    name: str
    slots: int
    description: str | None
    include_deferred: bool
    occupied_slots: int
    running_slots: int
    queued_slots: Literal[0] = 0
    scheduled_slots: int
    deferred_slots: int
    open_slots: int


class Pools(BaseModel):
    pools: list[Pool]
    total_entries: int


class PoolFilter(Paging):
    pool_name_pattern: str | None = Field(default=None, max_length=256)


class NewPool(Input):
    name: str = Field(min_length=1, max_length=256)
    slots: Slots
    description: str | None = None
    include_deferred: Literal[False] = False  # A deferred task always gives its slots back.
    team_name: None = Field(default=None, exclude=True)


class PoolChange(Input):
    pool: str | None = Field(default=None, description="Its name, which cannot change.")
    slots: Slots | None = None
    description: str | None = None
    include_deferred: Literal[False] | None = None
    team_name: None = None


def list_pools(backend: Backend, wanted: PoolFilter) -> Pools:
    with backend.database.read() as connection:
        rows, total = pools.page_of(connection, wanted.page, wanted.pool_name_pattern)
    return Pools(pools=_with_use(backend, rows), total_entries=total)


def get_pool(backend: Backend, name: str) -> Pool:
    with backend.database.read() as connection:
        row = pools.get(connection, name)
    return _with_use(backend, [row])[0]


def add_pool(backend: Backend, new: NewPool) -> Pool:
    if new.name == "default_pool":
        raise BadInput("default_pool limits nothing in Rayflow. Set max_running on a queue in rayflow.toml instead.")
    with backend.database.write() as connection:
        pools.add(connection, new.model_dump())
    backend.gateway.tell_all(PoolsChanged())
    return get_pool(backend, new.name)


def change_pool(backend: Backend, name: str, change: PoolChange, mask: Collection[str] = ()) -> Pool:
    """Set the fields that have a value or, given a mask, exactly those that it names."""
    if change.pool not in (None, name):
        raise BadInput("A pool cannot be renamed, because tasks refer to it by name.")
    given = change.model_dump(include={"slots", "description", "include_deferred"})
    values = {field: given[field] for field in mask} or {
        key: value for key, value in given.items() if value is not None
    }
    if missing := [field for field, value in values.items() if value is None and field != "description"]:
        raise BadInput(f"update_mask names {missing[0]}, but the body has no value for it.")
    with backend.database.write() as connection:
        pools.change(connection, name, values)
    backend.gateway.tell_all(PoolsChanged())
    return get_pool(backend, name)


def remove_pool(backend: Backend, name: str) -> None:
    with backend.database.write() as connection:
        pools.remove(connection, name)
    backend.gateway.tell_all(PoolsChanged())


def _with_use(backend: Backend, rows: Sequence[Record]) -> list[Pool]:
    with backend.database.read() as connection:
        demand = pools.demand(connection)
    digests = {digest for digest, *_ in demand}
    asked = {(digest, task.task_id): task.pools for digest in digests for task in backend.spec(digest).tasks}
    use: Counter[tuple[str, str]] = Counter()
    for digest, task_id, state, count in demand:
        for name, slots in asked[digest, task_id].items():
            use[name, state] += count * slots
    return [
        _pool(row, *(use[row.name, state] for state in (State.RUNNING, State.SCHEDULED, State.DEFERRED)))
        for row in rows
    ]


def _pool(row: Record, running: int, scheduled: int, deferred: int) -> Pool:
    return Pool(
        **row._asdict(),
        occupied_slots=running,
        running_slots=running,
        scheduled_slots=scheduled,
        deferred_slots=deferred,
        open_slots=-1 if row.slots < 0 else row.slots - running,
    )

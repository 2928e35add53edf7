"""Pools."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field
from sqlalchemy import Connection

from rayflow.errors import BadInput, Conflict
from rayflow_actors.commands import PoolsChanged, ShardStatus
from rayflow_storage.listings import pools
from rayflow_storage.listings.paging import Record
from rayflow_ui.operations.base import MAX_INT, Imported, Input, Listed, Mask, Model, Paging, Pattern, Some, masked_by
from rayflow_ui.operations.caller import Caller, Role, changes, reads
from rayflow_ui.operations.teams import check_owner

Slots = Annotated[int, Field(ge=-1, le=MAX_INT, description="-1 is no limit.")]


class Pool(Model):
    name: str
    slots: int
    description: str | None
    team_name: str | None
    include_deferred: bool
    occupied_slots: int
    running_slots: int
    queued_slots: Literal[0] = 0
    scheduled_slots: int
    deferred_slots: Literal[0] = Field(default=0, description="A deferred task holds none.")
    open_slots: int


class Pools(Listed):
    pools: list[Pool]


class PoolFilter(Paging):
    pool_name_pattern: Pattern | None = None


class NewPool(Input):
    name: str = Field(min_length=1, max_length=256)
    slots: Slots
    description: str | None = None
    include_deferred: Literal[False] = False  # A deferred task always gives its slots back.
    team_name: str | None = Field(default=None, description="Only this team's DAGs may use it.")


class NewPools(Input):
    pools: Some[NewPool]


class PoolChange(Input):
    pool: str | None = Field(default=None, description="Its name, which cannot change.")
    slots: Slots | None = None
    description: str | None = None
    include_deferred: Literal[False] | None = None
    team_name: str | None = None


@reads(Role.VIEWER)
def get_pools(caller: Caller, wanted: PoolFilter) -> Pools:
    with caller.read() as connection:
        rows, total = pools.page_of(connection, wanted.page, caller.sight, wanted.pool_name_pattern)
    return Pools(pools=with_use(rows, caller.backend.gateway.statuses()), total_entries=total)


@reads(Role.VIEWER)
def get_pool(caller: Caller, name: str) -> Pool:
    with caller.read() as connection:
        row = pools.get(connection, name, caller.sight)
    return with_use([row], caller.backend.gateway.statuses())[0]


@changes(Role.OPERATOR)
def post_pool(caller: Caller, new: NewPool) -> Pool:
    with caller.write() as connection:
        _add(caller, connection, new)
    caller.backend.gateway.tell_all(PoolsChanged())
    return get_pool(caller, new.name)


@changes(Role.OPERATOR)
def import_pools(caller: Caller, given: NewPools) -> Imported:
    """Rayflow's own. All or none. Of a pool that exists, the fields that are given are set."""
    done = Imported(created=[], updated=[])
    with caller.write() as connection:
        for new in given.pools:
            if new.name in done.created or new.name in done.updated:
                raise BadInput(f"The pool {new.name!r} is given twice.")
            if pools.find(connection, new.name, caller.sight):
                _change(caller, connection, new.name, new.model_dump(exclude={"name"}, exclude_unset=True))
                done.updated.append(new.name)
            else:
                _add(caller, connection, new)
                done.created.append(new.name)
    caller.backend.gateway.tell_all(PoolsChanged())
    return done


@changes(Role.OPERATOR)
def patch_pool(caller: Caller, name: str, change: PoolChange, update_mask: Mask = ()) -> Pool:
    if change.pool not in (None, name):
        raise BadInput("A pool cannot be renamed, because tasks refer to it by name.")
    values = masked_by(update_mask, change.model_dump(exclude={"pool"}))
    if missing := [field for field in ("slots", "include_deferred") if values.get(field, 0) is None]:
        raise BadInput(f"update_mask names {missing[0]}, but the body has no value for it.")
    with caller.write() as connection:
        _change(caller, connection, name, values)
    caller.backend.gateway.tell_all(PoolsChanged())
    return get_pool(caller, name)


@changes(Role.OPERATOR)
def delete_pool(caller: Caller, name: str) -> None:
    with caller.write() as connection:
        caller.require_team(pools.get(connection, name, caller.sight).team, f"Pool {name!r}")
        pools.remove(connection, name)
    caller.backend.gateway.tell_all(PoolsChanged())


def _add(caller: Caller, connection: Connection, new: NewPool) -> None:
    if new.name == "default_pool":
        raise BadInput("default_pool limits nothing in Rayflow. Set max_running on a queue in rayflow.toml instead.")
    _check_gift(caller, connection, new.name, new.team_name)
    pools.add(connection, new.model_dump(exclude={"team_name"}) | {"team": new.team_name})


def _change(caller: Caller, connection: Connection, name: str, values: dict[str, Any]) -> None:
    owner = pools.get(connection, name, caller.sight).team
    caller.require_team(owner, f"Pool {name!r}")
    if "team_name" in values:
        values["team"] = values.pop("team_name")
        if values["team"] != owner:
            _check_gift(caller, connection, name, values["team"])
    pools.change(connection, name, values)


def _check_gift(caller: Caller, connection: Connection, name: str, team: str | None) -> None:
    """Other DAGs could no longer be imported once a team has their pool."""
    check_owner(caller, connection, team)
    for user in pools.outside_users(connection, name, team) if team else ():
        who = "A DAG" if user.team in caller.sight.hidden else f"DAG {user.dag_id!r}"
        raise Conflict(f"{who} uses the pool {name!r} and is not of team {team!r}, so the team cannot have that pool.")


def with_use(rows: Sequence[Record], shards: Iterable[ShardStatus | None]) -> list[Pool]:
    running, waiting = Counter[str](), Counter[str]()
    for lane in (lane for shard in shards if shard for lane in shard.lanes):
        for name, slots in lane.pools.items():
            running[name] += lane.running * slots
            waiting[name] += lane.queued * slots
    return [
        Pool(
            **row._asdict(),
            team_name=row.team,
            occupied_slots=running[row.name],
            running_slots=running[row.name],
            scheduled_slots=waiting[row.name],
            open_slots=-1 if row.slots < 0 else row.slots - running[row.name],
        )
        for row in rows
    ]

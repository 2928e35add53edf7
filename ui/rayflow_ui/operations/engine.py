"""Steering the engine as a whole: drain, resume, stop, and the number of shards."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from rayflow.errors import Conflict
from rayflow.rules.partitions import PARTITIONS
from rayflow_actors.commands import OrdersChanged
from rayflow_storage import instances, orders
from rayflow_ui.operations.base import Input, Model
from rayflow_ui.operations.caller import Caller, Role, changes, reads


class Engine(Model):
    state: orders.State = Field(description="What has been asked for.")
    shards: int = Field(description="How many have been asked for.")
    shards_up: int
    is_settled: bool = Field(description="Whether the shards are as many as asked, and each knows the state.")
    running: int = Field(description="Attempts and callbacks that are in workers.")


class EnginePatch(Input):
    state: orders.State | None = Field(
        default=None, description="While draining, no task starts. Stopping ends the scheduler and all running tasks."
    )
    shards: Annotated[int, Field(ge=1, le=PARTITIONS)] | None = None


@reads(Role.VIEWER)
def get_engine(caller: Caller) -> Engine:
    """Rayflow's own."""
    with caller.backend.database.read() as connection:
        wanted = _known(orders.read(connection))
        statuses = caller.backend.gateway.statuses()
        up = [status for status in statuses if status]
        # A shard that is being replaced says nothing of its tasks, which go on.
        on_record = 0 if up and len(up) == len(statuses) else instances.count_running(connection)
    as_asked = [one for one in up if (one.shards, one.is_draining) == (wanted.shards, wanted.state != "running")]
    return Engine(
        state=wanted.state,
        shards=wanted.shards,
        shards_up=len(up),
        is_settled=len(as_asked) == wanted.shards,
        running=max(on_record, sum(status.busy_workers for status in up)),
    )


@changes(Role.ADMIN)
def patch_engine(caller: Caller, patch: EnginePatch) -> Engine:
    """Rayflow's own. It takes effect within seconds, or when the scheduler next starts."""
    with caller.backend.database.write() as connection:
        orders.change(connection, replace(_known(orders.read(connection)), **patch.model_dump(exclude_none=True)))
    caller.backend.gateway.tell_all(OrdersChanged())
    return get_engine(caller)


def _known(found: orders.Orders | None) -> orders.Orders:
    if found is None:
        raise Conflict("No scheduler has ever run on this database.")
    return found

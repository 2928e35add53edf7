"""Whether the installation can run DAGs."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

import msgspec
from pydantic import Field

from rayflow.errors import Unavailable
from rayflow_actors.commands import ShardStatus
from rayflow_actors.parser import pulse
from rayflow_storage import processes
from rayflow_ui.backend import Backend
from rayflow_ui.operations.base import Model
from rayflow_ui.operations.caller import Caller, Role, reads


class Part(Model):
    status: Literal["healthy", "unhealthy"]
    detail: str | None = Field(default=None, description="Rayflow's own: what is wrong.")

    @classmethod
    def of(cls, problem: str | None) -> Self:
        return cls(status="unhealthy" if problem else "healthy", detail=problem)


class Health(Model):
    metadatabase: Part
    scheduler: Part
    triggerer: Part
    dag_processor: Part

    @property
    def is_good(self) -> bool:
        return all(part.status == "healthy" for _, part in self)


class Shards(Model):
    shards: list[dict[str, Any] | None] = Field(description="Null for one that does not answer.")


def check(backend: Backend, has_parser: bool, scheduler: str | None) -> Health:
    """Anyone may ask, so it names no DAG and no address."""
    try:
        shards, database = backend.gateway.statuses(), None
        with backend.database.read() as connection:
            running = processes.running(connection)
    except Unavailable:
        shards, running, database = [], [], "The database does not answer."
    engine = Part.of(" ".join(problems(shards)) or None)
    # While one scheduler takes over from another, there are two.
    said = [each.problem for each in running if each.role == "scheduler" and scheduler in (None, each.id)]
    parser = Part.of(next(iter(said), pulse.ABSENT) if has_parser and all(said) else None)
    # The triggerer is part of the engine, and is not asked separately.
    return Health(metadatabase=Part.of(database), scheduler=engine, triggerer=engine, dag_processor=parser)


def problems(shards: Sequence[ShardStatus | None]) -> Iterator[str]:
    if not shards or any(each and each.on_demand for each in shards):
        yield "No scheduler is running."
    for number, each in enumerate(shards):
        if each is None:
            yield f"Shard {number} does not answer."
        elif not each.has_dispatcher:
            yield f"Shard {number} has no dispatcher."
        elif each.stalled:
            yield f"Shard {number} has stalled."


@reads(Role.ADMIN)
def get_shards(caller: Caller) -> Shards:
    """Rayflow's own. What each shard says of itself, and why it has stalled if it has."""
    return Shards(shards=msgspec.to_builtins(caller.backend.gateway.statuses()))

"""Whether the installation can run DAGs."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

import msgspec
from pydantic import Field

from rayflow.errors import Unavailable
from rayflow_actors.commands import ShardStatus
from rayflow_actors.parser import pulse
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


def check(backend: Backend, parser_is_up: bool) -> Health:
    """Anyone may ask, so it names no DAG and no address."""
    try:
        shards, database = backend.gateway.statuses(), None
    except Unavailable:
        shards, database = [], "The database does not answer."
    engine = Part.of(" ".join(problems(shards)) or None)
    parser = Part.of(None if parser_is_up else "The parser is not running, or has not read the DAGs yet.")
    if pulse.has_stalled(backend.settings.home):
        parser = Part.of("The parser has stalled.")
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

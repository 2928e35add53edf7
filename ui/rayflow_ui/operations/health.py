"""Whether the installation can run DAGs."""

from typing import Literal, Self

from pydantic import BaseModel

from rayflow.errors import Unavailable
from rayflow_ui.backend import Backend


class Part(BaseModel):
    status: Literal["healthy", "unhealthy"]

    @classmethod
    def of(cls, is_healthy: bool) -> Self:
        return cls(status="healthy" if is_healthy else "unhealthy")


class Health(BaseModel):
    metadatabase: Part
    scheduler: Part
    triggerer: Part
    dag_processor: Part

    @property
    def is_good(self) -> bool:
        return all(part.status == "healthy" for _, part in self)


def check(backend: Backend, parser_is_up: bool) -> Health:
    try:
        shards, has_database = backend.gateway.statuses(), True
    except Unavailable:
        shards, has_database = [], False
    engine = Part.of(bool(shards) and all(each and each.has_dispatcher and not each.on_demand for each in shards))
    # The triggerer is part of the engine, and is not asked separately.
    return Health(
        metadatabase=Part.of(has_database), scheduler=engine, triggerer=engine, dag_processor=Part.of(parser_is_up)
    )

"""What `rayflow doctor` looks at. It migrates and starts nothing."""

import time
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from typing import Literal, NamedTuple

from sqlalchemy import Connection, func, inspect, select, text

from rayflow.errors import RayflowError
from rayflow.rules import slots
from rayflow.rules.lanes import Lane
from rayflow.settings import Settings
from rayflow_actors.commands import ShardStatus
from rayflow_actors.gateway import Gateway
from rayflow_storage import schema
from rayflow_storage.database import Database
from rayflow_storage.files import Files

_LARGEST_SKEW = 2


class Finding(NamedTuple):
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str


def findings(settings: Settings) -> Iterator[Finding]:
    statuses: list[ShardStatus | None] = []
    try:
        with closing(Database(settings.database_url.get_secret_value())) as database:
            with database.read() as connection:
                yield Finding("database", "ok", database.url.set(query={}).render_as_string())
                if not database.is_sqlite:
                    yield from _postgresql(connection)
                yield (of_schema := _schema(connection))
            if of_schema.status == "ok":
                statuses = Gateway(database).statuses()
                yield _scheduler(statuses)
    except RayflowError as error:
        yield Finding("database", "failed", str(error))
    try:
        Files(settings.storage_url).check()
    except RayflowError as error:
        yield Finding("storage", "failed", str(error))
        return
    yield Finding("storage", "ok", settings.storage_url)
    if settings.ray_address:
        yield from _cluster(settings)
    elif running := next(filter(None, statuses), None):
        yield from _queues(settings, [slots.amounts(running.capacity)], may_grow=False)


def _postgresql(connection: Connection) -> Iterator[Finding]:
    off = [
        name
        for name in ("fsync", "synchronous_commit")
        if connection.scalar(select(func.current_setting(name))) == "off"
    ]
    if off:
        yield Finding("durability", "failed", f"{off[0]} is off, so a crash can lose what was acknowledged")
    else:
        yield Finding("durability", "ok", "commits are synced")
    theirs: datetime = connection.execute(select(func.clock_timestamp())).scalar_one()
    skew = abs(theirs.timestamp() - time.time())
    yield Finding("clock", "warning" if skew > _LARGEST_SKEW else "ok", f"{skew:.1f} s from the database's")


def _schema(connection: Connection) -> Finding:
    latest = schema.revisions()[-1]
    if not inspect(connection).has_table("rayflow_schema"):
        return Finding("schema", "warning", "there are no tables yet; `rayflow db migrate` or a start makes them")
    found = connection.scalar(text("SELECT version_num FROM rayflow_schema"))
    if found not in schema.revisions():
        return Finding("schema", "failed", f"{found} is that of a newer Rayflow")
    if found != latest:
        return Finding("schema", "warning", f"{found} is behind {latest}; `rayflow db migrate` brings it up to date")
    return Finding("schema", "ok", latest)


def _scheduler(statuses: list[ShardStatus | None]) -> Finding:
    up = list(filter(None, statuses))
    if not up:
        return Finding("scheduler", "warning", "it is not running")
    if len(up) < len(statuses):
        return Finding("scheduler", "failed", f"only {len(up)} of {len(statuses)} shards answer")
    for status in up:
        if problem := status.stalled or (None if status.has_dispatcher else "it has no dispatcher"):
            return Finding("scheduler", "failed", f"shard {status.shard}: {problem}")
    if any(status.is_draining for status in up):
        return Finding("scheduler", "warning", "it is drained; `rayflow resume` lets tasks start")
    return Finding("scheduler", "ok", f"{len(up)} of {len(up)} shards answer")


def _cluster(settings: Settings) -> Iterator[Finding]:
    import ray

    from rayflow_actors import engine, survey

    try:
        engine.join(settings)  # Ray itself refuses other versions of Ray and of Python.
    except RayflowError as error:
        yield Finding("ray", "failed", str(error))
        return
    yield Finding("ray", "ok", f"{ray.__version__} at {settings.ray_address}")
    for node, fault in survey.faults(settings.storage_url, folders_only=False).items():
        yield Finding(
            f"node {node}", "failed" if fault else "ok", fault or f"has {survey.VERSION}, reaches the storage"
        )
    nodes = [slots.amounts(node["Resources"]) for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    yield from _queues(settings, nodes, may_grow=True)


def _queues(settings: Settings, nodes: list[dict[str, int]], *, may_grow: bool) -> Iterator[Finding]:
    for name, queue in settings.queues.items():
        own = tuple(queue.resources.items())
        lane = Lane(name, queue.num_cpus, queue.num_gpus, queue.memory, queue.accelerator_type, own)
        if not (obstacle := slots.impossible(lane, nodes, {})):
            yield Finding(f"queue {name}", "ok", "a node serves it")
        elif may_grow:
            yield Finding(f"queue {name}", "warning", f"{obstacle}; its tasks wait until such a node is added")
        else:
            yield Finding(f"queue {name}", "failed", obstacle)

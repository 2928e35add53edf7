"""Publishing asset events."""

import json
from collections import defaultdict

from rayflow.errors import BadInput, NotFound
from rayflow.protocol.requests import AssetEventInfo
from rayflow.protocol.work import AssetEventDraft
from rayflow.rules.instances import Instance
from rayflow.rules.partitions import shard_of
from rayflow_actors import cluster
from rayflow_actors.messages import AssetsArrived
from rayflow_actors.shard.desk import Desk, now, storable
from rayflow_actors.shard.live import LiveRun
from rayflow_storage import asset_events

_MAX_NAME_BYTES = 1200  # Two of them share an index entry, which PostgreSQL limits to about 2,700 bytes.


def publish(
    desk: Desk, draft: AssetEventDraft, source: tuple[LiveRun, Instance] | None = None, event_id: int | None = None
) -> AssetEventInfo:
    """Add an event and its deliveries to this turn's commit, and have the listeners' shards told afterwards."""
    name, uri, group = identify(desk, draft)
    event = AssetEventInfo(
        id=event_id or desk.new_key(),
        name=name,
        uri=uri,
        group=storable(group),
        timestamp=now(),
        extra=draft.extra,
        aliases=draft.aliases,
        source_dag_id=source and source[0].row.dag_id,
        source_run_id=source and source[0].row.run_id,
        source_task_id=source and source[1].task_id,
        source_map_index=source[1].map_index if source else -1,
    )
    by_shard = defaultdict(list)
    for dag_id in asset_events.publish(desk.connection, desk.batch, event):
        by_shard[shard_of(dag_id, desk.shards)].append(dag_id)
    for dag_id in by_shard.pop(desk.shard, ()):
        desk.review_next_turn(dag_id)
    for shard, dag_ids in by_shard.items():
        desk.tell(cluster.shard_name(shard), AssetsArrived(dag_ids=tuple(dag_ids)))
    return event


def identify(desk: Desk, draft: AssetEventDraft) -> tuple[str, str, str]:
    """The name, URI and group of the draft's asset. What passes here, `publish` does not refuse."""
    for alias in draft.aliases:
        _bounded(alias)
    try:
        json.dumps(draft.extra, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise BadInput(f"An asset event's extra must be JSON: {error}") from None
    name, uri = (text and _bounded(text) for text in (draft.name, draft.uri))
    if name and uri:
        return name, uri, draft.group
    if known := asset_events.known_asset(desk.connection, name, uri):
        return known
    raise NotFound(f"There is no asset {name or uri!r}.")


def _bounded(text: str) -> str:
    if len(text.encode()) > _MAX_NAME_BYTES or "\0" in text:
        raise BadInput(f"An asset's name, URI or alias has at most {_MAX_NAME_BYTES} bytes and no NUL: {text[:60]!r}")
    return text

"""Where an asset comes from and what it leads to."""

from dataclasses import dataclass, field

from rayflow_storage.listings import assets
from rayflow_storage.listings.paging import Record
from rayflow_storage.views import lineage
from rayflow_ui.operations.assets import Asset, AssetFilter, Assets, get_assets
from rayflow_ui.operations.caller import Caller, Role, reads

_STEPS = 3  # Each through one DAG.
_MOST_EDGES = 60  # In each direction.


@dataclass
class Lineage:
    assets: dict[int, Record]
    edges: dict[tuple[int | str, int | str], None] = field(default_factory=dict)  # Between assets' and DAGs' ids.
    is_cut: bool = False


@reads(Role.VIEWER)
def get_assets_with_events(caller: Caller, wanted: AssetFilter) -> tuple[Assets, list[tuple[Asset, Record | None]]]:
    found = get_assets(caller, wanted)
    with caller.read() as connection:
        events = lineage.last_events(connection, caller.sight, [(each.name, each.uri) for each in found.assets])
    return found, list(zip(found.assets, events, strict=True))


@reads(Role.VIEWER)
def get_lineage(caller: Caller, asset_id: int) -> Lineage:
    """It goes only through DAGs that the caller sees, and so reaches only assets that the caller sees."""
    with caller.read() as connection:
        start = assets.get(connection, asset_id, caller.sight)
        found = Lineage({start.id: start})
        for is_upstream in (True, False):
            edges: list[tuple[int | str, int | str]] = []  # Leading away from the start.
            front, passed = [start], {start.id}
            for _ in range(_STEPS):
                keys = {key: row for row in front for key in assets.keys_of(row)}
                near = lineage.links(connection, caller.sight, "key", keys, writing=is_upstream)
                edges += sorted((keys[key].id, dag_id) for dag_id, key in near)
                dag_ids = {each.dag_id for each in near}
                far = lineage.links(connection, caller.sight, "dag_id", dag_ids, writing=not is_upstream)
                rows = lineage.assets_for(connection, {each.key for each in far})
                keys = {key: row for row in rows for key in assets.keys_of(row)}
                reached = sorted((dag_id, keys[key].id) for dag_id, key in far if key in keys)
                edges += reached
                by_id = {row.id: row for row in rows}
                found.assets |= {each: by_id[each] for _, each in reached}
                front = [by_id[each] for each in {each for _, each in reached} - passed]
                passed.update(row.id for row in front)
            found.is_cut |= len(edges) > _MOST_EDGES
            found.edges |= {(b, a) if is_upstream else (a, b): None for a, b in edges[:_MOST_EDGES]}
    return found

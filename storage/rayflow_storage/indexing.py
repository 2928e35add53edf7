"""What a DAG is looked up by, beside its id. The processes that import files use it, so it loads no SQLAlchemy."""

from collections.abc import Iterator

from rayflow.errors import BadInput
from rayflow.rules.assets import key_of, leaves
from rayflow.spec import AssetMatch, AssetSpec, DagSpec

_MAX_KEY_BYTES = 2000  # With a DAG id and a task id, this is about what a PostgreSQL index can hold.


def asset_links(of: DagSpec) -> Iterator[tuple[str, str, AssetSpec | AssetMatch]]:
    """The role, the task id and the asset of each link."""
    if of.schedule.assets:
        yield from (("schedule", "", leaf) for leaf in leaves(of.schedule.assets))
    yield from (("watcher", "", watcher.asset) for watcher in of.schedule.watchers)
    for task in of.tasks:
        yield from (("inlet", task.task_id, leaf) for leaf in task.inlets)
        yield from (("outlet", task.task_id, leaf) for leaf in task.outlets)


def check_keys(of: DagSpec) -> None:
    """Refuse here what the database would refuse, along with all the other DAGs of the same commit."""
    for key in (*of.tags, *(key_of(leaf) for _, _, leaf in asset_links(of))):
        if len(key.encode()) > _MAX_KEY_BYTES or "\0" in key:
            raise BadInput(
                f"DAG {of.dag_id!r} cannot have {key[:60]!r}: a tag, or an asset's name and URI together, "
                f"may have at most {_MAX_KEY_BYTES:,} bytes and no NUL."
            )

"""When a task must no longer go on from its checkpoints."""

from sqlalchemy import ColumnElement, Connection, Table, func, select, true

from rayflow.protocol.ml import FindFreshStart, Upstream
from rayflow.states import TaskInstanceState as State
from rayflow_storage.tables.runs import earlier_try, instance

# A try comes among the earlier ones when it is cleared, or when it fails and a retry follows.
_WAS_CLEARED = (earlier_try.c.state != State.FAILED.value) | (earlier_try.c.try_number > earlier_try.c.max_tries)
_HAS_SUCCEEDED = instance.c.state == State.SUCCESS.value


def fresh_start(connection: Connection, run_key: int, request: FindFreshStart) -> int:
    own = select(func.max(earlier_try.c.ended_at)).filter_by(run_key=run_key, state=State.SUCCESS.value)
    queries = [own.filter_by(task_id=request.task_id, map_index=request.map_index)]
    table, counts = (earlier_try, _WAS_CLEARED) if request.starts_early else (instance, _HAS_SUCCEEDED)
    for task in request.upstream:
        ended = select(func.max(table.c.ended_at)).filter_by(run_key=run_key, task_id=task.task_id)
        queries.append(ended.where(counts, _in_items(table, task)))
    latest = max(filter(None, map(connection.scalar, queries)), default=None)
    return 0 if latest is None else round(latest.timestamp() * 1_000_000)


def _in_items(table: Table, task: Upstream) -> ColumnElement[bool]:
    if not task.items:
        return true()
    if not task.is_nested:
        return table.c.map_index == task.items[0]
    if table is earlier_try:
        return true()  # These do not say which item they were of, and to begin anew is never wrong.
    path = ".".join(map(str, task.items))
    return (table.c.map_path == path) | table.c.map_path.startswith(f"{path}.")

"""When a task must no longer go on from its checkpoints."""

from sqlalchemy import Connection, func, select

from rayflow.protocol.ml import FindFreshStart
from rayflow.states import TaskInstanceState as State
from rayflow_storage.tables.runs import earlier_try, instance


def fresh_start(connection: Connection, run_key: int, request: FindFreshStart) -> int:
    own = select(func.max(earlier_try.c.ended_at)).filter_by(run_key=run_key, state=State.SUCCESS.value)
    queries = [own.filter_by(task_id=request.task_id, map_index=request.map_index)]
    for task_id, map_index in request.upstream:
        ended = select(func.max(instance.c.ended_at)).filter_by(run_key=run_key, state=State.SUCCESS.value)
        queries.append(ended.filter_by(task_id=task_id, **({} if map_index is None else {"map_index": map_index})))
    latest = max(filter(None, map(connection.scalar, queries)), default=None)
    return 0 if latest is None else round(latest.timestamp() * 1_000_000)

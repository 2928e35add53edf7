"""Running the standard operators: to their end, or one attempt at a time."""

from datetime import UTC, datetime
from pathlib import Path

from rayflow.protocol.work import Assignment, Code, RunInfo
from rayflow.runtime.runner import Runner
from rayflow.testing.world import MemorySpill

SUNDAY = datetime(2024, 3, 10, 12, tzinfo=UTC)


def states(run):
    return {instance.task_id: instance.state for instance in run.get_task_instances()}


class Pushes:
    """A link that takes XComs, seals nothing and has no other answers."""

    def call(self, request, /):
        assert type(request).__name__ in ("PushXCom", "Seal"), request
        return getattr(request, "data", None)


def attempt(dag, task_id, *, link=None, run=None, **fields):
    info = {"run_type": "manual", "run_after": SUNDAY, "logical_date": SUNDAY} | (run or {})
    file = Path(dag.fileloc)
    work = Assignment(
        attempt_id="1",
        code=Code(snapshot="", file=file.name, origin=str(file.parent)),
        run=RunInfo(dag_id=dag.dag_id, run_id="run", state="running", **info),
        task_id=task_id,
        **{"try_number": 1, "max_tries": 0, "started_at": datetime.now(UTC)} | fields,
    )
    return Runner(lambda code: file.parent, live=dag).run(work, link or Pushes(), MemorySpill())

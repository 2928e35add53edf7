"""Runs a DAG file as a worker would, through a `Runner` that executes the file, with no engine around it."""

import queue
import sys
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from rayflow.loading import load_file
from rayflow.protocol.work import Assignment, Code, RunInfo
from rayflow.runtime.runner import Runner
from rayflow.runtime.triggers import TriggerHost
from rayflow.runtime.usercode import UserCode
from rayflow.sdk.compile import to_spec
from rayflow.states import DagRunState, DagRunType
from rayflow.testing import manual_run
from rayflow.testing.driver import Driver

DAY = datetime(2024, 3, 10, tzinfo=UTC)


def checkout(code):
    return Path(code.snapshot)


def code_of(path, origin=None):
    return Code(snapshot=str(path.parent), file=path.name, origin=origin or str(path.parent))


@contextmanager
def only_dag(path):
    """The file's one DAG. Its modules and its folder are forgotten afterwards."""
    search_path, code = sys.path[:], UserCode(str(path.parent))
    code.install()
    try:
        (dag,) = load_file(path, path.parent).dags.values()
        yield dag
    finally:
        code.adopt_imports()
        sys.path[:] = search_path
        for name in code.modules:
            del sys.modules[name]


class _WorkerDriver(Driver):
    host = None

    def watch(self, deferred, attempt, link, emit):
        _WorkerDriver.host = _WorkerDriver.host or TriggerHost(checkout)
        # One at a time, because a real triggerer does not share a process with attempts.
        fired = queue.SimpleQueue()
        self.host.start(f"{id(self)}/{attempt.attempt_id}", deferred.trigger, attempt.code, link, attempt, fired.put)
        emit(fired.get())


def run_file(path, *, runner=None, logical_date=DAY, conf=None, origin=None):
    with only_dag(path) as dag:
        spec = to_spec(dag)
    info = manual_run(spec, logical_date, None, conf)
    return _WorkerDriver(spec, code_of(path, origin), info, runner or Runner(checkout)).run_to_end()


def assignment_for(path, task_id, *, dag_id="flow", run_id="one", **fields):
    """An attempt to hand to a `Runner` directly."""
    run_fields = {"run_type": DagRunType.MANUAL, "logical_date": DAY, **fields.pop("run", {})}
    run = RunInfo(dag_id=dag_id, run_id=run_id, state=DagRunState.RUNNING, run_after=DAY, **run_fields)
    fields = {"attempt_id": "1", "try_number": 1, "max_tries": 0, "started_at": datetime.now(UTC), **fields}
    return Assignment(code=code_of(path, "/home/ada/dags"), run=run, task_id=task_id, **fields)

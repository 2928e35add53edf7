"""`dag.test()`: one run in the calling process, on the engine's own rules, with no Ray and no database."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rayflow import extensions
from rayflow.conf import check_conf
from rayflow.errors import BadInput
from rayflow.protocol.work import Code, RunInfo
from rayflow.runtime.masked_streams import masked_streams
from rayflow.runtime.process import ProcessState, undo
from rayflow.runtime.runner import Runner
from rayflow.sdk.compile import to_spec
from rayflow.sdk.dag import DAG
from rayflow.secrets.backends import files_first
from rayflow.spec import DagSpec
from rayflow.states import DagRunState, DagRunType
from rayflow.testing.driver import Driver
from rayflow.testing.result import FinishedRun
from rayflow.timetables.base import plain_time

__all__ = ["FinishedRun", "run_dag"]

_NOW: Any = object()


def run_dag(
    dag: DAG,
    run_after: datetime | None = None,
    logical_date: datetime | None = _NOW,
    run_conf: Mapping[str, Any] | None = None,
    *,
    mark_success_pattern: str | re.Pattern[str] | None = None,
    execution_date: datetime | None = None,
    conn_file_path: str | None = None,
    variable_file_path: str | None = None,
    use_executor: bool = False,
) -> FinishedRun:
    """Run the DAG to its end, one task at a time. A failed run is returned, not raised.

    Tasks whose whole id matches `mark_success_pattern` succeed without running. Retries do not wait for their delay.
    The DAG's file is not executed again, so mocks hold, and tasks share its globals with the caller and each other.
    """
    if use_executor:
        raise BadInput("dag.test() does not support use_executor: use `rayflow run FILE`.")
    if not extensions.apply(dag):
        raise BadInput(f"A cluster policy leaves DAG {dag.dag_id!r} out.")
    if logical_date is _NOW:
        logical_date = execution_date or run_after or datetime.now(UTC)
    spec = to_spec(dag)
    info = manual_run(spec, logical_date, run_after, run_conf)
    folder, file = os.path.split(dag.fileloc)
    before = ProcessState(every_logger=False)
    runner = Runner(lambda code: Path(code.origin), live=dag)
    logging_setup = before.changes()
    try:
        driver = Driver(spec, Code(snapshot="", file=file, origin=folder), info, runner)
        with masked_streams(), files_first(variable_file_path, conn_file_path):
            return driver.run_to_end(None if mark_success_pattern is None else re.compile(mark_success_pattern))
    finally:
        undo(logging_setup)


def manual_run(
    spec: DagSpec, logical_date: datetime | None, run_after: datetime | None, conf: Mapping[str, Any] | None
) -> RunInfo:
    if conf is not None and not isinstance(conf, Mapping):
        raise BadInput(f"run_conf must be a dict, not a {type(conf).__name__}.")
    try:
        text = json.dumps(dict(conf or {}))
    except (TypeError, ValueError) as error:
        raise BadInput(f"run_conf must be JSON: {error}.") from None
    check_conf(spec, json.loads(text))
    now = datetime.now(UTC)
    run_after = plain_time(run_after or logical_date or now)
    return RunInfo(
        dag_id=spec.dag_id,
        run_id=f"manual__{run_after.isoformat()}",
        run_type=DagRunType.MANUAL,
        state=DagRunState.RUNNING,
        run_after=run_after,
        logical_date=plain_time(logical_date) if logical_date else None,
        queued_at=now,
        start_date=now,
        conf=text.encode(),
    )

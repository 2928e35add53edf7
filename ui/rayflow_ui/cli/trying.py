"""`rayflow dags test` and `tasks test`: `dag.test()` with the installation's variables and connections."""

import gc
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rayflow.errors import BadInput, NotFound
from rayflow.loading import load_file
from rayflow.protocol.work import Code, RunInfo
from rayflow.runtime.link import swap_process_link
from rayflow.runtime.masked_streams import masked_streams
from rayflow.runtime.runner import Runner
from rayflow.sdk.compile import to_spec
from rayflow.sdk.dag import DAG
from rayflow.spec import DagSpec, TaskSpec
from rayflow.states import DagRunState
from rayflow.testing import manual_run
from rayflow.testing.driver import Driver
from rayflow_storage import runs
from rayflow_ui.backend import Backend
from rayflow_ui.cli import layout, names, session
from rayflow_ui.cli.options import parse_time
from rayflow_ui.cli.stored_world import StoredSecrets, StoredWorld


@dataclass
class _Tried:
    dag: DAG
    code: Code
    secrets: StoredSecrets

    def driver(self, spec: DagSpec, info: RunInfo, stored_run: int | None = None) -> Driver:
        world = partial(StoredWorld, secrets=self.secrets, stored_run=stored_run)
        return Driver(spec, self.code, info, Runner(lambda code: Path(code.origin), live=self.dag), world)


def try_dag(
    dag_id: str, file: Path | None, logical_date: datetime, conf: dict[str, Any], passed_over: re.Pattern[str] | None
) -> bool:
    with _loaded(dag_id, file) as tried:
        spec = to_spec(tried.dag)
        driver = tried.driver(spec, manual_run(spec, logical_date, None, conf))
        return driver.run_to_end(passed_over).state is DagRunState.SUCCESS


def try_task(
    dag_id: str, task_id: str, file: Path | None, run: str | None, params: dict[str, Any], env: dict[str, str]
) -> bool:
    os.environ.update(env)
    with _loaded(dag_id, file) as tried:
        spec, when = to_spec(tried.dag), _run_or_date(tried.secrets.backend, dag_id, run)
        if isinstance(when, datetime):
            info, stored_run = manual_run(spec, when, None, params), None
        else:
            conf = manual_run(spec, None, None, json.loads(when.conf) | params).conf
            info, stored_run = replace(when.info(), state=DagRunState.RUNNING, end_date=None, conf=conf), when.key
        return tried.driver(_alone(spec, task_id), info, stored_run).run_to_end().state is DagRunState.SUCCESS


def _run_or_date(backend: Backend, dag_id: str, run: str | None) -> runs.RunRow | datetime:
    if run is None:
        return datetime.now(UTC)
    try:
        run_id = names.run_id(dag_id, run)
    except NotFound:
        with suppress(ValueError):
            return parse_time(run)
        raise
    with backend.database.read() as connection:
        return runs.get(connection, dag_id, run_id)


def _alone(spec: DagSpec, task_id: str) -> DagSpec:
    """A DAG of just this task, which runs once whatever its rule, dates and retries are."""
    task = next((each for each in spec.tasks if each.task_id == task_id), None)
    if task is None:
        raise NotFound(f"DAG {spec.dag_id!r} has no task {task_id!r}.")
    groups, group_id, is_mapped = {each.group_id: each for each in spec.groups}, task.group, task.expand is not None
    while group_id is not None:
        is_mapped, group_id = is_mapped or groups[group_id].expand is not None, groups[group_id].parent
    if is_mapped:
        raise BadInput(f"Task {task_id!r} is mapped, so it cannot run alone. Use `rayflow dags test`.")
    alone = TaskSpec(task_id=task_id, operator=task.operator, empty=task.empty)
    return DagSpec(dag_id=spec.dag_id, tasks=(alone,))


@contextmanager
def _loaded(dag_id: str, file: Path | None) -> Iterator[_Tried]:
    backend = session.backend("A test runs in this process, with the database's secrets")
    try:
        known = session.api().dags.get(dag_id)
    except NotFound:
        if file is None:
            raise NotFound(f"There is no DAG {dag_id!r} yet. Name its file with --dagfile-path.") from None
        known = None
    path = Path(os.path.abspath(file or (known and known.fileloc) or ""))
    if not path.is_file():
        raise BadInput(f"The file of DAG {dag_id!r} is not on this machine. Name a copy with --dagfile-path.")
    is_watched = known is not None and path == Path(known.fileloc)
    folder = Path(known.fileloc.removesuffix(known.relative_fileloc)) if known and is_watched else path.parent
    layout.adopt(folder)
    gc.set_threshold(700)  # Python's own, which the command had raised.
    secrets = StoredSecrets(backend, known.team_name if known else None)
    before = swap_process_link(secrets)
    try:
        with masked_streams():
            dags = load_file(path, folder).dags
            if dag_id not in dags:
                raise NotFound(f"{path} defines no DAG {dag_id!r}.")
            yield _Tried(
                dags[dag_id], Code(snapshot="", file=str(path.relative_to(folder)), origin=str(folder)), secrets
            )
    finally:
        swap_process_link(before)

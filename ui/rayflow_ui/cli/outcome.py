"""What `rayflow run` prints when the run is over: a record for scripts, and a summary for people."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import click
from sqlalchemy import Connection

from rayflow.client.display import instance_name, rows_of
from rayflow.client.terminal import COLOURS, harmless
from rayflow.protocol.work import BOOKKEEPING_KEYS, RETURN_KEY
from rayflow.spec import DagSpec
from rayflow.states import DagRunState, TaskInstanceState
from rayflow_storage import instances, logs, xcoms
from rayflow_storage.listings import instances as listing
from rayflow_storage.listings.instances import Counts, InstanceKey
from rayflow_storage.listings.paging import Page
from rayflow_storage.runs import RunRow
from rayflow_ui.backend import Backend
from rayflow_ui.cli.output import shown_log

_MAX_TASKS = 40
_MAX_FAILURES = 3  # Of one mapped task.
_MAX_RESULTS = 3
_MAX_RESULT_LENGTH = 200
_LOG_LINES = 15


def rejection(logical_date: datetime, conf: dict[str, Any]) -> dict[str, Any]:
    return _head(logical_date, conf, DagRunState.FAILED) | {"rejected": "ParamValidationError", "tasks": []}


def record(backend: Backend, run: RunRow) -> dict[str, Any]:
    pushed: defaultdict[tuple[str, int], dict[str, Any]] = defaultdict(dict)
    with backend.database.read() as connection:
        for row in listing.xcoms_of_run(connection, run.key):
            if not row.key.startswith(BOOKKEEPING_KEYS):
                pushed[row.task_id, row.map_index][row.key] = backend.plain(xcoms.value_of(row), masked=False)
        found = instances.find(connection, run.key, None)
    tasks = [
        {name: getattr(each, name) for name in ("task_id", "map_index", "state", "try_number")}
        | {"xcom": pushed[each.task_id, each.map_index]}
        for each in found
    ]
    assert run.logical_date
    return _head(run.logical_date, json.loads(run.conf), run.state) | {"tasks": tasks}


def _head(logical_date: datetime, conf: dict[str, Any], state: DagRunState) -> dict[str, Any]:
    return {"logical_date": logical_date.isoformat(), "conf": conf, "env": {}, "state": state}


def summary(backend: Backend, spec: DagSpec, run: RunRow) -> Iterator[str]:
    with backend.database.read() as connection:
        counts = listing.counts(connection, run.key)
        for task in spec.tasks:
            if failed := counts.get(task.task_id, {}).get(TaskInstanceState.FAILED):
                yield from _failures(backend, connection, run, task.task_id, failed)
        if lines := _log_tail(backend, connection, InstanceKey(run.key, logs.RUN_LOG, -1), 0):
            yield from (click.style("The DAG's callbacks", bold=True), textwrap.indent(lines, "  | "), "")
        shown = rows_of(_worth_showing(spec, counts), counts, {})
        id_width = max((len(row.task_id) for row in shown), default=0)
        state_width = max((len(row.text) for row in shown), default=0)
        for row in shown:
            state = click.style(row.text, fg=row.colour) + " " * (state_width - len(row.text))
            yield f"  {row.task_id:{id_width}}  {state}  {_results(backend, connection, run, row.task_id)}".rstrip()
    if hidden := len(counts) - len(shown):
        yield f"  and {hidden:,} more tasks"
    assert run.ended_at
    seconds = (run.ended_at - (run.started_at or run.queued_at)).total_seconds()
    verdict = click.style(run.state, fg=COLOURS[run.state], bold=True)
    yield f"{run.dag_id} {run.run_id}: {verdict} in {seconds:.2f} s"
    if run.error:
        yield harmless(run.error)


def _worth_showing(spec: DagSpec, counts: Counts) -> list[str]:
    """In the DAG's order. Of a large DAG, the tasks that failed and those that come last."""
    task_ids = [task.task_id for task in spec.tasks if task.task_id in counts]
    chosen = set(sorted(task_ids, key=lambda task_id: TaskInstanceState.FAILED in counts[task_id])[-_MAX_TASKS:])
    return [task_id for task_id in task_ids if task_id in chosen]


def _results(backend: Backend, connection: Connection, run: RunRow, task_id: str) -> str:
    rows, total = listing.xcom_page(connection, run.key, task_id, Page(_MAX_RESULTS), RETURN_KEY, None)
    if not rows:
        return ""
    found = xcoms.pull(connection, run.key, task_id, RETURN_KEY, [row.map_index for row in rows])
    texts = [
        value.preview or json.dumps(backend.plain(value), ensure_ascii=False) for _, value in sorted(found.items())
    ]
    text = harmless(", ".join(texts + ["..."] * (total > len(rows))))
    text = text if rows[0].map_index < 0 else f"[{text}]"
    return text if len(text) <= _MAX_RESULT_LENGTH else text[:_MAX_RESULT_LENGTH] + "..."


def _failures(backend: Backend, connection: Connection, run: RunRow, task_id: str, count: int) -> Iterator[str]:
    rows, _ = listing.page_of(connection, run.key, Page(_MAX_FAILURES), task_id, states=[TaskInstanceState.FAILED])
    for row in rows:
        if not row.try_number and run.error:
            continue  # It never started, and the run's error says why.
        name = instance_name(task_id, row.map_index)
        yield click.style(f"{name} failed" + (f" on try {row.try_number}" if row.try_number else ""), "red", bold=True)
        error = (row.error or "").strip()
        key = InstanceKey(run.key, task_id, row.map_index)
        if lines := _log_tail(backend, connection, key, row.try_number, without=error):
            yield textwrap.indent(lines, "  | ", lambda _: True)
        yield from (textwrap.indent(shown_log(error), "  "), "")
    if count > len(rows):
        yield from (f"{count - len(rows):,} more instances of {task_id} failed.", "")


def _log_tail(backend: Backend, connection: Connection, of: InstanceKey, try_number: int, without: str = "") -> str:
    """The last lines of a log, less the traceback that is shown beside them."""
    skip = max(listing.log_pieces(connection, of, try_number) - _LOG_LINES, 0)
    text = "".join(logs.read(connection, backend.files, *of, try_number, skip))
    lines = text.replace(without, "").strip().rsplit("\n", _LOG_LINES)[-_LOG_LINES:]
    return shown_log("\n".join(line[-2000:] for line in lines))

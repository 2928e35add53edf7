"""What a client asks while it waits for a run, and afterwards."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from pydantic import Field

from rayflow.errors import Unavailable
from rayflow.protocol import scratch_paths
from rayflow.protocol.work import Value
from rayflow.states import FINISHED, DagRunState
from rayflow_storage import teams, xcoms
from rayflow_storage.files import Files
from rayflow_storage.listings import instances
from rayflow_storage.listings.paging import Page
from rayflow_ui.operations.base import Model, chunks
from rayflow_ui.operations.caller import Caller, Forbidden, Role, reads
from rayflow_ui.operations.instances import RunView
from rayflow_ui.operations.why import Reason, why

_FAILURES_TOLD = 10
_PIECE = 4 * 2**20
_VALUES_AT_ONCE = 500


class Failure(Model):
    task_id: str
    map_index: int
    error: str | None


class Progress(Model):
    state: DagRunState
    is_over: bool = Field(description="It has ended, and its callbacks have run.")
    error: str | None
    queued_at: datetime
    tasks: dict[str, dict[str, int]] = Field(description="Instances by task and state, in the DAG's order.")
    waiting: list[Reason]
    failures: list[Failure] = Field(description=f"The first {_FAILURES_TOLD}.")


@reads(Role.VIEWER)
def get_progress(caller: Caller, dag_id: str, run_id: str) -> Progress:
    view = RunView.of(caller, dag_id, run_id)
    run = view.run
    with caller.read() as connection:
        is_over = run.ended_at is not None and instances.is_settled(connection, run.key)
        counts = instances.counts(connection, run.key)
        failed = []
        if any("failed" in states for states in counts.values()):
            first = Page(_FAILURES_TOLD, 0, ["end_date"])
            failed = list(instances.page_of(connection, run.key, first, states=["failed"])[0])
    waiting = []
    if run.ended_at is None:
        with suppress(Unavailable):  # The run goes on when the engine is back.
            waiting = why(caller, dag_id, run_id).waiting
    task_ids = (task.task_id for task in view.spec.tasks if task.task_id in counts)
    return Progress(
        state=run.state,
        is_over=is_over,
        error=run.error,
        queued_at=run.queued_at,
        tasks={each: {state or "waiting": count for state, count in counts[each].items()} for each in task_ids},
        waiting=waiting,
        failures=[Failure(task_id=row.task_id, map_index=row.map_index, error=row.error) for row in failed],
    )


@reads(Role.USER)
def read_result(caller: Caller, dag_id: str, run_id: str, task_id: str, key: str) -> Iterator[bytes]:
    """A line of JSON about the task. Then, if all of it has ended well, for each value a line and the stored bytes."""
    view = RunView.of(caller, dag_id, run_id)
    view.require_task(task_id)
    # Stored bytes cannot be masked, so they are for those whose own tasks could read any secret in them.
    if not caller.may_submit_code:
        raise Forbidden("Real results take the right to submit code. Without it, use client.xcoms.get().")
    with caller.read() as connection:
        owner = teams.owner_of(connection, dag_id)
        caller.require_team(owner.team if owner else None, f"DAG {dag_id!r}")
        states = instances.counts(connection, view.run.key).get(task_id, {})
        is_ready = states.keys() <= {"success", "skipped"}
        indexes = xcoms.indexes(connection, view.run.key, task_id, key) if is_ready else []
        first = instances.page_of(connection, view.run.key, Page(1, 0, ["map_index"]), task_id)[0]
        failed = instances.page_of(connection, view.run.key, Page(1, 0, ["end_date"]), task_id, ["failed"])[0]
    head = {
        "is_mapped": _is_mapped(view, task_id),
        # A task that expanded over nothing keeps one instance, with no index.
        "instances": sum(states.values()) if first and first[0].map_index >= 0 else 0,
        "is_ready": is_ready,
        "is_over": states.keys() <= FINISHED,
        "values": len(indexes),
        "failures": [{"task_id": task_id, "map_index": row.map_index, "error": row.error} for row in failed],
    }

    def stream() -> Iterator[bytes]:
        yield _line(head)
        for some in chunks(indexes, _VALUES_AT_ONCE):
            with caller.read() as connection:
                values = xcoms.pull(connection, view.run.key, task_id, key, some)
            small = bytearray()  # Each piece costs the server a change of threads.
            for index, value in sorted(values.items()):
                for piece in _stored(caller.backend.files, index, value):
                    if len(piece) == _PIECE or len(small) > _PIECE:
                        yield from (bytes(small), piece)
                        small.clear()
                    else:
                        small += piece
            yield bytes(small)

    return stream()


def _is_mapped(view: RunView, task_id: str) -> bool:
    task, groups = view.task(task_id), {group.group_id: group for group in view.spec.groups}
    group = groups.get(task.group or "")
    while group and not group.expand:
        group = groups.get(group.parent or "")
    return bool(task.expand or group)


def _stored(files: Files, map_index: int, value: Value) -> Iterator[bytes]:
    about = {"map_index": map_index, "format": value.format}
    if value.path is None:
        yield _line(about | {"size": len(value.data or b"")}) + (value.data or b"")
    elif not files.exists(value.path):
        yield _line(about | {"size": None, "is_scratch": scratch_paths.origin(value.path) is not None})
    else:
        yield _line(about | {"size": value.size})
        for start in range(0, value.size, _PIECE):
            yield files.read(value.path, start, min(start + _PIECE, value.size))


def _line(fields: object) -> bytes:
    return json.dumps(fields).encode() + b"\n"

"""Task instances, with their logs, XComs and questions for people."""

import json
from collections.abc import Iterator
from typing import Annotated

from fastapi import Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from rayflow_ui.api.routing import USER, V2, VIEWER, Caller, TheBackend, new_router
from rayflow_ui.operations import approvals, instances, outputs
from rayflow_ui.operations.base import Count, MapIndex

router = new_router(V2 + "/dags/{dag_id}/dagRuns/{dag_run_id}", "Task instances")

_TASK = "/taskInstances/{task_id}"


class LogLine(BaseModel):
    event: str


class Log(BaseModel):
    content: list[LogLine]
    continuation_token: str | None


@router.get("/taskInstances", dependencies=VIEWER)
def get_task_instances(
    backend: TheBackend, dag_id: str, dag_run_id: str, wanted: Annotated[instances.InstanceFilter, Query()]
) -> instances.Instances:
    return instances.list_instances(backend, dag_id, dag_run_id, wanted, wanted.task_id)


@router.get(_TASK, dependencies=VIEWER)
def get_task_instance(backend: TheBackend, dag_id: str, dag_run_id: str, task_id: str) -> instances.Instance:
    return instances.get_instance(backend, dag_id, dag_run_id, task_id, -1)


@router.get(_TASK + "/listMapped", dependencies=VIEWER)
def get_mapped_task_instances(
    backend: TheBackend, dag_id: str, dag_run_id: str, task_id: str, wanted: Annotated[instances.MappedFilter, Query()]
) -> instances.Instances:
    return instances.list_instances(backend, dag_id, dag_run_id, wanted, task_id)


@router.get(_TASK + "/logs/{try_number}", dependencies=VIEWER, response_model=Log)
def get_log(
    backend: TheBackend,
    dag_id: str,
    dag_run_id: str,
    task_id: str,
    try_number: Count,
    map_index: MapIndex = -1,
    token: Count = 0,
    full_content: bool = False,
) -> StreamingResponse:
    """All that the try has written so far. While it runs, pass `continuation_token` as `token` to get what follows."""
    skip = 0 if full_content else token
    pieces, goes_on = outputs.read_log(backend, dag_id, dag_run_id, task_id, map_index, try_number, skip)
    return StreamingResponse(_as_json(pieces, skip, goes_on), media_type="application/json")


def _as_json(pieces: Iterator[str], skip: int, goes_on: bool) -> Iterator[str]:
    """Write a `Log` without holding it all."""
    yield '{"content": ['
    comma, unfinished = "", list[str]()
    for piece in pieces:
        skip += 1
        whole, newline, rest = piece.rpartition("\n")
        if newline:
            yield comma + json.dumps([{"event": line} for line in "".join([*unfinished, whole]).split("\n")])[1:-1]
            comma, unfinished = ",", []
        unfinished.append(rest)
    if last := "".join(unfinished):
        yield comma + json.dumps({"event": last})
    yield f'], "continuation_token": {json.dumps(str(skip) if goes_on else None)}}}'


@router.get(_TASK + "/xcomEntries", dependencies=VIEWER)
def get_xcom_entries(
    backend: TheBackend, dag_id: str, dag_run_id: str, task_id: str, wanted: Annotated[outputs.XComFilter, Query()]
) -> outputs.XComs:
    return outputs.list_xcoms(backend, dag_id, dag_run_id, task_id, wanted)


@router.get(_TASK + "/xcomEntries/{xcom_key:path}", dependencies=VIEWER)
def get_xcom_entry(
    backend: TheBackend,
    dag_id: str,
    dag_run_id: str,
    task_id: str,
    xcom_key: str,
    map_index: MapIndex = -1,
    deserialize: bool = False,
    stringify: bool = False,
) -> outputs.XComWithValue:
    """The value is plain JSON with or without `deserialize`. A pickle is never loaded: it shows its type and shape."""
    found = outputs.get_xcom(backend, dag_id, dag_run_id, task_id, map_index, xcom_key)
    return found.model_copy(update={"value": str(found.value)}) if stringify else found


# After the routes that have a word in the place of the index.
@router.get(_TASK + "/{map_index}", dependencies=VIEWER)
def get_mapped_task_instance(
    backend: TheBackend, dag_id: str, dag_run_id: str, task_id: str, map_index: MapIndex
) -> instances.Instance:
    return instances.get_instance(backend, dag_id, dag_run_id, task_id, map_index)


@router.get("/hitlDetails", dependencies=VIEWER)
def get_hitl_details(
    backend: TheBackend, dag_id: str, dag_run_id: str, wanted: Annotated[approvals.ApprovalFilter, Query()]
) -> approvals.Approvals:
    """`~` stands for any DAG or run."""
    return approvals.list_approvals(backend, dag_id, dag_run_id, wanted)


@router.get(_TASK + "/{map_index}/hitlDetails", dependencies=VIEWER)
def get_hitl_detail(
    backend: TheBackend, dag_id: str, dag_run_id: str, task_id: str, map_index: MapIndex
) -> approvals.Approval:
    return approvals.get_approval(backend, dag_id, dag_run_id, task_id, map_index)


@router.patch(_TASK + "/{map_index}/hitlDetails", dependencies=USER)
def update_hitl_detail(
    backend: TheBackend,
    user: Caller,
    dag_id: str,
    dag_run_id: str,
    task_id: str,
    map_index: MapIndex,
    given: approvals.Answer,
) -> approvals.Answered:
    return approvals.answer(backend, dag_id, dag_run_id, task_id, map_index, given, user.name)

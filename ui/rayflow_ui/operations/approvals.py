"""Questions that tasks put to people, which Airflow calls human-in-the-loop details."""

from datetime import datetime
from functools import cache, partial
from typing import Any

from pydantic import BaseModel, Field

from rayflow.errors import NotFound
from rayflow_actors.commands import AnswerApproval
from rayflow_storage.listings import instances
from rayflow_storage.listings.paging import Record
from rayflow_ui.backend import Backend
from rayflow_ui.operations.base import Input, MapIndex, Paging
from rayflow_ui.operations.instances import Instance, RunView
from rayflow_ui.operations.runs import ANY, locate


class Person(BaseModel):
    id: str
    name: str


class Approval(BaseModel):
    task_instance: Instance
    created_at: datetime
    subject: str
    body: str | None = None
    options: list[str]
    defaults: list[str] | None = None
    multiple: bool = False
    params: dict[str, Any]
    assigned_users: list[Person]
    response_received: bool
    responded_by_user: Person | None = None
    responded_at: datetime | None = None
    chosen_options: list[str] | None = None
    params_input: dict[str, Any] = {}


class Approvals(BaseModel):
    hitl_details: list[Approval]
    total_entries: int


class ApprovalFilter(Paging):
    task_id: str | None = None
    map_index: MapIndex | None = None
    response_received: bool | None = None


class Answer(Input):
    chosen_options: list[str] = Field(min_length=1)
    params_input: dict[str, Any] | None = None


class Answered(BaseModel):
    responded_by: Person
    responded_at: datetime
    chosen_options: list[str]
    params_input: dict[str, Any] = {}


def list_approvals(backend: Backend, dag_id: str, run_id: str, wanted: ApprovalFilter) -> Approvals:
    if ANY not in (dag_id, run_id):
        locate(backend, dag_id, run_id)
    with backend.database.read() as connection:
        rows, total = instances.approval_page(
            connection,
            wanted.page,
            dag_id=None if dag_id == ANY else dag_id,
            run_id=None if run_id == ANY else run_id,
            task_id=wanted.task_id,
            map_index=wanted.map_index,
            answered=wanted.response_received,
        )
    view = cache(partial(RunView, backend))
    return Approvals(hitl_details=[_approval(view(row.dag_id, row.run_id), row) for row in rows], total_entries=total)


def get_approval(backend: Backend, dag_id: str, run_id: str, task_id: str, map_index: int) -> Approval:
    RunView(backend, dag_id, run_id).row(task_id, map_index)
    for found in list_approvals(
        backend, dag_id, run_id, ApprovalFilter(task_id=task_id, map_index=map_index)
    ).hitl_details:
        return found
    raise NotFound(f"Task {task_id!r} has asked nothing in this run.")


def answer(
    backend: Backend, dag_id: str, run_id: str, task_id: str, map_index: int, given: Answer, user: str
) -> Answered:
    command = AnswerApproval(
        dag_id=dag_id,
        run_id=run_id,
        task_id=task_id,
        map_index=map_index,
        chosen_options=tuple(given.chosen_options),
        params_input=given.params_input or {},
        user=user,
    )
    stored = backend.gateway.send(dag_id, command)
    return Answered.model_validate(stored | {"responded_by": _person(user)})


def _person(name: str) -> Person:
    return Person(id=name, name=name)


def _approval(view: RunView, row: Record) -> Approval:
    params = {
        name: {
            "value": param.get("default"),
            "description": param.get("description"),
            "schema": param.get("json_schema", {}),
        }
        for name, param in row.question.get("params", {}).items()
    }
    fields = {
        "task_instance": view.instance(row),
        "created_at": row.asked_at,
        "params": params,
        "assigned_users": [_person(name) for name in row.question.get("assigned_users", ())],
        "response_received": row.answer is not None,
    }
    return Approval.model_validate(row.question | (row.answer or {}) | fields)

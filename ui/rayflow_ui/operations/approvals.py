"""Questions that tasks put to people, which Airflow calls human-in-the-loop details."""

from datetime import datetime
from typing import Any

from pydantic import Field

from rayflow.errors import NotFound
from rayflow.sdk.masking import redact
from rayflow_actors.commands import AnswerApproval
from rayflow_storage.listings import instances
from rayflow_storage.listings.paging import Record
from rayflow_ui.operations.base import HugeList, Input, MapIndex, Model, Paging, Pattern, Private, counted
from rayflow_ui.operations.caller import Caller, Role, changes, reads
from rayflow_ui.operations.instances import Instance, RunView, States, as_states, choose_runs


class Person(Model):
    id: str
    name: str


class Approval(Model):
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


class Approvals(HugeList):
    hitl_details: list[Approval]


class ApprovalFilter(Paging):
    task_id: str | None = None
    map_index: MapIndex | None = None
    response_received: bool | None = None
    dag_id_pattern: Pattern | None = None
    state: States = Field(default=[], max_length=20)


class Answer(Input):
    chosen_options: list[str] = Field(min_length=1)
    params_input: Private[dict[str, Any] | None] = None


class Answered(Model):
    responded_by: Person
    responded_at: datetime
    chosen_options: list[str]
    params_input: dict[str, Any] = {}


@reads(Role.VIEWER)
def get_hitl_details(caller: Caller, dag_id: str, run_id: str, wanted: ApprovalFilter) -> Approvals:
    """`~` stands for any DAG or run."""
    of_runs = choose_runs(caller, dag_id, run_id, dag_id_pattern=wanted.dag_id_pattern).conditions(caller.sight)
    criteria = instances.Criteria(
        task_ids=None if wanted.task_id is None else [wanted.task_id],
        map_indexes=() if wanted.map_index is None else [wanted.map_index],
        states=as_states(wanted.state),
    )
    with caller.read() as connection:
        rows, total = instances.approval_page(connection, wanted.page, criteria, of_runs, wanted.response_received)
    views = RunView.by_key(caller, {row.run_key for row in rows})
    found = [_approval(views[row.run_key], row) for row in rows if row.run_key in views]
    return Approvals(hitl_details=found, **counted(total, wanted))


@reads(Role.VIEWER)
def get_hitl_detail(caller: Caller, dag_id: str, run_id: str, task_id: str, map_index: MapIndex) -> Approval:
    RunView.of(caller, dag_id, run_id).row(task_id, map_index)
    wanted = ApprovalFilter(task_id=task_id, map_index=map_index)
    for found in get_hitl_details(caller, dag_id, run_id, wanted).hitl_details:
        return found
    raise NotFound(f"Task {task_id!r} has asked nothing in this run.")


@changes(Role.USER)
def update_hitl_detail(
    caller: Caller, dag_id: str, run_id: str, task_id: str, map_index: MapIndex, given: Answer
) -> Answered:
    """Answer the question."""
    command = AnswerApproval(
        dag_id=dag_id,
        run_id=run_id,
        task_id=task_id,
        map_index=map_index,
        chosen_options=tuple(given.chosen_options),
        params_input=given.params_input or {},
        user=caller.name,
    )
    stored = caller.send(dag_id, command)
    return Answered.model_validate(stored | {"responded_by": _person(caller.name)})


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
        "params_input": redact((row.answer or {}).get("params_input", {})),
    }
    return Approval.model_validate(row.question | (row.answer or {}) | fields)

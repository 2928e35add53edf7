"""Why a task is not running."""

from contextlib import suppress

from pydantic import Field

from rayflow.errors import Conflict, NotFound
from rayflow_actors.commands import Waiting, Why
from rayflow_ui.operations.base import MapIndex, Model
from rayflow_ui.operations.caller import Caller, Role, reads
from rayflow_ui.operations.instances import RunView


class Reason(Model):
    task_id: str
    map_index: int
    reason: str
    stuck: bool = Field(description="It will not start unless someone changes the cluster or a pool.")


class Reasons(Model):
    waiting: list[Reason]


class Dependency(Model):
    name: str
    reason: str


class Dependencies(Model):
    dependencies: list[Dependency]


@reads(Role.VIEWER)
def why(
    caller: Caller, dag_id: str, run_id: str, task_id: str | None = None, map_index: MapIndex | None = None
) -> Reasons:
    """Rayflow's own. What each waiting task waits for. Without `map_index`, one instance speaks for its task."""
    view = RunView.of(caller, dag_id, run_id)
    if task_id is not None:
        view.require_task(task_id) if map_index is None else view.row(task_id, map_index)
    found: list[Waiting] = []
    if not view.run.ended_at:
        with suppress(NotFound, Conflict):  # It has just ended.
            question = Why(dag_id=dag_id, run_id=run_id, task_id=task_id, map_index=map_index)
            found = caller.backend.hasty_gateway.send(dag_id, question)
    return Reasons(waiting=[Reason.model_validate(each, from_attributes=True) for each in found])


@reads(Role.VIEWER)
def get_task_instance_dependencies(
    caller: Caller, dag_id: str, run_id: str, task_id: str, map_index: MapIndex = -1
) -> Dependencies:
    waiting = why(caller, dag_id, run_id, task_id, map_index).waiting
    return Dependencies(dependencies=[Dependency(name="Waiting", reason=each.reason) for each in waiting])

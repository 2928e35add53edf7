"""The checks that need a whole DAG. They run when a file is parsed, not each time a worker reads it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rayflow.conf import schema_fault
from rayflow.exceptions import AirflowException, DefinitionError, ParamValidationError
from rayflow.sdk.deadlines import DeadlineAlert
from rayflow.sdk.graph import topological_order
from rayflow.sdk.mapped import MappedOperator
from rayflow.sdk.settings import whole_number
from rayflow.states import TriggerRule

if TYPE_CHECKING:
    from rayflow.sdk.dag import DAG
    from rayflow.sdk.node import TaskNode

MAX_TAG_LENGTH = 100
_FAIL_FAST_RULES = (TriggerRule.ALL_SUCCESS, TriggerRule.ALL_DONE_SETUP_SUCCESS)


def validate(dag: DAG) -> list[TaskNode]:
    """Return the tasks in topological order, or raise `DefinitionError`."""
    order = topological_order(dag)
    with blaming(dag):
        _check_dag(dag)
    for task in order:
        try:
            _check_task(dag, task)
        except ValueError as error:
            raise fault(dag, task, error) from error
    return order


def fault(dag: DAG, task: TaskNode | None, error: Exception) -> DefinitionError:
    if task is None:
        return DefinitionError(f"DAG {dag.dag_id!r}: {error}", dag.fileloc, dag.line)
    return DefinitionError(
        f"Task {task.task_id!r} of DAG {dag.dag_id!r}: {error}", dag.fileloc, task._line_in_file or dag.line
    )


@contextmanager
def blaming(dag: DAG) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, AirflowException) as error:
        raise fault(dag, None, error) from error


def _check_dag(dag: DAG) -> None:
    timetable = dag.timetable
    timetable.validate()
    _check_schemas(dag.params)
    if timetable.can_be_scheduled:
        if dag.catchup and not (dag.start_date or any(task.start_date for task in dag.tasks)):
            raise ValueError("catchup=True needs a start_date.")
        try:
            dag.params.validate()
        except ParamValidationError as error:
            raise ValueError(f"it has a schedule, so each param needs a valid default. {error}") from None
    limit = timetable.active_runs_limit
    if limit is not None and dag.max_active_runs > limit:
        raise ValueError(f"its schedule needs max_active_runs={limit}.")
    if dag.max_active_tasks is not None:
        whole_number(1)("max_active_tasks", dag.max_active_tasks)
    for tag in dag.tags:
        if not isinstance(tag, str) or len(tag) > MAX_TAG_LENGTH:
            raise ValueError(f"a tag must be text of at most {MAX_TAG_LENGTH} characters, not {tag!r:.120}.")
    for alert in dag.deadline:
        if not isinstance(alert, DeadlineAlert):
            raise TypeError(f"deadline takes DeadlineAlerts, not {alert!r}.")


def _check_task(dag: DAG, task: TaskNode) -> None:
    rule = task.trigger_rule
    if task.is_setup and task.is_teardown:
        raise ValueError("it cannot be both a setup and a teardown.")
    if task.on_failure_fail_dagrun and not task.is_teardown:
        raise ValueError("on_failure_fail_dagrun is only for teardowns.")
    if dag.fail_fast and rule not in _FAIL_FAST_RULES:
        raise ValueError(f"with fail_fast=True, the trigger rule cannot be {rule}.")
    if rule != TriggerRule.ALL_SUCCESS and not task.is_teardown:
        for parent in task.upstream_list:
            if parent.is_setup:
                raise ValueError(f"it follows the setup {parent.task_id!r}, so its trigger rule must be all_success.")
    if rule == TriggerRule.ALWAYS:
        inputs = [group.expand_input for group in task.mapped_groups]
        inputs += [task.expand_input] if isinstance(task, MappedOperator) else []
        if any(expand_input.producers for expand_input in inputs):
            raise ValueError("it is mapped over a task's output, so it must wait and its rule cannot be always.")
    if task._task_params:
        _check_schemas(task.own_params)


def _check_schemas(params: Mapping[str, Any]) -> None:
    for name, param in params.items():
        if problem := schema_fault(param.schema):
            raise ValueError(f"the schema of param {name!r} is wrong: {problem}.")

"""Tasks that choose which of the tasks after them run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from rayflow.exceptions import AirflowException, DownstreamTasksSkipped
from rayflow.sdk.logging_mixin import LoggingMixin
from rayflow.sdk.node import TaskNode, levels
from rayflow.sdk.operator import BaseOperator

if TYPE_CHECKING:
    from rayflow.sdk.context import Context


class SkipMixin(LoggingMixin):
    """If there is anything to skip, these methods end the task by raising `DownstreamTasksSkipped`."""

    def skip(self, ti: Any, tasks: Iterable[Any]) -> None:
        if task_ids := [task.task_id for task in tasks if isinstance(task, TaskNode)]:
            raise DownstreamTasksSkipped(task_ids)

    def skip_all_except(self, ti: Any, branch_task_ids: str | Iterable[str] | None) -> None:
        """Skip the direct children that are neither chosen nor behind a chosen task. A group stands for its roots."""
        dag = ti.task.dag
        chosen: list[TaskNode] = []
        for name in _names(branch_task_ids):
            if not (isinstance(name, str) and (dag.has_task(name) or dag.has_task_group(name))):
                raise AirflowException(f"The branch chose {name!r}, which is no task or group of DAG {dag.dag_id!r}.")
            chosen += dag[name].roots
        followed = {task.task_id for level in (chosen, *levels(chosen, upstream=False)) for task in level}
        self.log.info("Following %s", ", ".join(task.task_id for task in chosen) or "no branch")
        self.skip(ti, [task for task in ti.task.downstream_list if task.task_id not in followed])


def _names(answer: Any) -> Iterable[Any]:
    if answer is None:
        return ()
    return answer if isinstance(answer, Iterable) and not isinstance(answer, str) else (answer,)


class BranchMixIn(SkipMixin):
    def do_branch(self, context: Context, branches_to_execute: Any) -> Any:
        self.skip_all_except(context["ti"], branches_to_execute)
        return branches_to_execute


class BaseBranchOperator(BaseOperator, BranchMixIn):
    def choose_branch(self, context: Context) -> str | Iterable[str] | None:
        """Return the ids of the tasks or groups to follow."""
        raise NotImplementedError(f"{type(self).__name__} has no choose_branch method.")

    def execute(self, context: Context) -> Any:
        return self.do_branch(context, self.choose_branch(context))

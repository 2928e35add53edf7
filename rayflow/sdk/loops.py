"""`group.loop(...)`. A run's tasks are fixed when it starts, so every iteration is laid out, each ending in a gate.

The gate that says stop skips all later iterations. The task `done` then stands for the whole loop.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rayflow.exceptions import AirflowFailException, AirflowSkipException, DownstreamTasksSkipped
from rayflow.sdk.defaults import MergedDefaults
from rayflow.sdk.operator import BaseOperator
from rayflow.sdk.signatures import determine_kwargs
from rayflow.sdk.task_group import TaskGroup
from rayflow.states import TriggerRule

if TYPE_CHECKING:
    from rayflow.sdk.context import Context
    from rayflow.sdk.node import TaskNode

MAX_ITERATIONS = 1000
STOP_KEY = "stop"


@dataclass(frozen=True)
class LoopDecision:
    stop: bool
    reason: str | None = None


class Loop(TaskGroup):
    def __init__(
        self, body: Callable[[], Any], max_iterations: int, until: Callable[..., Any] | None, options: Mapping[str, Any]
    ) -> None:
        if type(max_iterations) is not int or not 1 <= max_iterations <= MAX_ITERATIONS:
            raise ValueError(f"max_iterations must be a number from 1 to {MAX_ITERATIONS}, not {max_iterations!r}.")
        super().__init__(**options)
        if self.iteration or self.mapped_groups:
            raise ValueError("A loop cannot be inside another loop or a mapped group.")
        self.max_iterations = max_iterations
        self.until = until
        self.iterations: list[Iteration] = []
        for _ in range(max_iterations):
            self.iterations.append(Iteration(self, body))
        rule = TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS
        done = LoopEndOperator(
            task_id="done", trigger_rule=rule, task_group=self, default_args=MergedDefaults(), dag=self.dag
        )
        done.set_upstream([iteration.gate for iteration in self.iterations])
        self.dag.loops.append(self)

    def prepare(self, task: TaskNode, context: Context) -> None:
        """Give an attempt its `loop`, and let `xcom_pull` take the ids that the body's tasks have in Airflow."""
        own = task.task_group.iteration if task.task_group else None
        inside = own if own is not None and own.loop is self else None
        if inside is not None:
            context["loop"] = LoopContext(inside, context)

        def translate(task_id: str) -> str:
            name = task_id.removeprefix(self.prefix)
            if self.dag.has_task(task_id) or not self.dag.has_task(self.iterations[0].child_id(name)):
                return task_id
            if inside is None:
                raise AirflowFailException(f"Name the iteration too, as in {self.iterations[0].child_id(name)!r}.")
            return inside.child_id(name)

        pull = context["ti"].xcom_pull

        def xcom_pull(task_ids: Any = None, *args: Any, **kwargs: Any) -> Any:
            if task_ids is not None:
                task_ids = translate(task_ids) if isinstance(task_ids, str) else [*map(translate, task_ids)]
            return pull(task_ids, *args, **kwargs)

        context["ti"].xcom_pull = xcom_pull


class Iteration(TaskGroup):
    gate: LoopGateOperator

    def __init__(self, loop: Loop, body: Callable[[], Any]) -> None:
        self.loop = loop
        self.index = len(loop.iterations) + 1
        self.before = loop.iterations[-1] if loop.iterations else None
        super().__init__(f"iteration_{self.index}", parent_group=loop)
        self.iteration = self
        with self:
            body()
        if len(ends := self.get_leaves()) != 1:
            raise ValueError(f"The body of a loop must end in one task, but this one ends in {len(ends)}.")
        self.terminal = ends[0]
        for task in self:
            if task.trigger_rule == TriggerRule.ALWAYS:
                raise ValueError(f"Task {task.task_id!r} is in a loop, so its trigger rule cannot be always.")
            if self.before is not None and task.trigger_rule != TriggerRule.ALL_SUCCESS:
                task._pre_execute_hook = functools.partial(_only_if_reached, self.before.gate, task._pre_execute_hook)
        self.gate = LoopGateOperator(task_id=self.dag.unused_id("gate", self), task_group=self)
        self.gate.trigger_rule = TriggerRule.ALL_SUCCESS
        self.terminal.set_downstream(self.gate)
        if self.before is not None:
            self.before.gate.set_downstream(self)


def _stopped(gate_id: str, context: Context) -> bool | None:
    """None if the gate did not decide."""
    answer: bool | None = context["ti"].pull_one(gate_id, STOP_KEY, (), None)
    return answer


def _only_if_reached(gate: TaskNode, hook: Callable[[Context], Any] | None, context: Context) -> None:
    """A rule such as all_done would also fire in the iterations after one that failed."""
    if _stopped(gate.task_id, context) is not False:
        raise AirflowSkipException("The loop did not reach this iteration.")
    if hook is not None:
        hook(context)


class LoopContext:
    """`loop` in the context of a loop's tasks. Iterations count from 1."""

    def __init__(self, iteration: Iteration, context: Context) -> None:
        self.index = iteration.index
        self.max_iterations = iteration.loop.max_iterations
        self._iteration = iteration
        self._context = context

    @property
    def result(self) -> Any:
        return self._iteration.terminal.output.resolve(self._context)

    @property
    def previous(self) -> Any:
        before = self._iteration.before
        return None if before is None else before.terminal.output.resolve(self._context)


class LoopGateOperator(BaseOperator):
    def execute(self, context: Context) -> None:
        assert self.task_group is not None and self.task_group.iteration is not None
        loop, index = self.task_group.iteration.loop, self.task_group.iteration.index
        is_last = index == loop.max_iterations
        answer = is_last if loop.until is None else loop.until(**determine_kwargs(loop.until, (), context))
        decision = answer if isinstance(answer, LoopDecision) else LoopDecision(answer)
        if not isinstance(decision.stop, bool):
            raise AirflowFailException(f"until must return a bool or a LoopDecision, not {answer!r:.200}.")
        if decision.reason:
            self.log.info("%s", decision.reason)
        if is_last and not decision.stop:
            raise AirflowFailException(f"The loop's condition is still false after {index} iterations.")
        context["ti"].xcom_push(STOP_KEY, decision.stop)
        if decision.stop and not is_last:
            raise DownstreamTasksSkipped(task.task_id for later in loop.iterations[index:] for task in later)


class LoopEndOperator(BaseOperator):
    def execute(self, context: Context) -> None:
        assert isinstance(self.task_group, Loop)
        if not any(_stopped(iteration.gate.task_id, context) for iteration in self.task_group.iterations):
            raise AirflowSkipException("An iteration was skipped before the loop could end.")

"""`ti`: the task instance as its own code sees it."""

from __future__ import annotations

import logging
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple, NoReturn

from rayflow.protocol.ml import FindFreshStart, Upstream
from rayflow.protocol.requests import FindInstances, FindRuns, FindTasks, InstanceInfo, ListXComs, PushXCom
from rayflow.protocol.work import RETURN_KEY, Assignment, RunInfo
from rayflow.runtime.dag_run import DagRun, FoundInstance, page_of
from rayflow.runtime.link import current_link
from rayflow.runtime.xcoms import MAY_START_EARLY, MapPath, XComs
from rayflow.states import TaskInstanceState

_EVERY: Any = object()
_OF_THE_TASK = {
    "executor_config",
    "operator_name",
    "pool",
    "pool_slots",
    "priority_weight",
    "queue",
    "task_display_name",
}


class TaskInstanceKey(NamedTuple):
    dag_id: str
    task_id: str
    run_id: str
    try_number: int = 1
    map_index: int = -1


class TaskInstance:
    state: TaskInstanceState | None = TaskInstanceState.RUNNING
    end_date: datetime | None = None
    rendered_map_index: str | None = None
    external_executor_id = queued_by_job_id = None
    test_mode = False
    pauses = 0
    has_used_checkpoints = False
    pause: Callable[[datetime], None]  # Wait until then, perhaps by giving the worker up.
    context: Any

    def __init__(self, assignment: Assignment, task: Any, xcoms: XComs) -> None:
        self.id = assignment.attempt_id
        self.dag_id = assignment.run.dag_id
        self.run_id = assignment.run.run_id
        self.task_id = assignment.task_id
        self.map_index = assignment.map_index
        self.map_path = assignment.map_path
        self.try_number = assignment.try_number
        self.max_tries = assignment.max_tries
        self.start_date = assignment.started_at
        self.reschedules = assignment.reschedules
        self.dag_run = DagRun(assignment.run)
        self.task = task
        self._dag = task.dag
        self._snapshot = assignment.code.snapshot
        self._xcoms = xcoms

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_THE_TASK:
            raise AttributeError(f"ti has no attribute {name!r}")
        return getattr(self.task, name)

    def __repr__(self) -> str:
        place = f" map_index={self.map_index}" if self.map_index >= 0 else ""
        return f"<TaskInstance: {self.dag_id}.{self.task_id} {self.run_id}{place} [{self.state}]>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("ti works only inside its own attempt. Pass on the values that you need from it.")

    def __copy__(self) -> TaskInstance:
        return self

    def __deepcopy__(self, memo: object) -> TaskInstance:
        return self

    # XComs

    def xcom_push(self, key: str, value: Any) -> None:
        self._xcoms.push(key, value)

    def xcom_delete(self, key: str) -> None:
        self._xcoms.link.call(PushXCom(key=key, value=None))

    def xcom_pull(
        self,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str = RETURN_KEY,
        include_prior_dates: bool = False,
        *,
        map_indexes: int | Iterable[int] | None = _EVERY,
        default: Any = None,
        run_id: str | None = None,
    ) -> Any:
        """Read XComs, by default this task's own. As in Airflow, `default` counts only beside `map_indexes`."""
        one_task = task_ids is None or isinstance(task_ids, str)
        ids = [self.task_id] if task_ids is None else [task_ids] if isinstance(task_ids, str) else list(task_ids)
        where = {"dag_id": dag_id, "run_id": run_id, "include_prior_dates": include_prior_dates}
        if map_indexes is _EVERY and one_task and self._dag.airflow2:
            return self._pull_as_airflow_2(ids[0] if task_ids else None, key, where, default)
        if map_indexes is _EVERY:
            found = [value for task_id in ids for value in self.pull_every(task_id, key, where) or [None]]
            # A mapped group gives a list even for one item, so that the shape does not depend on the data.
            listed = len(found) == 1 and found[0] is not None and self._is_in_mapped_group(ids[0], dag_id)
            return found[0] if one_task and len(found) == 1 and not listed else found
        one_index = map_indexes is None or isinstance(map_indexes, int)
        indexes = [-1] if map_indexes is None else [map_indexes] if isinstance(map_indexes, int) else list(map_indexes)
        pulled = [self._xcoms.pull(task_id, key, indexes, **where) for task_id in ids]
        found = [default if each.get(index) is None else each[index] for each in pulled for index in indexes]
        return found[0] if one_task and one_index else found

    async def axcom_push(self, key: str, value: Any) -> None:
        self.xcom_push(key, value)

    async def axcom_pull(self, *args: Any, **kwargs: Any) -> Any:
        return self.xcom_pull(*args, **kwargs)

    def pull_one(self, task_id: str, key: str, within: MapPath, default: Any) -> Any:
        return self._xcoms.one(task_id, key, within, default)

    def pull_many(self, task_id: str, key: str, within: MapPath) -> Sequence[Any]:
        return self._xcoms.many(task_id, key, within)

    def pull_items(self, task_id: str, key: str, within: MapPath) -> Sequence[Any]:
        return self._xcoms.items(task_id, key, within)

    def without_loading(self) -> TaskInstance:
        """A twin that gives an `Unloaded` for each large XCom whose digest is known."""
        twin = object.__new__(TaskInstance)
        vars(twin).update(vars(self), _xcoms=self._xcoms.without_loading())
        return twin

    def _pull_as_airflow_2(self, task_id: str | None, key: str, where: dict[str, Any], default: Any) -> Any:
        """With no task named, any could have pushed the key: the nearest one before this is taken."""
        me = self._dag.task_dict[self.task_id]
        for name in [task_id] if task_id else [task.task_id for task in (me, *me.get_flat_relatives(upstream=True))]:
            producer = self._producer(name, where["dag_id"])
            if task_id is None and name == self.task_id:
                if own := self._xcoms.pull(name, key, (self.map_index,), **where):
                    return own[self.map_index]
            elif found := self.pull_every(name, key, where):
                return found if len(found) > 1 or (producer is not None and producer.mapping_depth) else found[0]
        return default

    def pull_every(self, task_id: str, key: str, where: dict[str, Any]) -> list[Any]:
        producer = self._producer(task_id, where["dag_id"])
        if producer is None or not producer.mapping_depth:
            found = self._xcoms.pull(task_id, key, (-1,), **where)
            if found or producer is not None:
                return list(found.values())
        indexes = self._xcoms.link.call(
            ListXComs(task_id=task_id, key=key, dag_id=where["dag_id"], run_id=where["run_id"])
        )
        return list(self._xcoms.pull(task_id, key, indexes, **where).values())

    def _producer(self, task_id: str, dag_id: str | None) -> Any:
        return self._dag.task_dict.get(task_id) if dag_id in (None, self.dag_id) else None

    def _is_in_mapped_group(self, task_id: str, dag_id: str | None) -> bool:
        producer = self._producer(task_id, dag_id)
        return producer is not None and bool(producer.mapping_depth > producer.is_mapped)

    # About itself

    @property
    def key(self) -> TaskInstanceKey:
        return TaskInstanceKey(self.dag_id, self.task_id, self.run_id, self.try_number, self.map_index)

    @property
    def logical_date(self) -> Any:
        return self.dag_run.logical_date

    execution_date = logical_date

    @property
    def duration(self) -> float | None:
        return None if self.end_date is None else (self.end_date - self.start_date).total_seconds()

    @property
    def is_mapped(self) -> bool:
        return bool(self._dag.task_dict[self.task_id].is_mapped)

    @property
    def operator(self) -> str:
        return str(self.task.task_type)

    @property
    def hostname(self) -> str:
        return socket.gethostname()

    @property
    def log(self) -> logging.Logger:
        return logging.getLogger("airflow.task")

    @property
    def log_url(self) -> str:
        return page_of(self)

    mark_success_url = log_url

    def current_state(self) -> TaskInstanceState | None:
        return self.state

    def is_eligible_to_retry(self) -> bool:
        return self.try_number <= self.max_tries

    def checkpoint_url(self) -> str:
        """It changes once the task has succeeded, when a task just before it has run again, and with the code."""
        me, before = self._dag.task_dict[self.task_id], []
        for task in me.upstream_list:
            shared = len(set(task.mapped_groups) & set(me.mapped_groups))  # Their other items go their own ways.
            before.append(
                Upstream(task_id=task.task_id, items=self.map_path[:shared], is_nested=task.mapping_depth > 1)
            )
        self.has_used_checkpoints = True
        request = FindFreshStart(
            task_id=self.task_id,
            map_index=self.map_index,
            upstream=tuple(before),
            starts_early=me.trigger_rule in MAY_START_EARLY,
        )
        return f"{self._xcoms.checkpoint_url}/{self._xcoms.link.call(request)}-{self._snapshot[:16]}"

    def get_template_context(self) -> Any:
        return self.context

    def get_dagrun(self) -> DagRun:
        return self.dag_run

    def get_first_reschedule_date(self, context: object = None) -> datetime | None:
        return self.start_date if self.reschedules else None

    # About others

    def get_previous_dagrun(self, state: str | None = None) -> DagRun | None:
        return self.dag_run.get_previous_dagrun(state)

    def get_previous_ti(
        self, state: str | None = None, logical_date: datetime | None = None, map_index: int = -1
    ) -> FoundInstance | None:
        for run in self._xcoms.link.call(FindRuns(dag_id=self.dag_id, before=logical_date or self.logical_date)):
            instance = DagRun(run).get_task_instance(self.task_id, map_index)
            if instance and run.run_id != self.run_id and state in (None, instance.state):
                return instance
        return None

    @staticmethod
    def get_dagrun_state(dag_id: str, run_id: str) -> str:
        if not (found := _runs(dag_id, run_ids=[run_id])):
            raise LookupError(f"DAG {dag_id!r} has no run {run_id!r}.")
        return found[0].state

    @staticmethod
    def get_dr_count(dag_id: str, states: Sequence[str] | None = None, **filters: Any) -> int:
        return sum(not states or run.state in states for run in _runs(dag_id, **filters))

    @staticmethod
    def get_ti_count(dag_id: str, states: Sequence[str] | None = None, **filters: Any) -> int:
        return sum(not states or instance.state in states for _, instance in _instances(dag_id, **filters))

    @staticmethod
    def get_task_states(dag_id: str, **filters: Any) -> dict[str, dict[str, str | None]]:
        states: dict[str, dict[str, str | None]] = {}
        for run_id, each in _instances(dag_id, **filters):
            name = each.task_id if each.map_index < 0 else f"{each.task_id}_{each.map_index}"
            states.setdefault(run_id, {})[name] = each.state
        return states


def _runs(dag_id: str, logical_dates: Sequence[datetime] = (), run_ids: Sequence[str] = ()) -> list[RunInfo]:
    dates, ids = tuple(logical_dates or ()) or None, tuple(run_ids or ()) or None
    return current_link().call(FindRuns(dag_id=dag_id, logical_dates=dates, run_ids=ids))


def _instances(
    dag_id: str,
    map_index: int | None = None,
    task_ids: Sequence[str] | None = None,
    task_group_id: str | None = None,
    **run_filters: Any,
) -> Iterator[tuple[str, InstanceInfo]]:
    link = current_link()
    if task_group_id is not None:
        task_ids = [*(task_ids or ()), *link.call(FindTasks(dag_id=dag_id, group_id=task_group_id))]
    for run in _runs(dag_id, **run_filters):
        request = FindInstances(dag_id=dag_id, run_id=run.run_id, task_ids=tuple(task_ids) if task_ids else None)
        yield from ((run.run_id, each) for each in link.call(request) if map_index in (None, each.map_index))

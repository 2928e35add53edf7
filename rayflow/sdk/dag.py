"""`DAG` and `@dag`."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime, timedelta
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from rayflow.exceptions import DuplicateTaskIdFound, NodeNotFound, TaskNotFound
from rayflow.sdk import timezone
from rayflow.sdk.assets import AssetAll
from rayflow.sdk.building import building
from rayflow.sdk.configuration import conf
from rayflow.sdk.graph import topological_order
from rayflow.sdk.node import TaskNode
from rayflow.sdk.params import DagParam, ParamsDict
from rayflow.sdk.postponing import Contents, Postponed
from rayflow.sdk.resources import read_requests
from rayflow.sdk.settings import callables, duration, refused, whole_number
from rayflow.sdk.task_group import TaskGroup
from rayflow.sdk.types import NOTSET, as_list, unknown_arguments, validate_key

if TYPE_CHECKING:
    from jinja2 import Environment

    from rayflow.sdk.deadlines import DeadlineAlert
    from rayflow.sdk.loops import Loop

_RENAMED = {"concurrency": "max_active_tasks", "fail_stop": "fail_fast"}  # From Airflow 2.
_LOOKS = ("default_view", "orientation", "owner_links")  # They change only how Airflow's own pages look.
_REFUSED = {
    "access_control": refused("leave it out; roles apply to all DAGs"),
    "allowed_run_types": refused("leave it out, and check dag_run.run_type in a first task"),
    "disable_bundle_versioning": refused("leave it out; a run keeps the code that it started with", False),
    "rerun_with_latest_version": refused("leave it out, and choose the version when you clear a run", False),
}


class DAG:
    """Tasks, their edges and a schedule. Workers build it anew for each run, so what can wait is left to `validate`."""

    _behind: Postponed | None = None
    if not TYPE_CHECKING:
        task_dict, task_group_dict = Contents(), Contents()

    def __init__(
        self,
        dag_id: str,
        description: str | None = None,
        *,
        schedule: Any = NOTSET,
        schedule_interval: Any = NOTSET,
        timetable: Any = NOTSET,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
        catchup: bool | None = None,
        default_args: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        max_active_tasks: int | None = None,
        max_active_runs: int | None = None,
        max_consecutive_failed_dag_runs: int | None = None,
        dagrun_timeout: timedelta | None = None,
        fail_fast: bool = False,
        deadline: DeadlineAlert | list[DeadlineAlert] | None = None,
        on_success_callback: Any = None,
        on_failure_callback: Any = None,
        sla_miss_callback: Any = None,
        template_searchpath: str | Iterable[str] | None = None,
        template_undefined: Any = None,
        user_defined_macros: dict[str, Any] | None = None,
        user_defined_filters: dict[str, Any] | None = None,
        jinja_environment_kwargs: dict[str, Any] | None = None,
        render_template_as_native_obj: bool = False,
        is_paused_upon_creation: bool | None = None,
        dag_display_name: str | None = None,
        doc_md: str | None = None,
        tags: Collection[str] | None = None,
        auto_register: bool = True,
        runtime_env: dict[str, Any] | None = None,
        **others: Any,
    ) -> None:
        validate_key(dag_id)
        self.dag_id = dag_id
        self.fileloc = building.current_file()
        self.line = building.current_line(self.fileloc)
        self.description = description
        self.dag_display_name = dag_display_name or dag_id
        self.doc_md = doc_md
        self.tags = set(as_list(tags))
        self.owner_links: dict[str, str] = {}
        self.auto_register = auto_register
        self.is_paused_upon_creation = is_paused_upon_creation

        if default_args is not None and not isinstance(default_args, Mapping):
            raise TypeError(f"default_args must be a dict, not {type(default_args).__name__}.")
        self.default_args = dict(default_args or {})
        self.params = ParamsDict(params)
        self.params.update(ParamsDict(self.default_args.pop("params", None)))

        schedules = [value for value in (schedule, schedule_interval, timetable) if value is not NOTSET]
        if len(schedules) > 1:
            raise TypeError("Give only one of schedule, schedule_interval and timetable.")
        self.schedule = schedules[0] if schedules else None
        self.airflow2 = schedule_interval is not NOTSET  # It keeps Airflow 2's data intervals and context.
        self._set_dates(start_date, end_date)
        self.catchup = conf.getboolean("scheduler", "catchup_by_default") if catchup is None else bool(catchup)

        self.max_active_tasks = max_active_tasks
        self.max_active_runs = _limit("max_active_runs", max_active_runs)
        self.max_consecutive_failed_dag_runs = _limit(
            "max_consecutive_failed_dag_runs", max_consecutive_failed_dag_runs
        )
        self.dagrun_timeout = None if dagrun_timeout is None else duration("dagrun_timeout", dagrun_timeout)
        self.fail_fast = fail_fast
        self.runtime_env = None if runtime_env is None else read_requests({"runtime_env": runtime_env})["runtime_env"]
        self.deadline = as_list(deadline)
        self.on_success_callback = callables("on_success_callback", on_success_callback)
        self.on_failure_callback = callables("on_failure_callback", on_failure_callback)
        self.sla_miss_callback = callables("sla_miss_callback", sla_miss_callback)
        self.on_running_callback: list[Callable[..., Any]] = []  # Listeners put theirs here.

        self.template_searchpath = [os.fspath(folder) for folder in as_list(template_searchpath)] or None
        self.template_undefined = template_undefined
        self.user_defined_macros = user_defined_macros
        self.user_defined_filters = user_defined_filters
        self.jinja_environment_kwargs = jinja_environment_kwargs
        self.render_template_as_native_obj = render_template_as_native_obj
        self._environments: dict[bool, Environment] = {}
        self._take(others)

        self.task_dict: dict[str, TaskNode] = {}
        self.task_group_dict: dict[str, TaskGroup] = {}
        self.loops: list[Loop] = []
        self.edge_info: dict[str, dict[str, dict[str, str]]] = {}
        self._suffixes: dict[str, int] = {}  # The highest N among the ids "name__N", by name.
        self.task_group = TaskGroup(None, dag=self)

    def _set_dates(self, start_date: datetime | None, end_date: datetime | None) -> None:
        start = timezone.date_argument("start_date", start_date or self.default_args.get("start_date"))
        self.timezone = (start and start.timezone) or timezone.default_timezone()
        self.start_date = timezone.convert_to_utc(start)
        self.end_date = timezone.convert_to_utc(timezone.date_argument("end_date", end_date, self.timezone))
        for name in self.default_args.keys() & {"start_date", "end_date"}:
            date = timezone.date_argument(name, self.default_args[name], self.timezone)
            self.default_args[name] = timezone.convert_to_utc(date)

    def _take(self, others: Mapping[str, Any]) -> None:
        for name, value in others.items():
            if name in _RENAMED or name in _LOOKS:
                setattr(self, _RENAMED.get(name, name), value)
            elif name not in _REFUSED:
                raise unknown_arguments("DAG", [name], inspect.signature(DAG).parameters)
            elif value is not None:
                _REFUSED[name](name, value)

    def __enter__(self) -> Self:
        building.dags.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        building.dags.pop()
        if self.auto_register and building.file is not None:
            building.registered.append(self)

    def __getstate__(self) -> dict[str, Any]:
        if self._behind:
            self._behind.catch_up()
        return vars(self)

    def __repr__(self) -> str:
        return f"<DAG: {self.dag_id}>"

    def __getitem__(self, node_id: str) -> TaskNode | TaskGroup:
        if (node := self.task_dict.get(node_id) or self.task_group_dict.get(node_id)) is None:
            raise NodeNotFound(f"DAG {self.dag_id!r} has no task or group {node_id!r}.")
        return node

    @functools.cached_property
    def timetable(self) -> Any:
        from rayflow.timetables.create import timetable_for

        schedule = self.schedule
        if isinstance(schedule, list | tuple):
            schedule = AssetAll(*schedule) if schedule else None
        elif isinstance(schedule, set | frozenset):
            schedule = AssetAll(*sorted(schedule, key=repr))
        option = "create_cron_data_intervals" if isinstance(schedule, str) else "create_delta_data_intervals"
        intervals = self.airflow2 or conf.getboolean("scheduler", option)
        return timetable_for(schedule, self.timezone, data_intervals=intervals)

    @property
    def schedule_interval(self) -> Any:
        return self.schedule

    def following_schedule(self, dttm: datetime) -> datetime | None:
        """Airflow 2's: the schedule's first tick after a time."""
        from rayflow.timetables.base import DataInterval, TimeRestriction, in_utc

        after = in_utc(dttm)
        last, unbounded = DataInterval.exact(after), TimeRestriction(None, None, catchup=True)
        info = self.timetable.next_dagrun_info(last_automated_data_interval=last, restriction=unbounded)
        return next((tick for tick in info.data_interval if tick > after), None) if info else None

    @property
    def folder(self) -> str:
        return os.path.dirname(self.fileloc)

    @property
    def owner(self) -> str:
        return ", ".join(sorted({task.owner for task in self.tasks}))

    @property
    def tasks(self) -> list[TaskNode]:
        return list(self.task_dict.values())

    @property
    def task_ids(self) -> list[str]:
        return list(self.task_dict)

    @property
    def roots(self) -> list[TaskNode]:
        return [task for task in self.tasks if not task.upstream_task_ids]

    @property
    def leaves(self) -> list[TaskNode]:
        return [task for task in self.tasks if not task.downstream_task_ids]

    @property
    def teardowns(self) -> list[TaskNode]:
        return [task for task in self.tasks if task.is_teardown]

    @property
    def task(self) -> Any:
        """`@dag.task`, for a DAG that is not open in a `with` block."""
        from rayflow.sdk.decorators import task

        return functools.partial(task, dag=self)

    def param(self, name: str, default: Any = NOTSET) -> DagParam:
        return DagParam(self, name, default)

    def has_task(self, task_id: str) -> bool:
        return task_id in self.task_dict

    def has_task_group(self, task_group_id: str) -> bool:
        return task_group_id in self.task_group_dict

    def get_task(self, task_id: str) -> TaskNode:
        if task_id not in self.task_dict:
            raise TaskNotFound(f"DAG {self.dag_id!r} has no task {task_id!r}.")
        return self.task_dict[task_id]

    def add_task(self, task: TaskNode) -> None:
        if task._dag is None:
            self._adopt(task, building.place(self, None)[1] or self.task_group)
        elif task._dag is not self:
            raise ValueError(f"Task {task.task_id!r} is in DAG {task.dag_id!r} already.")

    def add_tasks(self, tasks: Iterable[TaskNode]) -> None:
        for task in tasks:
            self.add_task(task)

    def set_dependency(self, upstream_task_id: str, downstream_task_id: str) -> None:
        self.get_task(upstream_task_id).set_downstream(self.get_task(downstream_task_id))

    def get_edge_info(self, upstream_task_id: str, downstream_task_id: str) -> dict[str, str]:
        return self.edge_info.get(upstream_task_id, {}).get(downstream_task_id, {})

    def set_edge_info(self, upstream_task_id: str, downstream_task_id: str, info: dict[str, str]) -> None:
        self.edge_info.setdefault(upstream_task_id, {})[downstream_task_id] = info

    def unused_id(self, name: str, group: TaskGroup, *, for_group: bool = False) -> str:
        """`name`, or `name__N` if the group has that name already."""
        if not self._has(group.child_id(name)):
            return name
        stem = _split_suffix(name)[0]
        # Airflow numbers a nested group on from the top-level groups of the same name.
        rivals = (group.child_id(stem), stem) if for_group else (group.child_id(stem),)
        return f"{stem}__{max(self._suffixes.get(rival, 0) for rival in rivals) + 1}"

    def _has(self, node_id: str) -> bool:
        return node_id in self.task_dict or node_id in self.task_group_dict

    def _claim(self, node_id: str) -> None:
        if self._has(node_id):
            line = getattr(self[node_id], "_line_in_file", None)
            where = "" if line is None else f", from line {line}"
            raise DuplicateTaskIdFound(f"DAG {self.dag_id!r} already has a task or group {node_id!r}{where}.")
        if "__" in node_id:
            stem, number = _split_suffix(node_id)
            self._suffixes[stem] = max(number, self._suffixes.get(stem, 0))

    def _adopt(self, task: TaskNode, group: TaskGroup) -> None:
        task_id = group.child_id(task.task_id)
        if group.prefix:
            validate_key(task_id)
        self._claim(task_id)
        self.task_dict[task_id] = group.children[task_id] = task
        state = vars(task)
        state.update(task_id=task_id, _dag=self, task_group=group, _line_in_file=building.current_line(self.fileloc))
        if self.start_date is not None and task.start_date is not self.start_date:
            state["start_date"] = max(task.start_date, self.start_date) if task.start_date else self.start_date
        if self.end_date is not None:
            state["end_date"] = min(task.end_date, self.end_date) if task.end_date else self.end_date

    def topological_sort(self) -> tuple[TaskNode, ...]:
        return tuple(topological_order(self))

    def check_cycle(self) -> None:
        topological_order(self)

    def validate(self) -> None:
        """Raise `DefinitionError` for anything that would keep the DAG from running."""
        from rayflow.sdk.validation import validate

        validate(self)

    def get_template_env(self, *, force_sandboxed: bool = False) -> Environment:
        from rayflow.sdk.jinja import new_environment

        return new_environment(self, self.render_template_as_native_obj and not force_sandboxed)

    def get_doc_md(self, doc_md: str | None) -> str | None:
        """The text itself, or that of the `.md` file beside the DAG that it names."""
        if doc_md and doc_md.endswith(".md") and os.path.isfile(path := os.path.join(self.folder, doc_md)):
            return Path(path).read_text(encoding="utf-8-sig")
        return doc_md

    def test(self, *args: Any, **kwargs: Any) -> Any:
        """Run the DAG once in this process, with no Ray and no database. See `rayflow.testing.run_dag`."""
        return import_module("rayflow.testing").run_dag(self, *args, **kwargs)


def _limit(name: str, value: int | None) -> int:
    number: int = conf.getint("core", f"{name}_per_dag") if value is None else whole_number(0)(name, value)
    return number


def _split_suffix(name: str) -> tuple[str, int]:
    stem, separator, number = name.rpartition("__")
    return (stem, int(number)) if separator and number.isdecimal() else (name, 0)


def dag(dag_id_or_func: Any = None, /, **options: Any) -> Any:
    """Turn a function that makes tasks into one that makes a DAG. Its arguments become the DAG's params."""

    def decorate(function: Callable[..., Any]) -> Callable[..., DAG]:
        @functools.wraps(function)
        def factory(*args: Any, **kwargs: Any) -> DAG:
            bound = inspect.signature(function).bind(*args, **kwargs)
            bound.apply_defaults()
            with DAG(**{**options, "dag_id": options.get("dag_id") or function.__name__}) as made:
                if function.__doc__ and not made.doc_md:
                    made.doc_md = inspect.cleandoc(function.__doc__)
                function(**{name: made.param(name, value) for name, value in bound.arguments.items()})
            return made

        return factory

    if callable(dag_id_or_func):
        return decorate(dag_id_or_func)
    if dag_id_or_func is not None:
        options["dag_id"] = dag_id_or_func
    return decorate

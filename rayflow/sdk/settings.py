"""The arguments that every task takes: their defaults, and how each is checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from rayflow.exceptions import UnsupportedArgument
from rayflow.sdk import timezone
from rayflow.sdk.resources import RESOURCE_ARGUMENTS, read_requests
from rayflow.sdk.types import WeightRule, as_list
from rayflow.states import TriggerRule

DEFAULT_POOL = "default_pool"
CALLBACKS = tuple(f"on_{event}_callback" for event in ("execute", "success", "failure", "retry", "skipped"))

Converter = Callable[[str, Any], Any]


class TaskSettings:
    """Defaults live on the class, so a task holds, and each attempt copies, only what was set."""

    owner: str = "airflow"
    email: Any = None
    email_on_failure: bool = True
    email_on_retry: bool = True
    retries: int = 0
    retry_delay: timedelta = timedelta(minutes=5)
    retry_exponential_backoff: float = 0
    max_retry_delay: timedelta | None = None
    retry_policy: Any = None
    start_date: datetime | None = None
    end_date: datetime | None = None
    depends_on_past: bool = False
    ignore_first_depends_on_past: bool = False
    wait_for_past_depends_before_skipping: bool = False
    wait_for_downstream: bool = False
    priority_weight: int = 1
    weight_rule: WeightRule = WeightRule.DOWNSTREAM
    queue: str = "default"
    pool: str = DEFAULT_POOL
    pool_slots: int = 1
    sla: timedelta | None = None
    execution_timeout: timedelta | None = None
    trigger_rule: TriggerRule = TriggerRule.ALL_SUCCESS
    map_index_template: str | None = None
    max_active_tis_per_dag: int | None = None
    max_active_tis_per_dagrun: int | None = None
    do_xcom_push: bool = True
    multiple_outputs: bool = False
    doc: str | None = None
    doc_md: str | None = None
    doc_json: str | None = None
    doc_yaml: str | None = None
    doc_rst: str | None = None
    render_template_as_native_obj: bool | None = None
    run_as_user: str | None = None
    executor: str | None = None
    executor_config: Mapping[str, Any] = {}
    allow_nested_operators: bool = True
    resources: Any = None
    on_execute_callback: list[Callable[..., Any]]
    on_success_callback: list[Callable[..., Any]]
    on_failure_callback: list[Callable[..., Any]]
    on_retry_callback: list[Callable[..., Any]]
    on_skipped_callback: list[Callable[..., Any]]
    inlets: list[Any]
    outlets: list[Any]
    _pre_execute_hook: Callable[..., Any] | None = None
    _post_execute_hook: Callable[..., Any] | None = None
    _task_display_name: str | None = None
    _logger_name: str | None = None
    # Rayflow's own are private, because providers' operators have attributes such as `memory` for other ends.
    _further_pools: Mapping[str, int] = {}
    _resource_requests: Mapping[str, Any] = {}
    _cache: bool | timedelta = False
    _scratch: bool = False
    _zero_copy: bool = False


def _of(*kinds: type) -> Converter:
    def check(name: str, value: Any) -> Any:
        if not isinstance(value, kinds):
            raise TypeError(f"{name} must be a {kinds[0].__name__}, not {value!r}.")
        return value

    return check


def _member(kind: type[StrEnum]) -> Converter:
    def convert(name: str, value: Any) -> StrEnum:
        try:
            return kind(value)
        except ValueError:
            shown = repr(value) if isinstance(value, str) else f"a {type(value).__name__}"
            raise ValueError(f"{name} must be one of {', '.join(kind)}; Rayflow does not support {shown}.") from None

    return convert


def whole_number(least: int) -> Converter:
    def convert(name: str, value: Any) -> int:
        number = int(value) if isinstance(value, str) and value.isdecimal() else value
        if not isinstance(number, int) or number < least:
            raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
        return number

    return convert


def duration(name: str, value: Any) -> timedelta:
    if isinstance(value, int | float):
        return timedelta(seconds=value)
    if not isinstance(value, timedelta):
        raise TypeError(f"{name} must be a timedelta, not {value!r}.")
    return value


def callables(name: str, value: Any) -> list[Callable[..., Any]]:
    found = as_list(value or None)
    for item in found:
        _callable(name, item)
    return found


def _callable(name: str, value: Any) -> Any:
    if not callable(value):
        raise TypeError(f"{name} takes a function, not {value!r}.")
    return value


def _date(name: str, value: Any) -> datetime | None:
    return timezone.convert_to_utc(value if isinstance(value, datetime) else timezone.date_argument(name, value))


def _backoff(name: str, value: Any) -> float:
    return 2.0 if value is True else float(_of(float, int)(name, value))


def _lifetime(name: str, value: Any) -> bool | timedelta:
    if not isinstance(value, bool) and not (isinstance(value, timedelta) and value > timedelta(0)):
        raise TypeError(f"{name} must be True, or how long a result stays good as a timedelta, not {value!r}.")
    return value


def _pools(name: str, value: Any) -> dict[str, int]:
    slots = value if isinstance(value, Mapping) else dict.fromkeys(as_list(value), 1)
    return {_text(name, pool): _positive(f"{name}[{pool!r}]", count) for pool, count in slots.items()}


def refused(advice: str, harmless: object = None) -> Converter:
    """For an argument that is an error unless it asks for nothing."""

    def check(name: str, value: Any) -> Any:
        if value != harmless:
            raise UnsupportedArgument(name, advice)
        return value

    return check


_text, _flag, _positive = _of(str), _of(bool, int), whole_number(1)

CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("owner", "queue", "pool", "map_index_template", "task_display_name", "logger_name"), _text),
    **dict.fromkeys(("doc", "doc_md", "doc_json", "doc_yaml", "doc_rst"), _text),
    **dict.fromkeys(("email_on_failure", "email_on_retry", "do_xcom_push", "multiple_outputs"), _flag),
    **dict.fromkeys(("depends_on_past", "wait_for_downstream", "wait_for_past_depends_before_skipping"), _flag),
    **dict.fromkeys(("pool_slots", "max_active_tis_per_dag", "max_active_tis_per_dagrun"), _positive),
    **dict.fromkeys(("retry_delay", "max_retry_delay", "execution_timeout", "sla"), duration),
    **dict.fromkeys(("start_date", "end_date"), _date),
    **dict.fromkeys(("pre_execute", "post_execute"), _callable),
    **dict.fromkeys(("inlets", "outlets", "email"), lambda name, value: as_list(value or None)),
    **dict.fromkeys(CALLBACKS, callables),
    "render_template_as_native_obj": _flag,
    "task_concurrency": _positive,
    "retries": whole_number(0),
    "retry_exponential_backoff": _backoff,
    "retry_policy": _of(object),
    "priority_weight": _of(int),
    "weight_rule": _member(WeightRule),
    "trigger_rule": _member(TriggerRule),
    "pools": _pools,
    "cache": _lifetime,
    **dict.fromkeys(("scratch", "zero_copy"), _flag),
    "run_as_user": refused("tasks run as the worker's user; use sudo in the command, or a queue of other workers"),
    "executor": refused("every task runs on Ray; choose where with queue="),
    "executor_config": refused("use num_cpus=, num_gpus=, memory=, resources= or runtime_env=", {}),
    "allow_nested_operators": refused("leave it out; an operator may always call another", True),
    "ignore_first_depends_on_past": refused("leave it out, and mark the new task's first instance by hand", False),
}
TASK_ARGUMENTS = frozenset(CONVERTERS) | RESOURCE_ARGUMENTS
# An operator that has an argument of one of these names keeps it for itself.
OWN_ARGUMENTS = RESOURCE_ARGUMENTS | {"cache", "scratch", "zero_copy"}

_ATTRIBUTES = {
    "pre_execute": "_pre_execute_hook",
    "post_execute": "_post_execute_hook",
    "task_display_name": "_task_display_name",
    "logger_name": "_logger_name",
    "task_concurrency": "max_active_tis_per_dag",
    "pools": "_further_pools",
    "cache": "_cache",
    "scratch": "_scratch",
    "zero_copy": "_zero_copy",
}
# Checked again when a DAG file assigns to them later.
ASSIGNABLE = {name: convert for name, convert in CONVERTERS.items() if name not in _ATTRIBUTES and name != "email"}


def read_settings(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A task's attributes, from those of its arguments that are in `TASK_ARGUMENTS`. None means the default."""
    state: dict[str, Any] = {
        "on_execute_callback": [],
        "on_success_callback": [],
        "on_failure_callback": [],
        "on_retry_callback": [],
        "on_skipped_callback": [],
        "inlets": [],
        "outlets": [],
    }
    resources = {}
    for name, value in arguments.items():
        if name in RESOURCE_ARGUMENTS:
            resources[name] = value
        elif value is not None:
            state[_ATTRIBUTES.get(name, name)] = CONVERTERS[name](name, value)
    if resources:
        state["_resource_requests"] = read_requests(resources)
    if state.get("wait_for_downstream"):
        state["depends_on_past"] = True
    return state

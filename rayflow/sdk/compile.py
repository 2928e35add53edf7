"""Turns a live DAG into the `DagSpec` that the engine runs."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from importlib import import_module
from typing import TYPE_CHECKING, Any

from rayflow import spec
from rayflow.exceptions import UnsupportedArgument
from rayflow.sdk import assets, mail
from rayflow.sdk.expansion import ExpandInput, Source
from rayflow.sdk.graph import priorities
from rayflow.sdk.mapped import MappedOperator
from rayflow.sdk.masking import redact, without_secrets
from rayflow.sdk.operator import BaseOperator
from rayflow.sdk.resources import layered
from rayflow.sdk.sensor import BaseSensorOperator
from rayflow.sdk.settings import DEFAULT_POOL
from rayflow.sdk.task_group import MappedTaskGroup, TaskGroup
from rayflow.sdk.types import NOTSET
from rayflow.sdk.validation import blaming, fault, validate
from rayflow.sdk.xcom_arg import ConcatXComArg, MapXComArg, XComArg, ZipXComArg
from rayflow.timetables.stored import describe

if TYPE_CHECKING:
    from rayflow.sdk.dag import DAG
    from rayflow.sdk.node import TaskNode


def to_spec(dag: DAG) -> spec.DagSpec:
    """Raises `DefinitionError`, a `BadInput` with file and line, for a DAG that cannot run."""
    order = validate(dag)
    with blaming(dag):
        schedule = _schedule(dag)
    weights = priorities(order)
    tasks = []
    for task in order:
        try:
            tasks.append(_task(task, weights[task.task_id], schedule))
        except (ValueError, TypeError) as error:
            raise fault(dag, task, error) from error
    callbacks = {
        "running": dag.on_running_callback,
        "success": dag.on_success_callback,
        "failure": dag.on_failure_callback,
        "sla_miss": dag.sla_miss_callback,
    }
    with blaming(dag):
        return spec.DagSpec(
            dag_id=dag.dag_id,
            line=dag.line,
            tasks=tuple(tasks),
            groups=tuple(_group(group_id, group) for group_id, group in dag.task_group_dict.items()),
            schedule=schedule,
            params=_params(dag.params),
            max_active_runs=dag.max_active_runs,
            max_active_tasks=dag.max_active_tasks,
            max_consecutive_failed_dag_runs=dag.max_consecutive_failed_dag_runs,
            dagrun_timeout=_span(dag.dagrun_timeout),
            fail_fast=dag.fail_fast,
            deadlines=tuple(map(_deadline, dag.deadline)),
            callbacks=_events(callbacks),
            is_paused_upon_creation=dag.is_paused_upon_creation,
            display_name=None if dag.dag_display_name == dag.dag_id else dag.dag_display_name,
            description=redact(dag.description),
            doc_md=redact(dag.get_doc_md(dag.doc_md)),
            owners=tuple(sorted({task.owner for task in tasks})),
            tags=tuple(sorted(dag.tags)),
        )


def _task(task: TaskNode, priority: int, schedule: spec.ScheduleSpec) -> spec.TaskSpec:
    assert isinstance(task, BaseOperator | MappedOperator)
    dag = task.dag
    upstream = sorted(task.upstream_task_ids)
    labels = {other: dag.get_edge_info(other, task.task_id).get("label") for other in upstream if dag.edge_info}
    callbacks = {
        "success": task.on_success_callback,
        "failure": task.on_failure_callback,
        "retry": task.on_retry_callback,
        "skipped": task.on_skipped_callback,
    }
    for event in mail.mailed_events(task):
        mail.require_sender()
        callbacks[event] = [mail.send_alert]
    pools = {task.pool or DEFAULT_POOL: task.pool_slots, **task._further_pools}
    has_effects = task.on_execute_callback or task.on_success_callback or task.inlets or task.outlets
    fields = task.template_fields
    start, end = _moment(task.start_date), _moment(task.end_date)
    return spec.TaskSpec(
        task_id=task.task_id,
        operator=task.operator_name,
        line=task._line_in_file,
        group=task.task_group.group_id if task.task_group else None,
        upstream=tuple(upstream),
        edge_labels={other: label for other, label in labels.items() if label is not None},
        trigger_rule=task.trigger_rule,
        expand=_expansion(task.expand_input) if isinstance(task, MappedOperator) else None,
        empty=task.inherits_from_empty_operator and not has_effects,
        sensor=(is_sensor := issubclass(task.operator_class, BaseSensorOperator)),
        sleeps=is_sensor and not task.operator_class.execute.__module__.startswith("rayflow."),
        cached=_may_be_probed(task),
        is_setup=task.is_setup,
        is_teardown=task.is_teardown,
        on_failure_fail_dagrun=task.on_failure_fail_dagrun,
        depends_on_past=task.depends_on_past or task.wait_for_downstream,
        wait_for_downstream=task.wait_for_downstream,
        wait_for_past_depends_before_skipping=task.wait_for_past_depends_before_skipping,
        start_date=None if start == schedule.earliest else start,
        end_date=None if end == schedule.latest else end,
        retry=spec.RetrySpec(
            retries=task.retries or 0,
            delay=_span(task.retry_delay) or timedelta(0),
            backoff=task.retry_exponential_backoff,
            max_delay=_span(task.max_retry_delay),
        ),
        execution_timeout=_span(task.execution_timeout),
        sla=_span(task.sla),
        callbacks=_events(callbacks),
        queue=task.queue,
        resources=_resources(task),
        pools={pool: pools[pool] for pool in sorted(pools) if pool != DEFAULT_POOL},
        weight=task.priority_weight,
        priority=priority,
        max_active_tis_per_dag=task.max_active_tis_per_dag,
        max_active_tis_per_dagrun=task.max_active_tis_per_dagrun,
        inlets=_links("inlets", task.inlets),
        outlets=_links("outlets", task.outlets),
        params=_params(task.own_params),
        template_fields=tuple(sorted(fields) if isinstance(fields, set | frozenset) else fields),
        owner=task.owner,
        display_name=task._task_display_name,
        doc_md=redact(dag.get_doc_md(task.doc_md) or task.doc or task.doc_rst or task.doc_yaml or task.doc_json),
    )


def _resources(task: TaskNode) -> spec.Resources:
    asked, dag = dict(task._resource_requests), task.dag
    if dag.runtime_env:
        asked["runtime_env"] = layered(dag.runtime_env, asked.get("runtime_env", {}))
    if warm := asked.pop("warm", None):
        asked["warm"] = f"{dag.dag_id}/{task.task_id}" if warm is True else warm
    return spec.Resources(**asked)


def _may_be_probed(task: TaskNode) -> bool:
    if not task._cache:
        return False
    if not task.operator_class._can_be_cached():
        raise TypeError(f"cache= is for @task and PythonOperator. What {task.operator_name} depends on is not known.")
    if task._scratch:
        raise ValueError("cache= keeps the result, and scratch=True does not store it. Choose one.")
    if task.outlets or task.is_setup or task.is_teardown:
        raise ValueError("A task with outlets, a setup or a teardown is run for its effects, so it cannot be cached.")
    # These come before the look-up, and must not run twice.
    return not (task._pre_execute_hook or task.on_execute_callback)


def _group(group_id: str, group: TaskGroup) -> spec.GroupSpec:
    return spec.GroupSpec(
        group_id=group_id,
        parent=group.parent_group.group_id if group.parent_group else None,
        label=group.label or group_id,
        tooltip=redact(group.tooltip or group.doc_md or ""),
        expand=_expansion(group.expand_input) if isinstance(group, MappedTaskGroup) else None,
    )


def _expansion(expand_input: ExpandInput) -> spec.Length:
    parts = tuple(map(_length, expand_input.sources))
    return parts[0] if len(parts) == 1 else spec.CombinedLength(kind="product", parts=parts)


def _length(source: Source) -> spec.Length:
    if isinstance(source, MapXComArg):
        return _length(source.args[0])
    if isinstance(source, ZipXComArg):
        parts = tuple(map(_length, source.args))
        return spec.CombinedLength(kind="min" if source.fillvalue is NOTSET else "max", parts=parts)
    if isinstance(source, ConcatXComArg):
        return spec.CombinedLength(kind="sum", parts=tuple(map(_length, source.args)))
    if isinstance(source, XComArg):
        return spec.XComLength(task_id=source.operator.task_id, key=source.key)
    return spec.FixedLength(items=len(source))


def _schedule(dag: DAG) -> spec.ScheduleSpec:
    timetable = dag.timetable
    kind, args = describe(timetable)
    condition = getattr(timetable, "asset_condition", None)
    starts = [date for date in (dag.start_date, *(task.start_date for task in dag.tasks)) if date]
    ends = [task.end_date for task in dag.tasks if task.end_date]
    last_of_tasks = max(ends) if ends and len(ends) == len(dag.task_dict) else None
    return spec.ScheduleSpec(
        kind=kind,
        args=args,
        summary=None if dag.schedule is None else timetable.summary,
        description=timetable.description,
        timezone=dag.timezone.name,
        earliest=_moment(min(starts, default=None)),
        latest=_moment(dag.end_date or last_of_tasks),
        catchup=dag.catchup,
        assets=None if condition is None else _condition(condition),
        assets_gate_time=condition is not None and timetable.assets_gate_time,
        watchers=() if condition is None else tuple(_watchers(condition)),
    )


def _watchers(condition: assets.BaseAsset) -> Iterable[spec.WatcherSpec]:
    for asset in dict.fromkeys(asset for asset in assets.assets_in(condition) if asset.watchers):
        for watcher in asset.watchers:
            classpath, kwargs = watcher.trigger.serialize()
            encoded = base64.b64encode(import_module("rayflow.runtime.values").dumps(kwargs)).decode()
            yield spec.WatcherSpec(name=watcher.name, asset=_asset(asset), classpath=classpath, kwargs=encoded)


def _condition(condition: assets.BaseAsset) -> spec.AssetCondition:
    if not isinstance(condition, assets.AssetBooleanCondition):
        return _link("schedule", condition)
    parts = tuple(map(_condition, condition.objects))
    return spec.AssetCombination(kind="all" if isinstance(condition, assets.AssetAll) else "any", parts=parts)


def _links(name: str, items: Iterable[Any]) -> tuple[spec.AssetLink, ...]:
    flat = [part for item in items for part in (item.objects if isinstance(item, assets.AssetAll) else [item])]
    return tuple(_link(name, item) for item in flat)


def _link(name: str, item: object) -> spec.AssetLink:
    match item:
        case assets.Asset():
            return _asset(item)
        case assets.AssetAlias():
            return spec.AssetMatch(kind="alias", value=item.name)
        case assets.AssetNameRef():
            return spec.AssetMatch(kind="name", value=item.name)
        case assets.AssetUriRef():
            return spec.AssetMatch(kind="uri", value=item.uri)
    raise UnsupportedArgument(f"a {type(item).__name__} in {name}", "use an Asset, an AssetAlias or Asset.ref()")


def _asset(asset: assets.Asset) -> spec.AssetSpec:
    return spec.AssetSpec(name=asset.name, uri=asset.uri, group=asset.group, extra=_json(asset.extra))


def _params(params: Mapping[str, Any]) -> dict[str, spec.ParamSpec]:
    return {name: param_spec(param) for name, param in params.items()}


def param_spec(param: Any) -> spec.ParamSpec:
    """People see it, so a secret that was looked up is hidden. Tasks get their params from the file."""
    default, schema = None if param.value is NOTSET else _json(param.value), _json(param.schema)
    shown = without_secrets(default)
    return spec.ParamSpec(
        has_default=param.value is not NOTSET,
        default=shown,
        # A mask would not fit it. The task checks the real value.
        json_schema=schema if shown == default and without_secrets(schema) == schema else {},
        description=redact(param.description),
    )


def _deadline(alert: Any) -> spec.DeadlineSpec:
    reference = alert.reference
    return spec.DeadlineSpec(
        reference=reference.kind,
        interval=_span(alert.interval) or timedelta(0),
        fixed=_moment(reference.fixed),
        max_runs=reference.max_runs,
        min_runs=reference.min_runs,
    )


def _events(callbacks: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(event for event, functions in callbacks.items() if functions)


def _json(value: Any) -> Any:
    """As it will be read back: tuples as lists, keys as text."""
    return json.loads(json.dumps(value))


def _moment(date: datetime | None) -> datetime | None:
    """The standard library's type, as pendulum's would differ from the same spec read back."""
    return None if date is None else datetime.fromisoformat(date.isoformat()).astimezone(UTC)


def _span(span: timedelta | None) -> timedelta | None:
    return span if span is None or type(span) is timedelta else timedelta(seconds=span.total_seconds())

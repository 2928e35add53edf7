"""Whether a spec that came from outside is one that compiling a DAG could have given. Shards rely on that."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from rayflow.conf import schema_fault
from rayflow.errors import BadInput
from rayflow.rules.graph import Graph, sources
from rayflow.sdk.types import validate_key
from rayflow.spec import AssetCombination, CombinedLength, DagSpec, DeadlineSpec, ParamSpec, Spec, TaskSpec
from rayflow.timetables.planning import next_run

_LONGEST = timedelta(days=365_000)  # Much more cannot be added to a date.
_SIGNED = frozenset({"weight", "priority", "interval"})
_FREE_FORM = frozenset({"args", "default", "json_schema", "extra", "runtime_env"})


def check_spec(spec: DagSpec) -> None:
    subject = f"DAG {spec.dag_id[:250]!r}"
    try:
        validate_key(spec.dag_id)
        _check_values(spec)
        _check_schedule(spec)
        if spec.max_active_tasks == 0:
            raise ValueError("max_active_tasks cannot be 0.")
        _check_structure(spec)
    except ValueError as error:
        raise BadInput(f"{subject}: {error}") from None


def _check_structure(spec: DagSpec) -> None:
    groups: set[str | None] = {None}
    tasks: dict[str, TaskSpec] = {}
    for group in spec.groups:
        if group.group_id in groups or group.parent not in groups:
            raise ValueError(f"the group {group.group_id!r} is there twice, or does not follow its parent.")
        groups.add(group.group_id)
    for task in spec.tasks:
        validate_key(task.task_id)
        if task.task_id in tasks or task.task_id in groups:
            raise ValueError(f"the id {task.task_id!r} is there twice.")
        if task.group not in groups:
            raise ValueError(f"task {task.task_id!r} is in the unknown group {task.group!r}.")
        if unknown := set(task.upstream).difference(tasks):
            raise ValueError(f"task {task.task_id!r} waits for {min(unknown)!r}, which is unknown or not before it.")
        if len(set(task.upstream)) < len(task.upstream) or (task.is_setup and task.is_teardown):
            raise ValueError(f"task {task.task_id!r} repeats an upstream task, or is both a setup and a teardown.")
        tasks[task.task_id] = task
    for length in filter(None, [*(group.expand for group in spec.groups), *(task.expand for task in spec.tasks)]):
        if unknown := {source.task_id for source in sources(length)}.difference(tasks):
            raise ValueError(f"something expands over the unknown task {min(unknown)!r}.")
    nodes = Graph(spec).nodes
    for node in nodes.values():
        for scope in node.scopes:
            for source in (nodes[each.task_id] for each in sources(scope.length)):
                if source.position >= node.position or scope in source.scopes:
                    raise ValueError(f"task {node.task.task_id!r} expands over a task that is not before it.")


def _check_schedule(spec: DagSpec) -> None:
    try:
        if spec.schedule.kind != "custom":
            next_run(spec.schedule, None, datetime.now(UTC))
    except Exception as error:  # Its arguments are any JSON.
        raise ValueError(f"its schedule cannot be used: {type(error).__name__}: {error}") from None


def _check_values(part: Spec) -> None:
    if isinstance(part, CombinedLength | AssetCombination) and not part.parts:
        raise ValueError(f"a {part.kind!r} has no parts.")
    if isinstance(part, DeadlineSpec) and part.reference == "fixed" and part.fixed is None:
        raise ValueError("a fixed deadline needs its time.")
    if isinstance(part, ParamSpec) and (problem := schema_fault(part.json_schema)):
        raise ValueError(f"the schema of a param is wrong: {problem}.")
    for name, value in _fields(part):
        if isinstance(value, Spec):
            _check_values(value)
        elif not _is_in_range(value, is_signed=name in _SIGNED):
            raise ValueError(f"{name} cannot be {value}.")


def _fields(part: Spec) -> Iterator[tuple[str, object]]:
    for name, value in vars(part).items():
        if value is not None and name not in _FREE_FORM:
            items = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else [value]
            yield from ((name, item) for item in items)


def _is_in_range(value: object, is_signed: bool) -> bool:
    if isinstance(value, int | float):
        return abs(value) < 2**63 and (is_signed or value >= 0)
    if isinstance(value, timedelta):
        return abs(value) < _LONGEST
    return not isinstance(value, datetime) or (value.tzinfo is not None and 1000 <= value.year < 9000)

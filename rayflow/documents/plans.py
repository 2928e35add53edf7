"""Brings dag-factory's format and Airflow's into one shape, in which every value knows its place."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from rayflow.documents.faults import Faults, Path, fault, unknown
from rayflow.documents.layouts import Entry
from rayflow.documents.reading import check_weight, weigh

MAX_TASKS = 10_000
EMPTY = "airflow.providers.standard.operators.empty.EmptyOperator"

_PLUS = re.compile(r"""\+([^\W\d][\w.-]*)(?:\[['"](.*)['"]\])?""")
_OUTPUT = re.compile(r"([\w.-]+)\.output|X[cC]omArg\(([\w.-]+)\)")
_KEYED = re.compile(r"""([\w.-]+)\.output\[['"](.*)['"]\]""")
_SHOWN_OF_CYCLE = 10


class Given(NamedTuple):
    value: Any
    path: Path


@dataclass(frozen=True)
class Output:
    task: str
    key: str | None = None


@dataclass(frozen=True)
class Marked:
    """In Airflow's format, text is a template only if it says so."""

    value: Any
    is_template: bool = False
    is_file: bool = False


Arguments = dict[str, Given]


@dataclass
class Step:
    """A task or a group."""

    name: str
    path: Path
    arguments: Arguments
    group: Given | None = None
    after: list[Given] = field(default_factory=list)
    inputs: list[Given] = field(default_factory=list)  # The tasks whose outputs it takes.
    defaults: Arguments = field(default_factory=dict)
    operator: Given | None = None
    decorator: Given | None = None
    expand: Arguments = field(default_factory=dict)
    rendered: set[str] = field(default_factory=set)  # The arguments that must be template fields.


@dataclass
class Plan:
    arguments: Arguments
    defaults: Arguments = field(default_factory=dict)
    tasks: dict[str, Step] = field(default_factory=dict)
    groups: dict[str, Step] = field(default_factory=dict)


def plan_of(entry: Entry, faults: Faults) -> Plan:
    """Tasks come after those whose outputs they take, and groups after their parents."""
    arguments = _mapping(Given(entry.config, entry.path))
    for name in ("$schema", "dag_id"):
        arguments.pop(name, None)
    if "tasks" not in arguments and not entry.is_airflows:
        faults.add((*entry.path, "tasks"), "A DAG needs `tasks`.")
    plan = (_from_airflow if entry.is_airflows else _from_factory)(Plan(arguments), faults)
    defaults = [plan.defaults, *(group.defaults for group in plan.groups.values())]
    shared = [given.value for each in defaults for given in each.values()]
    check_weight(weigh(shared) * len(plan.tasks) // 4, entry.path)
    _link(plan, faults)
    return plan


def _mapping(given: Given | None) -> Arguments:
    if given is None or given.value is None:
        return {}
    if not isinstance(given.value, dict):
        raise fault(given.path, "This must be a mapping.")
    return {key: Given(value, (*given.path, key)) for key, value in given.value.items()}


def _name(given: Given) -> Given:
    if isinstance(given.value, bool) or not isinstance(given.value, str | int):
        raise fault(given.path, "This must be a name.")
    return Given(str(given.value), given.path)


def _optional_name(given: Given | None) -> Given | None:
    return None if given is None or given.value is None else _name(given)


def _names(given: Given | None) -> list[Given]:
    if given is None or given.value is None:
        return []
    if not isinstance(given.value, list):
        return [_name(given)]
    return [_name(Given(each, (*given.path, at))) for at, each in enumerate(given.value)]


def _steps(given: Given | None, key: str, faults: Faults) -> Iterator[Step]:
    """From a list in which `key` names each, or a mapping by name."""
    if given is None or given.value is None:
        return
    if not isinstance(given.value, list | dict) or len(given.value) > MAX_TASKS:
        faults.add(given.path, f"This must be a list or a mapping, with at most {MAX_TASKS:,} entries.")
        return
    seen: set[str] = set()
    for at, value in given.value.items() if isinstance(given.value, dict) else enumerate(given.value):
        step = None
        with faults.at(path := (*given.path, at)):
            arguments = _mapping(Given(value, path))
            if key not in arguments and isinstance(at, int):
                raise fault(path, f"This needs its `{key}`.")
            name, place = _name(arguments.pop(key, Given(at, path)))
            if isinstance(at, str) and name != at:
                raise fault(place, "This differs from the key that it stands under.")
            if name in seen:
                raise fault(place, f"The id {name!r} is there twice.")
            seen.add(name)
            step = Step(name, path, arguments)
        if step:
            yield step


def _from_factory(plan: Plan, faults: Faults) -> Plan:
    with faults.at(()):
        plan.defaults = _mapping(plan.arguments.pop("default_args", None))
    plan.groups = {each.name: each for each in _steps(plan.arguments.pop("task_groups", None), "group_name", faults)}
    plan.tasks = {each.name: each for each in _steps(plan.arguments.pop("tasks", None), "task_id", faults)}
    for steps, parent in ((plan.groups, "parent_group_name"), (plan.tasks, "task_group_name")):
        for step in steps.values():
            after, group, defaults = (step.arguments.pop(key, None) for key in ("dependencies", parent, "default_args"))
            with faults.at(step.path):
                step.after, step.group, step.defaults = _names(after), _optional_name(group), _mapping(defaults)
    for step in plan.tasks.values():
        with faults.at(step.path):
            _factory_task(step)
    return plan


def _factory_task(step: Step) -> None:
    own = step.arguments
    step.expand = _mapping(own.pop("expand", None))
    for name, given in _mapping(own.pop("partial", None)).items():
        if own.setdefault(name, given) is not given:
            raise fault(given.path, f"The task has {name!r} already.")
    operator, decorator = (_optional_name(own.pop(key, None)) for key in ("operator", "decorator"))
    if bool(operator) == bool(decorator):
        raise fault((*step.path, "operator"), "A task needs an `operator`, or else a `decorator`.")
    step.operator, step.decorator = operator, decorator
    for arguments in (step.expand, own) if decorator else (step.expand,):
        for name, (value, path) in arguments.items():
            output = None
            if isinstance(value, str) and (found := _PLUS.fullmatch(value)):
                output = Output(found[1], found[2])
            elif isinstance(value, str) and arguments is step.expand and (found := _OUTPUT.fullmatch(value)):
                output = Output(found[1] or found[2])
            if output:
                arguments[name] = Given(output, path)
                step.inputs.append(Given(output.task, path))
    for arguments in (step.expand, own):
        for name, (value, path) in arguments.items():
            count = len(step.inputs)
            value = _with_outputs(value, path, step)
            if len(step.inputs) > count:
                arguments[name] = Given(value, path)
                step.rendered.update([name] if arguments is own else [])


def _with_outputs(value: Any, path: Path, step: Step) -> Any:
    """`other.output["key"]` is that task's value, however deep in an argument it is."""
    if isinstance(value, list):
        return [_with_outputs(each, (*path, at), step) for at, each in enumerate(value)]
    if isinstance(value, dict):
        return {key: _with_outputs(each, (*path, key), step) for key, each in value.items()}
    if not (isinstance(value, str) and (found := _KEYED.fullmatch(value))):
        return value
    step.inputs.append(Given(found[1], path))
    return Output(found[1], found[2])


def _from_airflow(plan: Plan, faults: Faults) -> Plan:
    templates = _mapping(plan.arguments.pop("templates", None))
    weights = {name: weigh(given.value) for name, given in templates.items()}
    weight = 0

    def extended(own: Arguments, through: tuple[str, ...]) -> tuple[Arguments, Arguments]:
        """A task's or a template's own arguments, and those under `with`."""
        nonlocal weight
        outer: Arguments = {}
        inner: Arguments = {}
        for name, path in _names(own.pop("extends", None)):
            if name not in templates:
                raise fault(path, unknown("There is no template", name, templates))
            if name in through or len(through) > 20:
                raise fault(path, f"The templates extend each other without end: {' > '.join([*through, name])}.")
            check_weight(weight := weight + weights[name], path)
            more_outer, more_inner = extended(_mapping(templates[name]), (*through, name))
            outer, inner = outer | more_outer, inner | more_inner
        inner |= _mapping(own.pop("with", None))
        return outer | own, inner

    schedule = plan.arguments.get("schedule")
    if schedule and isinstance(schedule.value, dict) and schedule.value.keys() - {"with"} == {"uses"}:
        options = {name: each.value for name, each in _mapping(_mapping(schedule).get("with")).items()}
        plan.arguments["schedule"] = Given(options | {"__type__": schedule.value["uses"]}, schedule.path)
    for step in _steps(plan.arguments.pop("tasks", None), "id", faults):
        plan.tasks[step.name] = step
        with faults.at(step.path):
            outer, inner = extended(step.arguments, ())
            if (run := outer.pop("run", None)) and run.value is not None:
                raise fault(run.path, "Rayflow does not support `run`. Name an operator with `uses`.")
            step.after = _names(outer.pop("needs", None))
            operator = _optional_name(outer.pop("uses", None)) or Given(EMPTY, step.path)
            step.arguments = outer | {
                name: Given(_unmarked(value, path, step, name), path) for name, (value, path) in inner.items()
            }
            step.operator = operator
    return plan


def _unmarked(value: Any, path: Path, step: Step, argument: str) -> Any:
    if isinstance(value, list):
        return [_unmarked(each, (*path, at), step, argument) for at, each in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if not any(key.startswith("$") for key in value):
        return {key: _unmarked(each, (*path, key), step, argument) for key, each in value.items()}
    marker, inner = next(iter(value.items())) if len(value) == 1 else ("", None)
    if marker == "$const":
        return Marked(inner)
    if marker in ("$f", "$file") and isinstance(inner, str):
        return Marked(inner, is_file=True)
    step.rendered.add(argument)
    match marker, {"task": inner} if isinstance(inner, str) else inner:
        case "$t" | "$template", _ if isinstance(inner, str):
            return Marked(inner, is_template=True)
        case "$t" | "$template", {"$f": str(file)} | {"$file": str(file)}:
            return Marked(file, is_template=True, is_file=True)
        case "$x" | "$xcom", {"task": str(task), **rest} if rest.keys() <= {"key"}:
            step.inputs.append(Given(task, path))
            return Output(task, _name(Given(rest["key"], path)).value if rest.get("key") is not None else None)
    raise fault(path, "This must be one marker: $t with text, $x with a task, $f with a file, or $const.")


def _link(plan: Plan, faults: Faults) -> None:
    """Drops the links that lead nowhere. A cycle ends the checking."""

    def existing(names: list[Given], what: str, *among: dict[str, Step]) -> list[Given]:
        lost = [each for each in names if not any(each.value in steps for steps in among)]
        for name, path in lost:
            faults.add(path, unknown(f"There is no {what}", name, (key for steps in among for key in steps)))
        return [each for each in names if each not in lost]

    # A group is a start that its members follow, and an end that follows them.
    before: dict[tuple[str, str], dict[tuple[str, str], Path]] = {}
    for step in (*plan.groups.values(), *plan.tasks.values()):
        is_task = plan.tasks.get(step.name) is step
        if is_task and step.name in plan.groups:
            faults.add(step.path, f"The id {step.name!r} is that of a group too.")
        step.after = existing(step.after, "task or group", plan.tasks, plan.groups)
        step.inputs = existing(step.inputs, "task", plan.tasks)
        step.group = next(iter(existing([step.group] if step.group else [], "group", plan.groups)), None)
        start, end = (step.name, "end" if is_task else "start"), (step.name, "end")
        before.setdefault(start, {}).update({(name, "end"): path for name, path in (*step.inputs, *step.after)})
        if not is_task:
            before.setdefault(end, {})[start] = step.path
        if step.group:
            before[start][step.group.value, "start"] = step.group.path
            before.setdefault((step.group.value, "end"), {})[end] = step.group.path
    try:
        TopologicalSorter(before).prepare()
    except CycleError as error:
        cycle = error.args[1]
        names = [name for name, _ in cycle[:_SHOWN_OF_CYCLE]] + ["..."] * (len(cycle) > _SHOWN_OF_CYCLE)
        faults.add(before[cycle[1]][cycle[0]], f"This makes a cycle: {' >> '.join(names)}.")
        faults.check()
    plan.tasks = _ordered(plan.tasks, {name: step.inputs for name, step in plan.tasks.items()})
    plan.groups = _ordered(
        plan.groups, {name: [each.group] if each.group else [] for name, each in plan.groups.items()}
    )


def _ordered(steps: dict[str, Step], before: dict[str, list[Given]]) -> dict[str, Step]:
    if not any(before.values()):
        return steps
    order = TopologicalSorter({name: [each.value for each in others] for name, others in before.items()})
    return {name: steps[name] for name in order.static_order()}

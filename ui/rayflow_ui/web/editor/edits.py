"""What can be done on the canvas. Each edit changes an outline's document, and touches nothing that it need not."""

import re
from collections.abc import Sequence
from itertools import count
from typing import Any

from rayflow.errors import BadInput
from rayflow_ui.web.editor.outline import AIRFLOWS, Outline, Step, listed


def find(outline: Outline, name: str | None) -> Step:
    if name is None or name not in outline.steps:
        raise BadInput(f"There is no task or group {name!r:.100}.")
    return outline.steps[name]


def add(outline: Outline, operator: str, onto: Step | None) -> str:
    """After a task, or inside a group. Returns the new task's id."""
    keys, label = outline.keys, operator.rpartition(".")[2]
    stem = re.sub("(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", label.removesuffix("Operator")).lower()
    names = (f"{stem or 'task'}{f'_{number}' * (number > 1)}" for number in count(1))
    name = next(each for each in names if each not in outline.steps)
    config: dict[str, Any] = {keys.operator: operator}
    if onto and (group := onto.name if onto.is_group else outline.parent(onto)):
        config[keys.parent] = group
    if onto and not onto.is_group:
        config[keys.after] = [onto.name]
    if outline.document.get("tasks") is None:
        outline.document["tasks"] = [] if keys is AIRFLOWS else {}
    if isinstance(tasks := outline.document["tasks"], list):
        tasks.append({keys.name: name} | config)
    elif not isinstance(tasks, dict) or tasks.setdefault(name, config) is not config:
        raise BadInput("Mend `tasks` in the YAML first.")
    return name


def connect(outline: Outline, source: Step, target: Step) -> None:
    if source is target:
        raise BadInput(f"{source.name!r} cannot run after itself.")
    if source.name not in (after := outline.after(target)):
        target.config[target.keys.after] = [*after, source.name]


def disconnect(outline: Outline, source: str, target: Step) -> None:
    if source in (after := outline.after(target)):
        target.config[target.keys.after] = [each for each in after if each != source]
        if len(after) == 1 and "extends" not in target.config:  # Or its template's would come back.
            del target.config[target.keys.after]


def remove(outline: Outline, step: Step) -> None:
    """A group's members stay. A task that takes this one's value gets a fault, since no other value would do."""
    for other in outline.steps.values():
        disconnect(outline, step.name, other)
        if outline.parent(other) == step.name:
            put(other.config, [other.keys.parent], outline.parent(step))
    del outline.document[step.keys.section][step.place]


def rename(outline: Outline, step: Step, name: str) -> None:
    if not name:
        raise BadInput("The id cannot be empty.")
    section = outline.document[step.keys.section]
    if name != step.name and (name in outline.steps or (isinstance(section, dict) and name in section)):
        raise BadInput(f"The id {name!r:.100} is taken.")
    for config, keys in outline.configs():
        for mention in [*listed(config, keys.after), *listed(config, keys.parent), *outline.inputs(config)]:
            if mention.name == step.name:
                mention.change(name)
    if step.keys.name in step.config:
        step.config[step.keys.name] = name
    if isinstance(section, dict):
        outline.document[step.keys.section] = {name if key == step.name else key: each for key, each in section.items()}


def is_quoted_in(value: Any, name: str) -> bool:
    """Whether some text seems to name a task, as `xcom_pull('name')` does."""
    if isinstance(value, str):
        return name in value and bool(re.search(rf"""['".]{re.escape(name)}['"]""", value))
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(is_quoted_in(each, name) for each in parts)


def put(config: dict[str, Any], path: Sequence[str], value: Any) -> None:
    """None takes the key away, and with it a mapping that held nothing else."""
    key, *rest = path
    if rest:
        inner = {} if config.get(key) is None else config[key]
        if not isinstance(inner, dict):
            raise BadInput(f"Make `{key}` a mapping in the YAML first.")
        put(inner, rest, value)
        value = inner or None
    if value is None:
        config.pop(key, None)
    else:
        config[key] = value

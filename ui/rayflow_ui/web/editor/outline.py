"""The tasks and groups of a document that may have faults, and the places where they name each other."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from rayflow.documents import layouts, reading
from rayflow.documents.faults import Path

_OUTPUT = re.compile(r"\+([^\W\d][\w.-]*)(?:\[.*\])?|([\w.-]+)\.output|X[cC]omArg\(([\w.-]+)\)")


class Keys(NamedTuple):
    """What a format calls things."""

    section: str
    name: str
    after: str
    parent: str
    operator: str


TASKS = Keys("tasks", "task_id", "dependencies", "task_group_name", "operator")
GROUPS = Keys("task_groups", "group_name", "dependencies", "parent_group_name", "")
AIRFLOWS = Keys("tasks", "id", "needs", "", "uses")


class Mention(NamedTuple):
    """A name, as all or part of `holder[key]`."""

    holder: Any
    key: str | int
    start: int = 0
    end: int | None = None

    @property
    def name(self) -> str:
        return str(self.holder[self.key])[self.start : self.end]

    def change(self, name: str) -> None:
        text = str(self.holder[self.key])
        self.holder[self.key] = text[: self.start] + name + (text[self.end :] if self.end else "")


@dataclass
class Step:
    name: str
    keys: Keys
    place: str | int
    config: dict[str, Any]

    @property
    def is_group(self) -> bool:
        return self.keys is GROUPS

    @property
    def path(self) -> Path:
        return self.keys.section, self.place


class Outline:
    """Raises `InvalidDocument` if the text cannot be read. Changes to `document` do not update `steps`."""

    def __init__(self, text: str, dag_id: str) -> None:
        entry = layouts.only_entry(reading.read(text), dag_id)
        self.document: dict[str, Any] = _copied(entry.config)
        self.root, self.keys = entry.path, AIRFLOWS if entry.is_airflows else TASKS
        self.steps: dict[str, Step] = {}
        for keys in (AIRFLOWS,) if entry.is_airflows else (GROUPS, TASKS):
            for step in _steps(self.document.get(keys.section), keys):
                self.steps.setdefault(step.name, step)
        templates = as_mapping(self.document.get("templates")) if entry.is_airflows else {}
        self.templates = {name: as_mapping(each) for name, each in templates.items()}

    def operator_of(self, step: Step) -> str | None:
        name = self._sayer(step, step.keys.operator).get(step.keys.operator)
        return name if isinstance(name, str) else None

    def after(self, step: Step) -> list[str]:
        return list(dict.fromkeys(each.name for each in listed(self._sayer(step, step.keys.after), step.keys.after)))

    def parent(self, step: Step) -> str | None:
        groups = (self.steps.get(each.name) for each in listed(step.config, step.keys.parent))
        return next((each.name for each in groups if each and each.is_group), None)

    def inputs(self, config: dict[str, Any]) -> Iterator[Mention]:
        """Where a task takes another's value."""
        if self.keys is AIRFLOWS:
            yield from _marked(config.get("with"))
            return
        expand = as_mapping(config.get("expand"))
        for holder in (expand, config, as_mapping(config.get("partial"))) if "decorator" in config else (expand,):
            for key, value in holder.items():
                found = _OUTPUT.fullmatch(value) if isinstance(value, str) else None
                if found and found.lastindex and (holder is expand or found.lastindex == 1):
                    yield Mention(holder, key, *found.span(found.lastindex))

    def configs(self) -> Iterator[tuple[dict[str, Any], Keys]]:
        yield from ((step.config, step.keys) for step in self.steps.values())
        yield from ((template, AIRFLOWS) for template in self.templates.values())

    def _sayer(self, step: Step, key: str) -> dict[str, Any]:
        """The step's own arguments, or those of the template from which it has this one."""
        waiting, seen = [step.config], set[str]()
        while waiting:
            if key in (config := waiting.pop()):
                return config
            names = [each.name for each in listed(config, "extends") if each.name not in seen]
            seen.update(names)
            waiting += [self.templates[name] for name in names if name in self.templates]
        return step.config


def as_mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def listed(config: dict[str, Any], key: str) -> list[Mention]:
    """Where one name or a list of names may stand."""
    value = config.get(key)
    found = [Mention(value, at) for at in range(len(value))] if isinstance(value, list) else [Mention(config, key)]
    return [each for each in found if value is not None and isinstance(each.holder[each.key], str | int)]


def _steps(section: Any, keys: Keys) -> Iterator[Step]:
    for place, config in enumerate(section) if isinstance(section, list) else as_mapping(section).items():
        if config is None and isinstance(place, str):
            config = section[place] = {}
        if isinstance(config, dict):
            name = place if isinstance(place, str) else config.get(keys.name)
            if isinstance(name, str | int):
                yield Step(str(name), keys, place, config)


def _marked(value: Any) -> Iterator[Mention]:
    for key, each in enumerate(value) if isinstance(value, list) else as_mapping(value).items():
        if key in ("$x", "$xcom"):
            yield from listed(each, "task") if isinstance(each, dict) else listed(value, str(key))
        elif key != "$const":
            yield from _marked(each)


def _copied(value: Any) -> Any:
    """Unlike `deepcopy`, it parts an alias from its anchor, so that an edit changes one place."""
    if isinstance(value, dict):
        return {key: _copied(each) for key, each in value.items()}
    return [_copied(each) for each in value] if isinstance(value, list) else value

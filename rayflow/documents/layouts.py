"""Finds the DAGs in a text: one by itself, several by id as dag-factory has them, or Airflow's documents."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from rayflow.documents import AIRFLOW_SCHEMA
from rayflow.documents.faults import Path, fault
from rayflow.documents.reading import Stream, check_weight, weigh

DEFAULT = "default"


class Entry(NamedTuple):
    dag_id: str
    path: Path
    config: dict[str, Any]  # With the defaults merged in.

    @property
    def is_airflows(self) -> bool:
        return _is_airflows(self.config)


def entries(stream: Stream, name: str | None = None, defaults: dict[str, Any] | None = None) -> list[Entry]:
    """`name` is the id of a DAG that gives none."""
    found: dict[str, Entry] = {}
    weight = 0
    for path, document in stream.rooted():
        for entry in _in_document(document, path, name, defaults or {}, stream.anchored):
            if found.setdefault(entry.dag_id, entry) is not entry:
                raise fault(entry.path, f"The DAG id {entry.dag_id!r} is there twice.")
            if defaults or DEFAULT in document:
                check_weight(weight := weight + weigh(entry.config), entry.path)
    return list(found.values())


def only_entry(stream: Stream, dag_id: str) -> Entry:
    found = entries(stream, dag_id)
    if len(found) != 1:
        raise fault((), f"This must be one DAG, and it has {len(found)}.")
    if found[0].dag_id != dag_id:
        raise fault(found[0].path, f"This is DAG {found[0].dag_id!r}, but it was sent as {dag_id!r}.")
    return found[0]


def holds_dags(stream: Stream) -> bool:
    """Whether it is meant for Rayflow at all, however wrong it is."""

    def is_dag(config: Any) -> bool:
        tasks = config.get("tasks") if isinstance(config, dict) else None
        listed = tasks.values() if isinstance(tasks, dict) else tasks if isinstance(tasks, list) else ()
        return any(isinstance(task, dict) and not task.keys().isdisjoint({"operator", "decorator"}) for task in listed)

    documents = [each for each in stream.documents if isinstance(each, dict)]
    return any(_is_airflows(each) or any(map(is_dag, [each, *each.values()])) for each in documents)


def merged(defaults: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    both = {
        key: merged(defaults[key], value)
        for key, value in own.items()
        if isinstance(value, dict) and isinstance(defaults.get(key), dict) and "__type__" not in value
    }
    return defaults | own | both


def _is_airflows(document: dict[str, Any]) -> bool:
    return str(document.get("$schema")).startswith(AIRFLOW_SCHEMA)


def _in_document(
    document: Any, path: Path, name: str | None, defaults: dict[str, Any], anchored: set[str]
) -> Iterator[Entry]:
    if not isinstance(document, dict):
        raise fault(path, "A document must be a mapping, with a DAG's `tasks` or with DAGs by their ids.")
    if isinstance(document.get(DEFAULT), dict) and "tasks" in document[DEFAULT]:
        anchored = set()  # A DAG then needs no tasks of its own.
    by_id = {
        key: value
        for key, value in document.items()
        if key not in (DEFAULT, "$schema") and not _is_aside(key, value, anchored)
    }
    has_dags = any(isinstance(value, dict) and "tasks" in value for value in by_id.values())
    if _is_airflows(document) or "tasks" in document or not (has_dags or DEFAULT in document):
        dag_id = document.get("dag_id", name)
        if not isinstance(dag_id, str):
            raise fault((*path, "dag_id"), "A DAG needs its `dag_id`, as text, or its id as the key above it.")
        own = {key: value for key, value in document.items() if not key.startswith(("x-", "."))}
        yield Entry(dag_id, path, own if _is_airflows(document) else merged(defaults, own))
        return
    shared = document.get(DEFAULT) or {}
    for key, config in ({DEFAULT: shared} | by_id).items():
        if not isinstance(config, dict):
            raise fault((*path, key), "This must be a mapping of a DAG's arguments.")
    shared = merged(defaults, shared)
    for dag_id, config in by_id.items():
        if config.get("dag_id", dag_id) != dag_id:
            raise fault((*path, dag_id, "dag_id"), "This differs from the key that the DAG stands under.")
        yield Entry(dag_id, (*path, dag_id), merged(shared, config))


def _is_aside(key: str, value: Any, anchored: set[str]) -> bool:
    """What is only there for aliases to refer to."""
    return key.startswith(".") or (
        (key.startswith("x-") or key in anchored) and not (isinstance(value, dict) and "tasks" in value)
    )

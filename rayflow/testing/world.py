"""All that a run of `dag.test()` knows, and its answers to what tasks ask of the engine."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from tempfile import TemporaryDirectory
from typing import Any

from rayflow.errors import NotFound
from rayflow.protocol import ml, requests
from rayflow.protocol.requests import AssetEventInfo, InstanceInfo, Keep, Reply, Request
from rayflow.protocol.work import AssetEventDraft, RunInfo, Value
from rayflow.rules.instances import Instance
from rayflow.rules.run import Run
from rayflow.testing.lookups import Lookup, Lookups


class MemorySpill:
    def __init__(self) -> None:
        self._files: list[bytes] = []
        self.instance = ""  # The one that is running.

    @cached_property
    def _folder(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="rayflow-checkpoints-")

    @property
    def checkpoint_url(self) -> str:
        """It lasts for as long as anything refers to the run."""
        return f"{self._folder.name}/{self.instance}"

    def write(self, frames: Sequence[bytes | memoryview], /, keep: Keep = "run") -> str:
        self._files.append(b"".join(frames))
        return str(len(self._files) - 1)

    def read(self, path: str, start: int = 0, end: int | None = None, /) -> memoryview:
        return memoryview(self._files[int(path)])[start:end]


class World:
    """One run of one DAG. No other run has ever been."""

    def __init__(self, info: RunInfo, run: Run) -> None:
        self.info = info
        self.run = run
        self.spill = MemorySpill()
        self.lookups = Lookups()
        self.cache: dict[str, ml.Cached] = {}
        self.metrics: dict[tuple[str, int], dict[str, float | None]] = {}
        self.asset_events: list[AssetEventInfo] = []
        self._xcoms: dict[tuple[str, int], dict[str, Value]] = {}

    def xcoms(self, task_id: str, map_index: int) -> dict[str, Value]:
        return self._xcoms.setdefault((task_id, map_index), {})

    def instances(self, task_id: str, within: tuple[int, ...] = ()) -> list[Instance]:
        node = self.run.graph.nodes.get(task_id)
        return list(self.run.instances.under(node, within)) if node else []

    def emit(self, draft: AssetEventDraft, source: Instance) -> None:
        event = AssetEventInfo(
            id=len(self.asset_events) + 1,
            name=draft.name or draft.uri or "",
            uri=draft.uri or draft.name or "",
            group=draft.group,
            timestamp=datetime.now(UTC),
            extra=draft.extra,
            aliases=draft.aliases,
            source_dag_id=self.info.dag_id,
            source_run_id=self.info.run_id,
            source_task_id=source.task_id,
            source_map_index=source.map_index,
        )
        self.asset_events.append(event)

    def answer(self, request: Request[Any], caller: Instance | None) -> Any:
        if isinstance(request, Lookup):
            return self.lookups.answer(request)
        dag_id = getattr(request, "dag_id", None) or self.info.dag_id
        this_run = dag_id == self.info.dag_id and getattr(request, "run_id", None) in (None, self.info.run_id)
        match request:
            case requests.PushXCom(key=key, value=value) if caller:
                own = self.xcoms(caller.task_id, caller.map_index)
                own.pop(key, None)
                return own.update({} if value is None else {key: value})
            case requests.ListXComs(task_id=task_id, key=key, within=within):
                found = self.instances(task_id, within) if this_run else []
                return [each.map_index for each in found if key in self.xcoms(task_id, each.map_index)]
            case requests.PullXComs(task_id=task_id, key=key, map_indexes=indexes):
                stored = {index: self.xcoms(task_id, index).get(key) for index in indexes if this_run}
                return {index: value for index, value in stored.items() if value is not None}
            case ml.FindFreshStart():
                return 0
            case ml.GetCached(key=key):
                return self.cache.get(key)
            case ml.PutCached(entries=entries):
                return self.cache.update(entries)
            case ml.RecordMetrics(values=numbers) if caller:
                return self.metrics.setdefault((caller.task_id, caller.map_index), {}).update(numbers)
            case ml.RecentMetric():
                return []
            case requests.FindAssetEvents():
                return self._find_events(request)
            case requests.FindRuns() if this_run:
                return [self.info] if self._passes(request) else []
            case requests.FindInstances(task_ids=task_ids) if dag_id == self.info.dag_id:
                names = self.run.graph.nodes if task_ids is None else task_ids
                return [describe(each) for name in names if this_run for each in self.instances(name)]
            case requests.FindTasks(group_id=group_id) if this_run:
                return self._tasks_of(group_id)
        raise NotFound(
            f"dag.test() has only this one run of {self.info.dag_id!r}, so it cannot answer "
            f"{type(request).__name__} for {dag_id!r}. Pass the task over with mark_success_pattern."
        )

    def _passes(self, query: requests.FindRuns) -> bool:
        run = self.info
        return (
            (query.run_ids is None or run.run_id in query.run_ids)
            and (query.logical_dates is None or run.logical_date in query.logical_dates)
            and (query.before is None or (run.logical_date is not None and run.logical_date < query.before))
            and query.state in (None, run.state)
        )

    def _tasks_of(self, group_id: str | None) -> list[str]:
        spec = self.run.graph.spec
        spec.require_group(group_id)
        return spec.tasks_in(group_id)

    def _find_events(self, query: requests.FindAssetEvents) -> list[AssetEventInfo]:
        found = [
            event
            for event in self.asset_events
            if not query.triggering
            and query.name in (None, event.name)
            and query.uri in (None, event.uri)
            and query.alias in (None, *event.aliases)
            and (query.after or event.timestamp) <= event.timestamp <= (query.before or event.timestamp)
        ]
        return (found[::-1] if query.descending else found)[: query.limit]


class MemoryLink:
    def __init__(self, world: World, caller: Instance | None) -> None:
        self._world, self._caller = world, caller

    def call(self, request: Request[Reply], /) -> Reply:
        reply: Reply = self._world.answer(request, self._caller)
        return reply


def describe(instance: Instance) -> InstanceInfo:
    return InstanceInfo(
        task_id=instance.task_id,
        map_index=instance.map_index,
        state=instance.state,
        try_number=instance.try_number,
        start_date=instance.started_at,
        end_date=instance.ended_at,
    )

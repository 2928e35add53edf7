"""What `dag.test()` returns."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from rayflow.errors import NotFound
from rayflow.protocol.work import BOOKKEEPING_KEYS, RETURN_KEY
from rayflow.rules.instances import Instance
from rayflow.runtime import values
from rayflow.testing.world import World


class FinishedRun:
    """An instance has `task_id`, `map_index`, `state`, `try_number` and `error`."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.dag_id = world.info.dag_id
        self.run_id = world.info.run_id
        self.logical_date = world.info.logical_date
        self.state = world.info.state
        self.conf = json.loads(world.info.conf)
        self.asset_events = world.asset_events

    def __repr__(self) -> str:
        return f"<Run {self.dag_id} {self.run_id}: {self.state}>"

    def get_task_instances(self, state: Iterable[str] | str | None = None) -> list[Instance]:
        states = None if state is None else {state} if isinstance(state, str) else set(state)
        found = [each for each in self._world.run.instances if states is None or each.state in states]
        return sorted(found, key=lambda each: (each.task_id, each.map_index))

    def get_task_instance(self, task_id: str, map_index: int = -1) -> Instance | None:
        return next((each for each in self._world.instances(task_id) if each.map_index == map_index), None)

    def result(self, task_id: str, key: str = RETURN_KEY) -> Any:
        """What the task returned or pushed, or None. For a mapped task, a list of what its instances did."""
        world = self._world
        if task_id not in world.run.graph.nodes:
            raise NotFound(f"DAG {self.dag_id!r} has no task {task_id!r}.")
        stored = [world.xcoms(task_id, each.map_index).get(key) for each in world.instances(task_id)]
        found = [values.decode(value, world.spill) for value in stored if value is not None]
        return found if world.run.graph.nodes[task_id].scopes else next(iter(found), None)

    def metrics(self, task_id: str, map_index: int = -1) -> dict[str, float | None]:
        """The last value of each metric that the instance recorded."""
        return self._world.metrics.get((task_id, map_index), {})

    def record(self) -> dict[str, Any]:
        """The run as plain JSON, in the form of `rayflow run --json`."""
        return {
            "logical_date": self.logical_date.isoformat() if self.logical_date else None,
            "conf": self.conf,
            "state": self.state.value,
            "tasks": [self._record_of(instance) for instance in self.get_task_instances()],
        }

    def _record_of(self, instance: Instance) -> dict[str, Any]:
        xcoms = self._world.xcoms(instance.task_id, instance.map_index)
        return {
            "task_id": instance.task_id,
            "map_index": instance.map_index,
            "state": instance.state.value if instance.state else None,
            "try_number": instance.try_number,
            "xcom": {
                key: values.plain(value, self._world.spill, masked=False)
                for key, value in xcoms.items()
                if not key.startswith(BOOKKEEPING_KEYS)
            },
        }

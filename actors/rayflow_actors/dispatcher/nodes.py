"""The nodes that workers may go to."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Callable

import ray

from rayflow.rules import placement, slots
from rayflow_actors import survey
from rayflow_actors.cluster import Site
from rayflow_actors.worker.remote import node_mark

log = logging.getLogger(__name__)

_LOOK_AGAIN_AFTER = 10  # Or after as long as it has had its fault, so that the autoscaler finds it idle in the end.


class Nodes:
    """One that joins is used once it has shown that it has this Rayflow, and that what it stores would not be lost."""

    def __init__(self, site: Site, on_change: Callable[[], None]) -> None:
        self.usable: dict[str, dict[str, int]] = {}
        self.marks: frozenset[str] = frozenset()  # Of those, for workers to know them by.
        self.store_bytes = 0
        self._site, self._on_change = site, on_change
        self._alive: dict[str, dict[str, float]] = {}
        self._fit = {site.control_node}
        self._faults: dict[str, str] = {}
        self._first_seen: dict[str, float] = {}
        self._due: dict[str, float] = {}
        self._surveys: set[asyncio.Task[None]] = set()

    @property
    def judged(self) -> list[str]:
        """Not those that have just joined: to ask for room beyond them would start a second node for the same work."""
        return [node for node in self._alive if node in self._fit or node in self._faults]

    @property
    def fault(self) -> str | None:
        """Why some node is not used."""
        return next(iter(self._faults.values()), None)

    def would_be_refused(self, needs: slots.Amounts) -> bool:
        """Whether a node that has room is not used. More of its kind would have the same fault."""
        return any(placement.holds(slots.amounts(self._alive.get(node, {})), needs) for node in self._faults)

    def total(self) -> Counter[str]:
        return sum(map(Counter, self.usable.values()), Counter())

    async def look(self) -> None:
        known = await asyncio.to_thread(ray.nodes)
        self._alive = {node["NodeID"]: node["Resources"] for node in known if node["Alive"]}
        self._first_seen = {node: self._first_seen.get(node, time.monotonic()) for node in self._alive}
        self._fit &= self._alive.keys()
        self._faults = {node: fault for node, fault in self._faults.items() if node in self._alive}
        self._due = {node: self._due.get(node, 0) for node in self._alive.keys() - self._fit}
        for node in [node for node, due in self._due.items() if due <= time.monotonic()]:
            self._due[node] = math.inf
            task = asyncio.create_task(self._survey(node))
            self._surveys.add(task)
            task.add_done_callback(self._surveys.discard)
        self._take_stock()

    async def _survey(self, node: str) -> None:
        fault = await survey.fault_of(node, self._site.storage_url, folders_only=True)
        now = time.monotonic()
        self._due[node] = now + max(_LOOK_AGAIN_AFTER, now - self._first_seen.get(node, now))
        if fault is None:
            self._fit.add(node)
            self._faults.pop(node, None)
        elif fault != self._faults.get(node):
            log.warning("Node %s gets no tasks: %s", node[:8], fault)
            self._faults[node] = fault
            self._on_change()
        self._take_stock()

    def _take_stock(self) -> None:
        # A head with no CPUs is meant to run nothing, not even what asks for none.
        usable = {
            node: slots.amounts(has)
            for node, has in self._alive.items()
            if node in self._fit and (has.get("CPU") or node != self._site.control_node)
        }
        self.marks = frozenset(map(node_mark, usable))
        self.store_bytes = int(sum(self._alive[node].get("object_store_memory", 0) for node in usable))
        if usable != self.usable:
            self.usable = usable
            self._on_change()

"""How the autoscaler learns of the work that the dispatcher holds back.

It sees only what has been submitted, so a task that does nothing stands in for each worker that no node has room for.
`request_resources` will not do: the autoscaler grants all of such a request or none, so one queue at its largest size
would keep all others from growing.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import ray

from rayflow.rules import slots

Shape = tuple[tuple[str, int], ...]  # What one worker takes from its node.

_beacon = ray.remote(max_retries=0)(lambda: None)


class Beacons:
    def __init__(self) -> None:
        self._lit: dict[Shape, list[Any]] = {}
        self._nodes: frozenset[str] = frozenset()

    @property
    def are_lit(self) -> bool:
        return bool(self._lit)

    def show(self, wanted: Mapping[Shape, int], nodes: Collection[str]) -> None:
        """Ask for room beyond these nodes. Ray does not count parts of a core, so it may think that they have some."""
        has_moved, self._nodes = self._nodes != frozenset(nodes), frozenset(nodes)
        for shape in self._lit.keys() | wanted.keys():
            lit, count = self._lit.pop(shape, []), wanted.get(shape, 0)
            lit = ray.wait(lit, num_returns=len(lit), timeout=0)[1] if lit else lit
            while len(lit) > (0 if has_moved else count):
                ray.cancel(lit.pop())
            if len(lit) < count:
                with suppress(ValueError):  # Ray refuses the shape, and the task is told so once it has a node.
                    beacon = self._for(shape)
                    lit += [beacon.remote() for _ in range(count - len(lit))]
            if lit:
                self._lit[shape] = lit

    def _for(self, shape: Shape) -> Any:
        needs = {name: amount / slots.UNIT for name, amount in shape}
        return _beacon.options(
            num_cpus=needs.pop("CPU", 0.001),
            num_gpus=needs.pop("GPU", 0),
            memory=needs.pop("memory", None),
            resources=needs,
            label_selector={"ray.io/node-id": f"!in({','.join(sorted(self._nodes))})"},
        )

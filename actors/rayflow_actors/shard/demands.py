"""How many workers this shard has asked the dispatcher for, and what it was allowed."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime, timedelta

from rayflow.rules.lanes import Lane
from rayflow_actors import cluster
from rayflow_actors.messages import Allowance, Demand
from rayflow_actors.shard.desk import Desk, now

_LOWER_AFTER = timedelta(milliseconds=20)
_STALLED_AFTER = timedelta(seconds=60)


class Demands:
    """For a lane, `rank` is that of its next task, `wanted` the workers that it has work for, `present` its own."""

    def __init__(
        self, desk: Desk, rank: Callable[[Lane], int | None], wanted: Callable[[Lane], int], present: Counter[Lane]
    ) -> None:
        self.told: dict[Lane, Demand] = {}
        self.allowances: dict[Lane, Allowance] = {}
        self._desk, self._rank, self._wanted, self._present = desk, rank, wanted, present
        self._lowering: set[Lane] = set()
        self._unserved: dict[Lane, datetime] = {}  # Since when each has had work and no worker.

    def review(self, lane: Lane) -> None:
        demand, told = self._demand(lane), self.told.get(lane)
        if told is None or demand.wanted > told.wanted or demand.rank > told.rank:
            self.announce(lane)
        elif demand != told and lane not in self._lowering:
            # Demand dips between any two tasks of a chain, and that is no news.
            self._lowering.add(lane)
            self._desk.timers.set(lane, now() + _LOWER_AFTER, self.announce)

    def announce(self, lane: Lane) -> None:
        self._lowering.discard(lane)
        demand = self._demand(lane)
        if demand != self.told.get(lane, Demand(lane=lane, wanted=0, rank=0)):
            self._desk.tell(cluster.DISPATCHER, demand)
        if demand.wanted:
            self.told[lane] = demand
        else:
            self.told.pop(lane, None)
        if demand.wanted and not self._present[lane]:
            self._unserved.setdefault(lane, now())
        else:
            self.note_served(lane)

    def allow(self, allowance: Allowance) -> None:
        self.allowances[allowance.lane] = allowance
        if allowance.lane in self._unserved:
            self._unserved[allowance.lane] = now()

    def note_served(self, lane: Lane) -> None:
        self._unserved.pop(lane, None)

    def start_afresh(self) -> None:
        """For a dispatcher that knows nothing of this shard."""
        self.told.clear()
        self.allowances.clear()

    def stalled(self) -> str | None:
        for lane, since in self._unserved.items():
            allowance = self.allowances.get(lane)
            # Installing an environment may rightly take long.
            if now() - since > _STALLED_AFTER and not (lane.runtime_env or (allowance and allowance.reason)):
                return f"Queue {lane.queue!r} has had room and waiting tasks since {since:%H:%M:%S} UTC, but no worker."
        return None

    def _demand(self, lane: Lane) -> Demand:
        wanted = self._wanted(lane)
        if wanted > 2 * self._present[lane] + 64:
            wanted = 1 << (wanted.bit_length() - 1)  # Far more than it can get, so the exact number is no news either.
        told, rank = self.told.get(lane), self._rank(lane)
        return Demand(lane=lane, wanted=wanted, rank=rank if rank is not None else told.rank if told else 0)

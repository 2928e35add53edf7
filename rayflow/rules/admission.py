"""Which ready task goes next: queues for each lane, behind the limits that DAGs and tasks set.

A limit is a `Gate`. A ticket waits in its lane only while its gates have room for it, and otherwise at the gate that
has none. So a lane's length is what could start at once, and a DAG at its limit is in nobody's way.
"""

from __future__ import annotations

import heapq
from collections import Counter, OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from rayflow.rules.lanes import Lane

Item = TypeVar("Item", bound=Hashable)


@dataclass(eq=False)
class Gate(Generic[Item]):
    name: str
    limit: int
    holders: set[Item] = field(default_factory=set)
    # By lane, so that tickets which wait for a GPU do not keep those that need none from the gate.
    queued: Counter[Lane] = field(default_factory=Counter)
    parked: dict[Lane, list[Ticket[Item]]] = field(default_factory=dict)

    def has_room(self, lane: Lane) -> bool:
        return len(self.holders) + self.queued[lane] < self.limit


@dataclass(eq=False, slots=True)
class Ticket(Generic[Item]):
    item: Item
    lane: Lane
    rank: int  # The highest goes first. Within a rank, DAGs take turns.
    dag_id: str
    order: tuple[int, ...]  # Within the DAG, the lowest goes first.
    gates: tuple[Gate[Item], ...] = ()
    parked_at: Gate[Item] | None = None
    is_void: bool = False

    def __lt__(self, other: Ticket[Item]) -> bool:
        return self.order < other.order


class Admission(Generic[Item]):
    def __init__(self) -> None:
        self.changed: set[Lane] = set()  # Lanes whose length has changed. The caller empties it.
        self._lengths: Counter[Lane] = Counter()
        self._lanes: dict[Lane, dict[int, OrderedDict[str, list[Ticket[Item]]]]] = {}

    def length(self, lane: Lane) -> int:
        return self._lengths[lane]

    def lanes(self) -> list[Lane]:
        return list(self._lengths)

    def total(self) -> int:
        return self._lengths.total()

    def rank(self, lane: Lane) -> int | None:
        """That of the lane's next ticket."""
        return max(self._lanes.get(lane, ()), default=None)

    def offer(self, ticket: Ticket[Item]) -> None:
        for gate in ticket.gates:
            if not gate.has_room(ticket.lane):
                ticket.parked_at = gate
                heapq.heappush(gate.parked.setdefault(ticket.lane, []), ticket)
                return
        ticket.parked_at = None
        turns = self._lanes.setdefault(ticket.lane, {}).setdefault(ticket.rank, OrderedDict())
        heapq.heappush(turns.setdefault(ticket.dag_id, []), ticket)
        self._count(ticket, +1)

    def withdraw(self, ticket: Ticket[Item]) -> None:
        ticket.is_void = True
        if ticket.parked_at is None:
            self._count(ticket, -1)
            self._refill(ticket.gates)

    def put_first(self, lane: Lane, dag_id: str) -> None:
        """Make it a DAG's turn, unless others outrank it."""
        if (ranks := self._lanes.get(lane)) and dag_id in (turns := ranks[max(ranks)]):
            turns.move_to_end(dag_id, last=False)

    def take(self, lane: Lane) -> Ticket[Item] | None:
        """The lane's next ticket. Its item then holds its gates, until `release`."""
        while ranks := self._lanes.get(lane):
            ticket = _pop(ranks)
            if ticket.is_void:
                continue
            self._count(ticket, -1)
            if all(len(gate.holders) < gate.limit for gate in ticket.gates):
                for gate in ticket.gates:
                    gate.holders.add(ticket.item)
                return ticket
            # A ticket of another lane took the place first.
            self.offer(ticket)
            self._refill(ticket.gates)
        return None

    def release(self, gate: Gate[Item], item: Item) -> None:
        if item in gate.holders:
            gate.holders.remove(item)
            self._refill((gate,))

    def _count(self, ticket: Ticket[Item], change: int) -> None:
        lane = ticket.lane
        self.changed.add(lane)
        self._lengths[lane] += change
        if not self._lengths[lane]:
            del self._lengths[lane], self._lanes[lane]
        for gate in ticket.gates:
            gate.queued[lane] += change

    def _refill(self, gates: tuple[Gate[Item], ...]) -> None:
        for gate in gates:
            for lane, parked in list(gate.parked.items()):
                while parked and gate.has_room(lane):
                    if not (ticket := heapq.heappop(parked)).is_void:
                        self.offer(ticket)
                if not parked:
                    del gate.parked[lane]


def _pop(ranks: dict[int, OrderedDict[str, list[Ticket[Item]]]]) -> Ticket[Item]:
    rank = max(ranks)
    turns = ranks[rank]
    dag_id, tickets = turns.popitem(last=False)
    ticket = heapq.heappop(tickets)
    if tickets:
        turns[dag_id] = tickets
    elif not turns:
        del ranks[rank]
    return ticket

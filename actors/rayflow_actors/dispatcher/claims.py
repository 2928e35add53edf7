"""The workers that each shard wants for each lane, and how many of them the nodes, pools and queues allow."""

from collections import Counter
from typing import NamedTuple

from rayflow.rules import placement, slots
from rayflow.rules.lanes import OWN_LIMITS, Lane
from rayflow_actors.cluster import Site
from rayflow_actors.dispatcher.beacons import Shape
from rayflow_actors.dispatcher.nodes import Nodes
from rayflow_actors.messages import Allowance, PoolSlots

_MOST_BEACONS = 256  # For each claim. More are lit as nodes arrive.


class _Room(NamedTuple):
    obstacle: str | None  # Why the lane could not get a worker even if nothing else ran.
    most: tuple[int, str] | None


class Claims:
    def __init__(self, site: Site, nodes: Nodes) -> None:
        self.all: dict[tuple[int, Lane], slots.Claim] = {}  # By shard and lane.
        self._site, self._nodes = site, nodes
        self._pools = PoolSlots(slots={}, teams={})
        # What follows from the nodes and pools alone. With many pools, to work it out anew would be most of a round.
        self._room: dict[Lane, _Room] = {}
        self._limits = self._read_limits()

    def of(self, shard: int, lane: Lane) -> slots.Claim:
        return self.all.get((shard, lane)) or self.all.setdefault((shard, lane), slots.Claim(slots.needs(lane)))

    def withdraw(self, shard: int) -> None:
        for (index, _), claim in self.all.items():
            if index == shard:
                claim.wanted = 0

    def pools_changed(self, pools: PoolSlots) -> None:
        self._pools = pools
        self._limits, self._room = self._read_limits(), {}

    def nodes_changed(self) -> None:
        self._room = {}

    def users_limits(self) -> set[str]:
        """The names of the pools and queues that users have limited."""
        return self._limits.keys() - {slots.QUEUE + name for name in OWN_LIMITS}

    def lacking(self) -> Counter[Shape]:
        """The workers that only want of nodes holds back."""
        lanes = {claim: lane for (_, lane), claim in self.all.items() if not slots.refusal(lane, *self._pool_rules)}
        lacking: Counter[Shape] = Counter()
        if any(claim.wanted > claim.held for claim in lanes):
            for claim, count in slots.held_back(list(lanes), self._limits, _MOST_BEACONS).items():
                if not self._nodes.would_be_refused(needs := slots.node_needs(lanes[claim])):
                    lacking[tuple(needs.items())] += count
        return +lacking

    def share_out(self) -> dict[slots.Claim, slots.Share]:
        self.all = {key: claim for key, claim in self.all.items() if claim.wanted or claim.held}
        self._room = {lane: self._room.get(lane) or self._room_for(lane) for _, lane in self.all}
        for (_, lane), claim in self.all.items():
            claim.most = self._room[lane].most
        return slots.share_out(list(self.all.values()), self._capacity())

    def allowance(self, lane: Lane, share: slots.Share) -> Allowance:
        """What a shard is told of a share from the latest `share_out`."""
        obstacle = self._room[lane].obstacle
        if obstacle and self._nodes.fault:
            obstacle = f"{obstacle}; a node is not used because {self._nodes.fault}"
        return Allowance(
            lane=lane,
            workers=0 if obstacle else share.target if share.must_shrink else None,
            reason=obstacle or (share.short_of and slots.explain_full(share.short_of)),
            stuck=obstacle is not None and self._site.is_fixed,
        )

    @property
    def _pool_rules(self) -> tuple[dict[str, int], dict[str, str]]:
        return self._pools.slots, self._pools.teams

    def _room_for(self, lane: Lane) -> _Room:
        nodes = self._nodes.usable.values()
        if obstacle := slots.impossible(lane, nodes, *self._pool_rules):
            return _Room(obstacle, (0, "room"))  # What a lane cannot use must not be kept for it.
        return _Room(None, placement.most(slots.node_needs(lane), nodes))

    def _read_limits(self) -> dict[str, int]:
        limits = {slots.QUEUE + name: limit for name, limit in (OWN_LIMITS | self._site.queue_limits).items()}
        limits |= {slots.POOL + name: count for name, count in self._pools.slots.items()}
        return {name: limit * slots.UNIT for name, limit in limits.items() if limit >= 0}

    def _capacity(self) -> dict[str, int]:
        # What is asked for and does not exist has a capacity of nothing, so that it keeps nothing else reserved.
        asked = {name for claim in self.all.values() for name in claim.needs}
        asked -= {slots.POOL + name for name in self._pools.slots}
        unknown = {name: 0 for name in asked if not name.startswith((slots.QUEUE, slots.BACKFILL))}
        capacity = unknown | dict(self._nodes.total()) | self._limits
        return capacity | slots.backfill_limits(self.all.values(), capacity)

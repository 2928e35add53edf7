"""How the cluster's resources, the pools and the queues' limits are shared between lanes and shards."""

import heapq
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from rayflow.rules.lanes import Lane

UNIT = 10_000  # Amounts are whole ten-thousandths, as in Ray, so that sums are exact.
POOL, QUEUE, BACKFILL = "pool:", "queue:", "backfill:"
BACKFILL_SHARE = 0.75  # Tasks are not pre-empted, so only what backfills leave free is there at once for live runs.

Amounts = Mapping[str, int]


def amounts(resources: Mapping[str, float]) -> dict[str, int]:
    return {name: round(amount * UNIT) for name, amount in resources.items() if amount}


def node_needs(lane: Lane) -> dict[str, int]:
    """What one worker takes from its node, under Ray's names."""
    accelerator = {f"accelerator_type:{lane.accelerator_type}": 0.001} if lane.accelerator_type else {}
    return amounts(
        {"CPU": lane.num_cpus, "GPU": lane.num_gpus, "memory": lane.memory} | dict(lane.resources) | accelerator
    )


def needs(lane: Lane) -> dict[str, int]:
    own = node_needs(lane) | amounts({QUEUE + lane.queue: 1} | {POOL + name: slots for name, slots in lane.pools})
    return ({BACKFILL + name: amount for name, amount in own.items()} if lane.is_backfill else {}) | own


def backfill_limits(claims: Iterable["Claim"], capacity: Amounts) -> dict[str, int]:
    """A share of each resource, but always enough for one task."""
    limits: dict[str, int] = {}
    for claim in claims:
        for name, amount in claim.needs.items():
            if name.startswith(BACKFILL) and (whole := capacity.get(name.removeprefix(BACKFILL))) is not None:
                limits[name] = max(limits.get(name, 0), int(whole * BACKFILL_SHARE), amount)
    return limits


def refusal(lane: Lane, pools: Mapping[str, int], teams: Mapping[str, str] | None) -> str | None:
    """Why its pools would never give the lane a worker. `teams` own pools."""
    for name, slots in lane.pools:
        if name not in pools:
            return f"there is no pool {name!r} (add it with `rayflow pools set`, or in rayflow.toml)"
        if teams and teams.get(name, lane.team) != lane.team:
            return f"pool {name!r} belongs to team {teams[name]!r}, and the DAG does not"
        if 0 <= pools[name] < slots:
            return f"it needs {slots} of the slots of pool {name!r}, which has {pools[name]}"
    return None


def impossible(
    lane: Lane, nodes: Collection[Amounts], pools: Mapping[str, int], teams: Mapping[str, str] | None = None
) -> str | None:
    """Why the lane could not get a worker even if nothing else ran."""
    if refused := refusal(lane, pools, teams):
        return refused
    wanted = node_needs(lane)
    if any(all(node.get(name, 0) >= amount for name, amount in wanted.items()) for node in nodes):
        return None
    if not nodes:
        return "no node that runs tasks is up"
    lacking = {name: amount for name, amount in wanted.items() if all(node.get(name, 0) < amount for node in nodes)}
    return "no node has " + " and ".join(_describe(name, amount) for name, amount in (lacking or wanted).items())


def _describe(name: str, amount: int) -> str:
    count = amount / UNIT
    if name == "memory":
        return f"{describe_memory(count)} of memory"
    if name in ("CPU", "GPU"):
        return f"{count:g} {name}{'' if count == 1 else 's'}"
    if name.startswith("accelerator_type:"):
        return f"an accelerator of type {name.partition(':')[2]}"
    return f"{count:g} of the resource {name!r}"


def describe_memory(size: float) -> str:
    return f"{size / 2**30:.4g} GiB" if size >= 2**30 else f"{size / 2**20:.4g} MiB"


def explain_full(name: str) -> str:
    if name.startswith(POOL):
        return f"pool {name.removeprefix(POOL)!r} is full"
    if name.startswith(BACKFILL):
        return "backfills have their share, and the rest is kept for live runs"
    if name.startswith(QUEUE):
        return f"queue {name.removeprefix(QUEUE)!r} is at its limit"
    return f"not enough {name} is free"


@dataclass(eq=False, slots=True)
class Claim:
    """One shard's use of one lane."""

    needs: Amounts  # For each worker.
    wanted: int = 0  # Workers that it has work for, busy ones included.
    held: int = 0  # Workers that it has been given.
    rank: int = 0
    waiting_since: float = 0  # When it last gave a worker back, or began to want one.
    most: tuple[int, str] | None = None  # How many the nodes could hold at all, and what they lack for more.

    @property
    def turn(self) -> tuple[int, bool, float]:
        """The lowest is served first."""
        return -self.rank, self.held > 0, self.waiting_since


@dataclass(slots=True)
class Share:
    target: int = 0  # The workers that it is due.
    launch: int = 0  # How many more it can have now.
    must_shrink: bool = False  # Another claim waits for what it holds beyond its target.
    short_of: str | None = None  # What keeps it from all that it wants.


def share_out(claims: Sequence[Claim], capacity: Amounts) -> dict[Claim, Share]:
    """Deal everything out afresh, a worker at a time: higher ranks first, and evenly within a rank.

    Whoever has waited longest with nothing is dealt first, and what a claim is due is kept for it while others give it
    up. So a large request is not starved by small ones. Whatever `capacity` does not name has no limit.
    """
    shares = {claim: Share() for claim in claims}
    undealt = dict(capacity)
    order: list[Claim] = []
    # Past the first worker, ties go to whoever holds one already, so that an odd slot does not change hands for ever.
    turns = [
        (-claim.rank, 0, claim.held > 0, claim.waiting_since, at) for at, claim in enumerate(claims) if claim.wanted
    ]
    heapq.heapify(turns)
    while turns:
        rank, dealt, _, since, at = heapq.heappop(turns)
        claim = claims[at]
        share = shares[claim]
        share.short_of = claim.most[1] if claim.most and dealt >= claim.most[0] else _take(undealt, claim.needs)
        if share.short_of is None:
            share.target = dealt = dealt + 1
            if dealt > claim.held:
                order.append(claim)
            if dealt < claim.wanted:
                heapq.heappush(turns, (rank, dealt, claim.held <= dealt, since, at))

    # With many pools most claims only wait, and from here on they cost nothing.
    holders, free = [claim for claim in claims if claim.held], dict(capacity)
    for claim in holders:
        for name in claim.needs.keys() & free.keys():
            free[name] -= claim.needs[name] * claim.held
    contested = {name for claim in holders for name in claim.needs if free.get(name, 0) < 0}
    for claim in order:
        if short_of := _take(free, claim.needs):
            shares[claim].short_of = short_of
            contested.update(name for name, amount in claim.needs.items() if free.get(name, amount) < amount)
        else:
            shares[claim].launch += 1
    for claim in holders:
        shares[claim].must_shrink = claim.held > shares[claim].target and not contested.isdisjoint(claim.needs)
    return shares


def held_back(claims: Sequence[Claim], limits: Amounts, most: int) -> dict[Claim, int]:
    """How many more workers each claim would get with nodes enough, up to `most`. `limits` are pools' and queues'."""
    unbounded = {claim: replace(claim, wanted=min(claim.wanted, claim.held + most), most=None) for claim in claims}
    due = share_out(list(unbounded.values()), limits)
    return {claim: max(0, due[copy].target - claim.held) for claim, copy in unbounded.items()}


def _take(stock: dict[str, int], wanted: Amounts) -> str | None:
    """Take all that is wanted, or nothing and name what is short."""
    for name, amount in reversed(list(wanted.items())):  # Pools and queues explain a wait better than CPUs do.
        if stock.get(name, amount) < amount:
            return name
    for name, amount in wanted.items():
        if name in stock:
            stock[name] -= amount
    return None

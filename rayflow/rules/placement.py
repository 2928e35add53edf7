"""Where on the cluster a worker fits. Enough may be free in all, and yet not on one node, or not on one GPU."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct

from rayflow.rules.slots import UNIT, Amounts


class Seat(Struct, frozen=True, array_like=True):
    """Where Ray has put a worker."""

    node: str
    host: str = ""
    gpus: tuple[str, ...] = ()  # Unknown until it has started.


class _Room:
    def __init__(self, total: Amounts) -> None:
        self.total = total
        self.free = Counter(total)
        self.kept: set[str] = set()  # What is being cleared for a larger worker.
        self._gpus: Counter[object] = Counter()  # The used part of each GPU that is in use.

    def lacks(self, needs: Amounts) -> list[str]:
        return [name for name, amount in needs.items() if name in self.kept or self._largest(name) < amount]

    def _largest(self, name: str) -> int:
        if name != "GPU":
            return self.free[name]
        unused = self.total.get(name, 0) - UNIT * len(self._gpus)
        return unused if unused > 0 else UNIT - min(self._gpus.values(), default=UNIT)

    def take(self, needs: Amounts, gpus: Iterable[object] = ()) -> None:
        self.free.subtract(needs)
        if wanted := needs.get("GPU"):
            share = min(wanted, UNIT)
            # As Ray does, a share goes to the fullest GPU that has room for it.
            begun = [gpu for gpu, used in self._gpus.most_common() if used + share <= UNIT]
            for gpu in gpus or begun[:1] or [object() for _ in range(wanted // share)]:
                self._gpus[gpu] += share


class Floor:
    """What each node has free, beside the workers that are seated."""

    def __init__(self, nodes: Mapping[str, Amounts], seated: Iterable[tuple[Amounts, Seat]]) -> None:
        self._rooms = {node: _Room(total) for node, total in nodes.items()}
        for needs, seat in sorted(seated, key=lambda one: not one[1].gpus):
            if seat.node in self._rooms:
                self._rooms[seat.node].take(needs, seat.gpus)

    def book(self, needs: Amounts) -> str | None:
        """Take a place on a node. GPUs are packed, to leave room for large requests, and other work is spread."""

        def preference(node: str) -> tuple[int, int]:
            room = self._rooms[node]
            return room.free["GPU"] if "GPU" in needs else room.total.get("GPU", 0), -room.free["CPU"]

        node = min((node for node, room in self._rooms.items() if not room.lacks(needs)), key=preference, default=None)
        if node is not None:
            self._rooms[node].take(needs)
        return node

    def nearest(self, needs: Amounts) -> tuple[str, list[str]]:
        """For what cannot be booked now but could on an empty cluster: the node that lacks least, and what it lacks."""

        def distance(node: str) -> tuple[bool, float]:
            room = self._rooms[node]
            return bool(room.kept), sum(1 - room.free[name] / needs[name] for name in room.lacks(needs))

        node = min((node for node, room in self._rooms.items() if holds(room.total, needs)), key=distance)
        return node, self._rooms[node].lacks(needs)

    def keep(self, node: str, names: Iterable[str]) -> None:
        """Book no more of these resources there."""
        self._rooms[node].kept.update(names)


def holds(total: Amounts, needs: Amounts) -> bool:
    return all(total.get(name, 0) >= amount for name, amount in needs.items())


def most(needs: Amounts, nodes: Iterable[Amounts]) -> tuple[int, str] | None:
    """How many such workers an empty cluster has room for, and what limits that. None if nothing does."""

    def count(total: Amounts, name: str) -> int:
        has, amount = total.get(name, 0), needs[name]
        return has // UNIT * (UNIT // amount) if name == "GPU" and amount < UNIT else has // amount

    each = [min((count(total, name), name) for name in needs) for total in nodes] if needs else []
    return (sum(number for number, _ in each), max(each)[1]) if each else None


def grown_memory(needs: Amounts, factor: float, nodes: Iterable[Amounts]) -> int:
    """The bytes to ask for after running out of memory: more by `factor`, as far as any node that suits has them."""
    held = needs.get("memory", 0)
    largest = max((total.get("memory", 0) for total in nodes if holds(total, needs)), default=held)
    return min(int(held * factor), largest) // UNIT

"""The faults. Each one tells whether it found something to break, and returns once it has put back what is its to."""

import random
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import httpx
import psutil

from benchmarks.chaos.relays import Cut
from benchmarks.chaos.rig import HOG_GIB, NODE_GIVEN_UP_AFTER, NODES, Rig
from tests.support.cli import RAYFLOW


@dataclass(frozen=True)
class Fault:
    weight: float  # Lower for those that take the machine long to recover from.
    do: Callable[["Breaker", random.Random], bool]
    needs: str  # No two that share one of these words are under way at once.


class Breaker:
    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        # When a node was out of the head's sight for long enough to be given up while its tasks went on.
        self.partitions: list[tuple[float, float]] = []

    def kill(self, dice: random.Random, role: str) -> bool:
        if found := self._find(role):
            with suppress(psutil.NoSuchProcess):
                dice.choice(found).kill()
        return bool(found)

    def freeze(self, dice: random.Random, role: str) -> bool:
        if found := self._find(role):
            with _frozen([dice.choice(found)]):
                time.sleep(_span(dice))
        return bool(found)

    def _find(self, role: str) -> list[psutil.Process]:
        places = list(NODES) if role == "task" else ["scheduler"] if role in ("engine", "parser") else ["head"]
        return [process for place in places for process in self.rig.programs[place].processes(role)]

    def restart(self, dice: random.Random, what: str) -> bool:
        name = dice.choice(list(NODES)) if what == "node" else what
        self.rig.programs[name].kill()
        self.rig.start(name)
        return True

    def freeze_api(self, dice: random.Random) -> bool:
        with _frozen(self.rig.programs["api"].processes()):
            time.sleep(_span(dice))
        return True

    def isolate(self, dice: random.Random, what: Literal["link", "node", "head"]) -> bool:
        name, seconds, began = dice.choice(list(NODES)), _span(dice), time.time()
        if what == "link":
            self.rig.link(name, up=False)
            time.sleep(seconds)
            self.rig.link(name, up=True)
        else:
            with _frozen(self.rig.programs["head" if what == "head" else name].processes()):
                time.sleep(seconds)
        if time.time() - began > NODE_GIVEN_UP_AFTER - 1:
            self.partitions.append((began, time.time()))
        return True

    def lose_head(self, dice: random.Random) -> bool:
        """The nodes outlive it until a new one is at work."""
        orphans = [self.rig.programs[name] for name in NODES]
        for name in ("scheduler", "head"):
            self.rig.programs[name].kill()
        self.rig.start("head", *NODES, "scheduler")
        time.sleep(5)
        for orphan in orphans:
            orphan.kill()
        return True

    def restart_database(self, dice: random.Random) -> bool:
        self.rig.crash_database() if dice.random() < 0.5 else self.rig.postgres.stop()
        self.rig.postgres.start()
        return True

    def cut_commit(self, dice: random.Random, how: Cut) -> bool:
        return self.rig.database.cut_next_commit(how).wait(60)

    def spoil_storage(self, dice: random.Random, how: Literal["down", "full"]) -> bool:
        self.rig.storage.condition = how
        time.sleep(_span(dice))
        self.rig.storage.condition = "well"
        return True

    def eat_memory(self, dice: random.Random) -> bool:
        with suppress(httpx.TransportError, RuntimeError, TimeoutError):
            run_id = self.rig.rest.start_run("hog", {"gib": HOG_GIB})
            return bool(self.rig.rest.wait("hog", run_id, every=1)["state"] == "failed")
        return False

    def reshard(self, dice: random.Random) -> bool:
        with suppress(httpx.TransportError):
            now = self.rig.rest.api.get("/api/v2/monitor/shards")
            if now.is_success:
                count = dice.choice([count for count in (1, 2, 3) if count != len(now.json()["shards"])])
                return not subprocess.run(
                    [RAYFLOW, "shards", str(count)], env=self.rig.whole_env, capture_output=True
                ).returncode
        return False

    def mend(self) -> None:
        """As their supervisors would: a node that was given up has exited, and so has a server that could not start."""
        for name, program in list(self.rig.programs.items()):
            if program.process.poll() is not None or (name in NODES and not program.processes("raylet")):
                program.kill()
                self.rig.start(name)


def _span(dice: random.Random) -> float:
    """Mostly shorter than anyone's patience, and sometimes longer."""
    return dice.uniform(0.2, 2) if dice.random() < 0.85 else dice.uniform(7, 12)


@contextmanager
def _frozen(processes: list[psutil.Process]) -> Iterator[None]:
    for act in (psutil.Process.suspend, psutil.Process.resume):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                act(process)
        if act is psutil.Process.suspend:
            yield


_KILLS = {"Shard": 7, "Coordinator": 2, "Dispatcher": 1.5, "Triggerer": 2, "task": 10, "engine": 0.7, "parser": 0.5}
_FREEZES = {"Shard": 8, "Coordinator": 4, "Dispatcher": 5, "Triggerer": 4, "task": 8}
_CUTS: tuple[Cut, ...] = "before", "after", "late"
FAULTS = {
    **{f"kill {role.lower()}": Fault(n, partial(Breaker.kill, role=role), role) for role, n in _KILLS.items()},
    **{f"freeze {role.lower()}": Fault(n, partial(Breaker.freeze, role=role), role) for role, n in _FREEZES.items()},
    **{f"cut a commit ({how})": Fault(7, partial(Breaker.cut_commit, how=how), "database") for how in _CUTS},
    "restart postgresql": Fault(3, Breaker.restart_database, "database"),
    "kill api": Fault(1.5, partial(Breaker.restart, what="api"), "hosts"),
    "freeze api": Fault(3, Breaker.freeze_api, "api"),
    "kill node": Fault(1.5, partial(Breaker.restart, what="node"), "hosts"),
    "freeze node": Fault(2, partial(Breaker.isolate, what="node"), "hosts"),
    "partition node": Fault(4, partial(Breaker.isolate, what="link"), "hosts"),
    "kill head": Fault(0.5, Breaker.lose_head, "hosts task"),
    "freeze head": Fault(1.5, partial(Breaker.isolate, what="head"), "hosts"),
    "storage down": Fault(4, partial(Breaker.spoil_storage, how="down"), "storage"),
    "storage full": Fault(4, partial(Breaker.spoil_storage, how="full"), "storage"),
    "eat memory": Fault(0.4, Breaker.eat_memory, "memory"),
    "change shards": Fault(0.8, Breaker.reshard, "crew"),
    "upgrade": Fault(0.5, partial(Breaker.restart, what="scheduler"), "hosts"),
}
# Running tasks must not notice these.
HARMLESS = [
    *("kill shard", "kill coordinator", "kill triggerer", "kill engine", "kill parser", "kill api"),
    *("freeze shard", "freeze coordinator", "freeze dispatcher", "freeze triggerer", "freeze task", "freeze api"),
    *("restart postgresql", *(f"cut a commit ({how})" for how in _CUTS), "change shards", "upgrade"),
]

"""The coordinator gives each shard its partitions and replaces control actors that die or freeze.

It holds no state and takes no part in scheduling, which goes on while it is away.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError

from rayflow_actors import cluster

if TYPE_CHECKING:
    from rayflow.settings import Settings

log = logging.getLogger(__name__)

INTERVAL = 0.25
# Looks, not seconds: when the whole machine stalls, the watcher misses them too.
_FROZEN_AFTER = 28
_STARTING_AFTER = 480


class Member:
    def __init__(self, role: type[cluster.Role], name: str, site: cluster.Site, *arguments: object) -> None:
        self.name = name
        self.is_ready = False
        self.false_starts, self.last_cause = 0, ""  # Deaths in a row before it was ready.
        self._start: Callable[[], ActorHandle[Any]] = lambda: cluster.ensure(role, name, site, *arguments)
        self._actor: ActorHandle[Any] | None = None
        self._question: ray.ObjectRef[str | None] | None = None
        self._silent_looks = 0

    def is_wanted(self) -> bool:
        return True

    def ask(self) -> "ray.ObjectRef[str | None]":
        self._actor = self._actor or self._start()
        self._question = self._question or self._actor.address.remote()
        return self._question

    def hear(self, has_answered: bool) -> None:
        assert self._actor and self._question
        if not has_answered:
            self._silent_looks += 1
            if self._silent_looks > (_FROZEN_AFTER if self.is_ready else _STARTING_AFTER):
                self._replace("it does not answer")
            return
        try:
            self.is_ready = ray.get(self._question) is not None
            self._question, self._silent_looks = None, 0
        except RayError as error:
            self._replace(str(error))

    def _replace(self, cause: str) -> None:
        assert self._actor
        log.warning("Replacing %s: %s", self.name, cause.partition("\n")[0])
        self.false_starts = 0 if self.is_ready else self.false_starts + 1
        self.last_cause = cause
        ray.kill(self._actor)
        self._actor = self._question = None
        self.is_ready, self._silent_looks = False, 0


class Guest(Member):
    """It is started by whoever first needs it, and again by them once it has been killed here."""

    def is_wanted(self) -> bool:
        with suppress(ValueError):
            self._actor = self._actor or ray.get_actor(self.name)
        return self._actor is not None


class Keeper:
    def __init__(self, members: Sequence[Member]) -> None:
        self._members = members

    def look(self, patience: float) -> bool:
        """Start whoever is missing, and tell whether all are ready."""
        members = [member for member in self._members if member.is_wanted()]
        questions = [member.ask() for member in members]
        answered, _ = ray.wait(questions, num_returns=len(questions), timeout=patience)
        for member, question in zip(members, questions, strict=True):
            member.hear(question in answered)
        return all(member.is_ready for member in members)


def crew(site: cluster.Site, settings: "Settings", *, on_demand: bool) -> list[Member]:
    """The control actors. For one run there is a single shard. Shards start the triggerer when they need it."""
    shards, since = (1, datetime.now(UTC)) if on_demand else (settings.shards, None)
    return [
        *(Member(cluster.Shard, cluster.shard_name(i), site, settings, i, shards, since) for i in range(shards)),
        Member(cluster.Dispatcher, cluster.DISPATCHER, site),
        Guest(cluster.Triggerer, cluster.TRIGGERER, site),
    ]


async def serve(ready: Callable[[str], None], site: cluster.Site, settings: "Settings") -> None:
    keeper = Keeper(crew(site, settings, on_demand=False))
    ready(cluster.own_host())

    def keep() -> None:
        while True:
            keeper.look(patience=0.05)
            time.sleep(INTERVAL - 0.05)

    await asyncio.to_thread(keep)

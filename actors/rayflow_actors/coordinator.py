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

_LOOK = 1.0
_STARTING_SECONDS = 120
_GUESTS_EVERY = 5


class Member:
    """One question to it is always open, so that its death is known at once."""

    def __init__(self, role: type[cluster.Role], name: str, site: cluster.Site, *arguments: object) -> None:
        self.name = name
        self.is_ready = False
        self.false_starts, self.last_cause = 0, ""  # Deaths in a row before it was ready.
        self._role, self._site, self._arguments = role, site, arguments
        self._actor: ActorHandle[Any] | None = None
        self._question: ray.ObjectRef[str | None] | None = None
        self._silence = 0.0

    def is_wanted(self) -> bool:
        return True

    def ask(self, *, is_first_start: bool) -> "ray.ObjectRef[str | None]":
        if self._actor is None:
            name = self._site.crew.name(self.name)
            self._actor = cluster.ensure(self._role, name, self._site, *self._arguments, is_first_start=is_first_start)
        if self._question is None:
            self._question = (self._actor.pulse if self.is_ready else self._actor.address).remote()
        return self._question

    def hear(self, has_answered: bool, waited: float) -> None:
        assert self._actor and self._question
        if not has_answered:
            self._silence += waited
            if self._silence > (self._role.frozen_after if self.is_ready else _STARTING_SECONDS):
                cluster.end_process(self._actor)
                self._replace("it does not answer")
            return
        try:
            self.is_ready = ray.get(self._question) is not None
            self._question, self._silence = None, 0
        except RayError as error:
            self._replace(str(error))

    def _replace(self, cause: str) -> None:
        assert self._actor
        self._complain(cause.partition("\n")[0])
        self.false_starts = 0 if self.is_ready else self.false_starts + 1
        self.last_cause = cause
        ray.kill(self._actor)
        self._actor = self._question = None
        self.is_ready, self._silence = False, 0
        time.sleep(min(0.1 * self.false_starts, 2))

    def _complain(self, cause: str) -> None:
        log.warning("Replacing %s: %s", self.name, cause)


class Guest(Member):
    """It is not started here, only ended if it freezes. Whoever needs it starts it again."""

    _next_search = 0.0

    def is_wanted(self) -> bool:
        if self._actor is None and time.monotonic() > self._next_search:
            self._next_search = time.monotonic() + _GUESTS_EVERY
            with suppress(ValueError):
                self._actor = ray.get_actor(self.name)
        return self._actor is not None

    def _complain(self, cause: str) -> None:
        log.info("%s has ended.", self.name)


class Keeper:
    def __init__(self, members: Sequence[Member], *, is_first_start: bool = False) -> None:
        self._members = members
        self._is_first_start = is_first_start

    def look(self, patience: float = _LOOK) -> bool:
        """Start whoever is missing, wait for one to answer or die, and tell whether all are ready."""
        members = [member for member in self._members if member.is_wanted()]
        questions = [member.ask(is_first_start=self._is_first_start) for member in members]
        self._is_first_start = False
        began = time.monotonic()
        ray.wait(questions, timeout=patience)
        answered, _ = ray.wait(questions, num_returns=len(questions), timeout=0)
        waited = min(time.monotonic() - began, patience)  # When the whole machine stalls, that is nobody's silence.
        for member, question in zip(members, questions, strict=True):
            member.hear(question in answered, waited)
        return all(member.is_ready for member in members)


def members(site: cluster.Site, settings: "Settings", *, on_demand: bool) -> list[Member]:
    """The control actors. Shards start the triggerer when they need it."""
    since = datetime.now(UTC) if on_demand else None
    return [
        *(Member(cluster.Shard, cluster.shard_name(i), site, settings, i, since) for i in range(site.crew.shards)),
        Member(cluster.Dispatcher, cluster.DISPATCHER, site),
        Guest(cluster.Triggerer, site.crew.name(cluster.TRIGGERER), site),
        *(Guest(cluster.Dispatcher, name, site) for name in cluster.predecessors(site.crew)),
    ]


async def serve(ready: Callable[[str], None], site: cluster.Site, settings: "Settings") -> None:
    def keep() -> None:
        keeper = Keeper(members(site, settings, on_demand=False))
        while True:
            keeper.look()

    ready(cluster.own_host())
    await asyncio.to_thread(keep)

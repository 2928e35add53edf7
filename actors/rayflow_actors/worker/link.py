"""How workers and triggers reach their shard."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Protocol

import ray
from msgspec.structs import replace

from rayflow.errors import Unavailable
from rayflow.protocol.requests import PushXCom, Reply, Request
from rayflow.rules.partitions import shard_of
from rayflow_actors import cluster, crews
from rayflow_actors.crews import Crew
from rayflow_actors.messages import Next, Work
from rayflow_actors.wire import Line


class Relieved(Exception):
    """Another crew has taken over."""

    def __init__(self, crew: Crew) -> None:
        self.crew = crew


class ShardLines:
    """Connections to one shard, for any thread. A call waits out the shard's restarts, however long they take."""

    def __init__(self, crew: Crew, shard: int) -> None:
        self.address: str | None = None
        self._crew = crew
        self._shard = shard
        self._pid = os.getpid()
        self._idle: list[Line] = []

    def call(self, request: Request[Reply], token: str | None = None) -> Reply:
        if os.getpid() != self._pid:
            return self._call_from_fork(request, token)
        pause = 0.02
        while True:
            try:
                return self._call(request, token)
            except Unavailable:
                time.sleep(pause)
                pause = min(2 * pause, 0.25)
                self._look_up()

    def _call(self, request: Request[Reply], token: str | None) -> Reply:
        try:
            line = self._idle.pop()
        except IndexError:
            line = self._connect()
        try:
            return line.call(request, token)
        finally:
            if line.is_open:
                self._idle.append(line)

    def _call_from_fork(self, request: Request[Reply], token: str | None) -> Reply:
        # A task's forked child shares its parent's sockets, and cannot use Ray to look for a new address.
        line = self._connect()
        try:
            return line.call(request, token)
        finally:
            line.close()

    def _connect(self) -> Line:
        if self.address is None:
            raise Unavailable("The shard has not been looked up yet.")
        return Line(self.address, self._crew.secret)

    def _look_up(self) -> None:
        self.address = None  # Another shard may get that port.
        with suppress(Unavailable):
            self.address = cluster.address_of(lambda: ray.get_actor(self._crew.name(cluster.shard_name(self._shard))))
        if self.address is None and (latest := crews.current()) and latest != self._crew:
            raise Relieved(latest)


lines_to = lru_cache(maxsize=256)(ShardLines)


class Route:
    """A worker's way to whichever shard has its work: the one that asked for it, until another crew takes over."""

    def __init__(self, crew: Crew, shard: int, address: str) -> None:
        self._own = lines_to(crew, shard)
        self._own.address = address
        self._successors: Crew | None = None
        self._dag_id = ""

    def call(self, request: Request[Reply], token: str | None = None) -> Reply:
        while True:
            crew = self._successors
            try:
                return (lines_to(crew, shard_of(self._dag_id, crew.shards)) if crew else self._own).call(request, token)
            except Relieved as news:
                self._successors = news.crew

    def next(self, request: Next) -> Work | None:
        while True:
            try:
                work = self._take_leave(self._successors, request) if self._successors else self._own.call(request)
            except Relieved as news:
                self._successors = news.crew
                continue
            if work:
                self._dag_id = work.dag_id
            return work

    def _take_leave(self, crew: Crew, request: Next) -> Work | None:
        """The old shard may have committed more work for this worker, of a DAG that any of the new ones now owns."""
        first, leaving = shard_of(self._dag_id, crew.shards), replace(request, leaving=True)
        for step in range(crew.shards):
            if work := lines_to(crew, (first + step) % crew.shards).call(leaving):
                return work
        return None


class _Lines(Protocol):
    def call(self, request: Request[Reply], token: str | None = None) -> Reply: ...


class AttemptLink:
    def __init__(self, lines: _Lines, token: str, before_push: Callable[[], None] | None = None) -> None:
        self._lines = lines
        self._before_push = before_push
        self._token = token

    def call(self, request: Request[Reply], /) -> Reply:
        if self._before_push and type(request) is PushXCom:
            self._before_push()
        return self._lines.call(request, self._token)

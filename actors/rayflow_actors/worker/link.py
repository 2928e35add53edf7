"""How workers and triggers reach their shard."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

import ray

from rayflow.errors import Unavailable
from rayflow.protocol.requests import PushXCom, Reply, Request
from rayflow_actors import cluster
from rayflow_actors.wire import Line


class ShardLines:
    """Connections to one shard, for any thread. A call waits out the shard's restarts, however long they take."""

    def __init__(self, site: cluster.Site, shard: int, address: str | None = None) -> None:
        self.address = address
        self._site = site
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
                pause = min(2 * pause, 0.5)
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
        return Line(self.address, self._site.secret)

    def _look_up(self) -> None:
        with suppress(Unavailable):
            self.address = cluster.address_of(lambda: ray.get_actor(cluster.shard_name(self._shard)))


class AttemptLink:
    def __init__(self, lines: ShardLines, token: str, before_push: Callable[[], None] | None = None) -> None:
        self._lines = lines
        self._before_push = before_push
        self._token = token

    def call(self, request: Request[Reply], /) -> Reply:
        if self._before_push and type(request) is PushXCom:
            self._before_push()
        return self._lines.call(request, self._token)

"""How a process that has the database reaches the shards. It needs no Ray."""

import time
from collections import defaultdict
from contextlib import closing, suppress

from rayflow.errors import Unavailable
from rayflow.protocol.requests import Reply, Request
from rayflow.rules.partitions import shard_of
from rayflow_actors.commands import GetStatus, ShardStatus
from rayflow_actors.wire import Disconnected, Line
from rayflow_storage import leases, sites
from rayflow_storage.database import Database

_NO_SCHEDULER = "No scheduler is running for this database. Start one with `rayflow standalone`."


class Gateway:
    """Any thread may use it. `patience` is how many seconds it waits for a shard that is being restarted."""

    def __init__(self, database: Database, patience: float = 10) -> None:
        self._database = database
        self._patience = patience
        self._leases: dict[int, leases.Lease] = {}
        self._idle: defaultdict[str, list[Line]] = defaultdict(list)

    def send(self, dag_id: str, request: Request[Reply]) -> Reply:
        """Ask the shard that owns a DAG. After `Disconnected` it is not known whether the shard acted."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return self._call(self._owner(dag_id), request)
            except (Disconnected, sites.NotActive):
                raise
            except Unavailable:
                self._leases = {}
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.05)

    def tell_all(self, request: Request[None]) -> None:
        """Tell each shard that is up of a change in the database. The others read it when they start."""
        for lease in self._refresh().values():
            with suppress(Unavailable):
                self._call(lease, request)

    def statuses(self, timeout: float = 2) -> list[ShardStatus | None]:
        """An entry for each shard that there should be: None if it does not answer. Empty if there never was one."""
        known = self._refresh()
        found: list[ShardStatus | None] = [None] * max((lease.shards for lease in known.values()), default=0)
        for lease in known.values():
            with suppress(Unavailable):
                found[lease.shard] = _status(lease, timeout)
        return found

    def tell_revoked(self) -> None:
        """Have each shard whose lease was revoked find that out, and so ask for a new one."""
        with self._database.read() as connection:
            revoked = leases.revoked(connection)
        for lease in revoked:
            with suppress(Unavailable):
                _status(lease, timeout=1)

    def close(self) -> None:
        for lines in self._idle.values():
            while lines:
                lines.pop().close()

    def _refresh(self) -> dict[int, leases.Lease]:
        with self._database.read() as connection:
            known = self._leases = {lease.shard: lease for lease in leases.current(connection)}
        return known

    def _owner(self, dag_id: str) -> leases.Lease:
        known = self._leases or self._refresh()
        shards = max((lease.shards for lease in known.values()), default=1)
        if lease := known.get(shard_of(dag_id, shards)):
            return lease
        with self._database.read() as connection:
            sites.require_active(connection)
        raise Unavailable(_NO_SCHEDULER)

    def _call(self, lease: leases.Lease, request: Request[Reply]) -> Reply:
        line = self._borrow(lease)
        try:
            return line.call(request)
        finally:
            if line.is_open:
                self._idle[lease.address].append(line)

    def _borrow(self, lease: leases.Lease) -> Line:
        with suppress(IndexError):
            while not (line := self._idle[lease.address].pop()).is_idle():
                line.close()
            return line
        try:
            return Line(lease.address, lease.secret, timeout=60)
        except Unavailable:
            raise Unavailable(_NO_SCHEDULER) from None


def _status(lease: leases.Lease, timeout: float) -> ShardStatus:
    with closing(Line(lease.address, lease.secret, timeout)) as line:
        return line.call(GetStatus())

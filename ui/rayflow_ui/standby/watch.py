"""Keeps the active site's permit, and fences whichever site has been superseded. Any number of processes may do so."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from rayflow.errors import Unavailable
from rayflow_actors.gateway import Gateway
from rayflow_storage import sites
from rayflow_storage.database import Database
from rayflow_storage.sites import Role, Standing
from rayflow_ui.standby.pair import Pair

log = logging.getLogger(__name__)

INTERVAL = 0.5
_ASK_EVERY = 1
_FIRST_LOOK = 4  # Seconds. A little longer than it takes to give up connecting.


class Watch:
    def __init__(self, pair: Pair) -> None:
        self._pair = pair
        self._stop = threading.Event()
        self._first_looks: list[threading.Event] = []
        self._started_at = time.monotonic()
        self._gateway = Gateway(pair.own)

    def start(self) -> None:
        # A thread for each, because a witness that hangs must hold up neither the other nor the end of the permit.
        for duty, interval in ((self.ask_database, _ASK_EVERY), (self.ask_storage, _ASK_EVERY), (self.act, INTERVAL)):
            self._first_looks.append(looked := threading.Event())
            threading.Thread(target=self._repeat, args=[duty, interval, looked], daemon=True).start()

    def wait_for_first_look(self) -> None:
        for looked in self._first_looks:
            looked.wait(max(0, self._started_at + _FIRST_LOOK - time.monotonic()))

    def close(self) -> None:
        self._stop.set()
        self._pair.close()

    def ask_database(self) -> None:
        here = self._pair.here()  # First, so that its time is from before the answer.
        if not (own := self._in_office(here)):
            return
        there = self._pair.there()
        if not (other := there.record) or other.installation != own.installation:
            raise Unavailable("The database at other_database_url is no copy of this one.")
        if other.supersedes(own):
            self._fence(self._pair.own, own, by=other.name)
        elif there.role is Role.STANDBY:
            self._vouch(own, here)
        elif own.supersedes(other) and not other.fenced_by:
            self._fence(self._pair.other, other, by=own.name)

    def ask_storage(self) -> None:
        here, notes = self._pair.here(), self._pair.notes
        if not (own := self._in_office(here)):
            return
        if successor := notes.author(own, "ended"):
            return self._fence(self._pair.own, own, by=successor)
        notes.leave(own, "began", own.name)
        if notes.has(own, "followed"):
            self._vouch(own, here)

    def act(self) -> None:
        here = self._pair.here()
        if not (own := here.record) or own.name != self._pair.name or here.role is Role.STANDBY:
            return
        if here.role is Role.PROMOTING and not own.fenced_by:
            with self._pair.own.write() as connection:
                sites.adopt_timeline(connection)
        elif here.role is Role.PAUSED or (own.draining_until and own.draining_until < here.now):
            with self._pair.own.write() as connection:
                sites.enforce(connection)
        self._gateway.tell_revoked()

    def _in_office(self, here: Standing) -> sites.Record | None:
        is_ours = here.record and here.record.name == self._pair.name and here.role in (Role.ACTIVE, Role.PAUSED)
        return here.record if is_ours else None

    def _vouch(self, own: sites.Record, here: Standing) -> None:
        with self._pair.own.write() as connection:
            sites.vouch(connection, own.term, here.now)

    def _fence(self, database: Database, record: sites.Record, by: str) -> None:
        with database.write() as connection:
            sites.fence(connection, record.term, by)
        log.warning("Site %r is fenced, because site %r has taken over.", record.name, by)

    def _repeat(self, duty: Callable[[], None], interval: float, looked: threading.Event) -> None:
        while not self._stop.is_set():
            try:
                with suppress(Unavailable):  # What follows from that shows in the role, and in `rayflow site status`.
                    duty()
            except Exception:
                log.exception("The watch on the other site has failed, and tries again.")
            looked.set()
            self._stop.wait(interval)

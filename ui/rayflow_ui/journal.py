"""Writes the audit log."""

import logging
import threading
from collections.abc import Sequence

from rayflow.errors import Unavailable
from rayflow_storage import audit
from rayflow_storage.database import Database

_DELAY = 0.2
_RETRY = 2

_log = logging.getLogger(__name__)


class Journal:
    """Any thread may use it. What it is given has happened already, so it never refuses: it tries again."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: list[audit.Entry] = []
        self._is_due = self._is_closed = False
        self._guard, self._writing = threading.Lock(), threading.Lock()

    def write(self, entries: Sequence[audit.Entry]) -> None:
        with self._guard:
            self._waiting += entries
        self.flush()

    def write_soon(self, entries: Sequence[audit.Entry], delay: float = _DELAY) -> None:
        """For when a commit now would hold up one of a shard's."""
        with self._guard:
            self._waiting += entries
            if self._is_due or self._is_closed:
                return
            self._is_due = True
        timer = threading.Timer(delay, self._when_due)
        timer.daemon = True
        timer.start()

    def flush(self) -> None:
        with self._writing:
            with self._guard:
                entries, self._waiting = self._waiting, []
            if not entries:
                return
            try:
                with self._database.write() as connection:
                    audit.add(connection, entries)
            except Unavailable as error:
                _log.warning("%d entries of the audit log are not stored yet. %s", len(entries), error)
                self.write_soon(entries, _RETRY)

    def close(self) -> None:
        """One last try."""
        self._is_closed = True
        self.flush()

    def _when_due(self) -> None:
        with self._guard:
            self._is_due = False
        if not self._is_closed:
            self.flush()

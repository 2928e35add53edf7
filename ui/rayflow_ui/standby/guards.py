"""The database and the storage of a `Backend`, where there are two sites."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection

from rayflow.settings import Settings
from rayflow_storage import sites
from rayflow_storage.database import Database
from rayflow_storage.files import Files
from rayflow_storage.sites import Role
from rayflow_ui.standby.pair import Pair
from rayflow_ui.standby.watch import Watch


class GuardedDatabase(Database):
    """It commits only while this site is the active one."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.database_url.get_secret_value())
        self._watch = Watch(Pair(settings))
        self._watch.start()
        self._is_settled = False

    @contextmanager
    def write(self) -> Iterator[Connection]:
        self._settle()
        with super().write() as connection:
            if refusal := sites.read(connection).refusal:  # Before a replica refuses, in words of its own.
                raise sites.NotActive(refusal)
            yield connection
            sites.require_active(connection)

    def _settle(self) -> None:
        """If no other process keeps the permit, the first write must wait for this one's watch."""
        if not self._is_settled:
            with self.read() as connection:
                here = sites.read(connection)
            if here.role is Role.PAUSED:
                self._watch.wait_for_first_look()
            self._is_settled = True

    def close(self) -> None:
        self._watch.close()
        super().close()


class GuardedFiles(Files):
    """Only the active site may remove one: to the other's database, the files of newer runs look like litter."""

    def __init__(self, url: str, database: GuardedDatabase) -> None:
        super().__init__(url)
        self._database = database

    def remove(self, path: str) -> None:
        with self._database.write():
            super().remove(path)

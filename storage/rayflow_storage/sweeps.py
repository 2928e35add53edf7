"""Keeps the removal of snapshots apart from the writing of them.

A writer builds on packs that it knows to be stored, and nothing in the database shows that until it commits. So
writers share a lock from before their first look at the storage until after that commit, and a sweep takes it alone.
Each sweep is counted: a writer that finds a new count must forget all but the snapshot that it last committed.
"""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from sqlalchemy import Connection, func, select
from sqlalchemy.exc import PendingRollbackError

from rayflow.errors import Conflict, Unavailable
from rayflow_storage import catalog
from rayflow_storage.database import Database, upsert
from rayflow_storage.tables.dags import sweep

_LOCK_KEY = 0x52464C53


def count(connection: Connection) -> int:
    return connection.scalar(select(sweep.c.count)) or 0


@contextmanager
def held_off(database: Database) -> Iterator[int]:
    """For writing a snapshot. It gives the count, which the commit must pass to `confirm`."""
    with _locked(database, alone=False):
        with database.read() as connection:
            so_far = count(connection)
        yield so_far


def confirm(connection: Connection, so_far: int) -> None:
    """Call it within `catalog.writing`. On PostgreSQL, the lock is lost along with its connection."""
    if count(connection) != so_far:
        raise Conflict("Snapshots were cleaned while a new one was being stored. Nothing was lost: try again.")


@contextmanager
def sweeping(database: Database) -> Iterator[tuple[int, Callable[[], object]]]:
    """Gives the count of earlier sweeps, and a function to call before each removal. It raises if the lock is lost."""
    with _locked(database, alone=True) as check:
        with catalog.writing(database) as connection:
            so_far = count(connection)
            first = upsert(connection, sweep).values(id=1, count=1)
            connection.execute(first.on_conflict_do_update(index_elements=["id"], set_={"count": so_far + 1}))
        yield so_far, check


@contextmanager
def _locked(database: Database, *, alone: bool) -> Iterator[Callable[[], object]]:
    if database.is_sqlite:
        with open(f"{database.url.database}-sweep", "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
            yield lambda: None
        return
    stack = ExitStack()
    try:
        connection = stack.enter_context(database.write())

        def lock() -> None:
            with database.reachable():
                take = func.pg_advisory_xact_lock if alone else func.pg_advisory_xact_lock_shared
                connection.execute(select(take(_LOCK_KEY)))

        lock()
        yield lock
    finally:
        with suppress(Unavailable, PendingRollbackError):  # A lost connection has let go already.
            stack.close()

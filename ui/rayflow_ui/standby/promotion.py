"""Making this site the active one. It may be cut off anywhere: to run it again finishes it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from rayflow.errors import Conflict, Unavailable
from rayflow_storage import audit, replication, sites
from rayflow_storage.sites import Record, Role
from rayflow_ui.standby.pair import Pair

Say = Callable[[str], None]

_MARGIN = 2  # Seconds, for commits that were under way at the old site when its permit ran out.
_STALLED_AFTER = 5  # Seconds in which the replica has replayed nothing.
_DRAIN = timedelta(seconds=10)  # It is renewed, and so ends by itself if the command is killed.


def is_active(pair: Pair) -> bool:
    here = pair.here()
    return here.role in (Role.ACTIVE, Role.PAUSED) and here.record is not None and here.record.name == pair.name


def unseen(record: Record) -> list[str]:
    """A site needs a permit only once it knows of a standby, so until then no wait proves that it has stopped."""
    if record.has_standby or record.fenced_by:
        return []
    return [
        f"Site {record.name!r} has not seen this standby, so it would not stop if it were cut off. "
        "Check its other_database_url, and start Rayflow here."
    ]


def check(pair: Pair, *, force: bool = False, is_planned: bool = False) -> Record:
    """Refuse, before anything is changed, a promotion that would fail or lose more than it must."""
    here = pair.here()
    if here.record is None:
        raise Conflict("This database knows of no active site. Start Rayflow there with `site` set, and replicate it.")
    if here.role in (Role.ACTIVE, Role.PAUSED):
        raise Conflict(f"database_url leads to the database of site {here.record.name!r}, not to a replica of it.")
    if here.role is Role.STANDBY:
        with pair.own.read() as connection:
            replication.check_may_promote(connection)
    pair.notes.has(here.record, "ended")  # It raises if there is no storage at all, which no force makes up for.
    lacks = [str(here.refusal)] if here.role is Role.FENCED else pair.lacks(here.record)
    lacks += [] if is_planned else unseen(here.record)
    if lacks and not force:
        way_out = "`rayflow site promote --force` goes on regardless, so first make sure that the other site is down."
        raise Conflict(" ".join([*lacks, "Nothing was changed.", way_out]))
    return here.record


def promote(pair: Pair, record: Record, say: Say) -> None:
    """Take over, whatever has become of the other site."""
    # It needs a permit, as far as is known here, and no other storage renews that.
    will_stop = record.has_standby and not record.fenced_by and pair.notes.has(record, "began")
    term = _end_terms(pair, record)
    is_fenced = record.fenced_by == pair.name
    try:
        there = pair.there()
        if there.record and there.record.installation == record.installation and there.role is not Role.STANDBY:
            term = max(term, there.record.term + 1)
            with pair.other.write() as connection:
                sites.fence(connection, there.record.term, by=pair.name)
            is_fenced = True
            say(f"Site {there.record.name!r} is fenced.")
            if not _replays(pair, lambda copy: copy.fenced_by is not None):
                say("Replication has stopped, so what it had not brought here is lost.")
    except Unavailable as error:
        say(str(error))
    with pair.own.read() as connection:
        replication.promote(connection)
    if not is_fenced:
        seconds = sites.PERMIT.total_seconds() + _MARGIN
        if will_stop:
            say(f"Waiting {seconds:g} s. If the other site is only cut off, it has stopped by then.")
        else:
            say("If the other site is only cut off, it may go on running every DAG. Stop it yourself.")
        time.sleep(seconds)
    with pair.own.write() as connection:
        sites.claim(connection, pair.name, term)
        audit.add(connection, [audit.Entry("rayflow", "promote_site", {"site": pair.name, "term": term})])
    with suppress(Unavailable):  # The watch leaves it too.
        pair.notes.leave(replace(record, term=term), "began", pair.name)


def switch_over(pair: Pair, record: Record, patience: float, say: Say) -> None:
    """Take over from a site that is well, and lose nothing: no write, and no running task."""
    if record.fenced_by is None:
        there = pair.there()
        if there.record is None or there.role is Role.STANDBY or there.record.since != record.since:
            raise Conflict("This site's database does not follow the one at other_database_url.")
        if there.role is not Role.FENCED:
            _drain_and_fence(pair, record, patience, say)
        if not _replays(pair, lambda copy: copy.fenced_by is not None):
            raise Unavailable(
                f"Site {record.name!r} is fenced, but replication has stopped, so no site is active. "
                "Mend it and run this again, or give up what is missing with `rayflow site promote`."
            )
    promote(pair, replace(record, fenced_by=pair.name), say)


def _drain_and_fence(pair: Pair, record: Record, patience: float, say: Say) -> None:
    deadline, told = time.monotonic() + patience, 0
    try:
        with pair.other.write() as connection:
            sites.drain(connection, _DRAIN)
        if not _replays(pair, lambda copy: copy.draining_until is not None):
            raise Unavailable("Replication has stopped, so a switch-over would lose data. Nothing was changed.")
        while True:
            # One transaction, in case the drain has run out meanwhile and tasks are starting again.
            with pair.other.write() as connection:
                sites.drain(connection, _DRAIN)
                if not (busy := replication.busy_workers(connection)):
                    return sites.fence(connection, record.term, by=pair.name)
            if time.monotonic() > deadline:
                raise Conflict(
                    f"Site {record.name!r} stays active: {busy} of its tasks and callbacks still run. "
                    "Allow more time with --wait, or give them up with `rayflow site promote`."
                )
            if busy != told:
                say(f"Site {record.name!r} starts no more tasks. Still running: {(told := busy)}")
            time.sleep(0.5)
    except BaseException:
        with suppress(Unavailable), pair.other.write() as connection:
            sites.drain(connection, None)
        raise


def _end_terms(pair: Pair, record: Record) -> int:
    """Leave word in the storage that the latest term has ended, and return the next."""
    while pair.notes.author(record, "ended") not in (None, pair.name):
        record = replace(record, term=record.term + 1)
    pair.notes.leave(record, "ended", pair.name)
    return record.term + 1


def _replays(pair: Pair, has_arrived: Callable[[Record], bool]) -> bool:
    """Wait for a change to the record. Commits are replayed in order, so all earlier ones are then here too."""
    position, moved_at = None, time.monotonic()
    while not ((here := pair.here()).record and has_arrived(here.record)):
        with pair.own.read() as connection:
            if (latest := replication.replayed(connection)) != position:
                position, moved_at = latest, time.monotonic()
        if here.role is not Role.STANDBY or time.monotonic() > moved_at + _STALLED_AFTER:
            return False
        time.sleep(0.02)
    return True

"""Whether this database may be written to, in an installation with two sites.

Shards write under leases and all else through `require_active`, so to fence a database is to mark its one row and
revoke its leases. Every time here is by the database's own clock.
"""

import secrets
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from sqlalchemy import Connection, case, delete, func, insert, null, select, true, update

from rayflow.errors import Unavailable
from rayflow_storage.tables.engine import lease, orders
from rayflow_storage.tables.sites import site

# How long a site goes on after it was last vouched for, and so how long a promotion waits if it cannot fence it.
PERMIT = timedelta(seconds=10)
# Part of each commit of a shard, which may have outlived every process that would revoke its lease.
HAS_PERMIT = (
    "NOT EXISTS (SELECT FROM site WHERE has_standby "
    f"AND vouched_at < (date_part('epoch', clock_timestamp()) - {PERMIT.total_seconds()}) * 1e6)"
)
REVOKED = ""  # In the place of a lease's epoch.

_SITE_LOCK = 0x52464C54
_TIMELINE = case(
    (func.pg_is_in_recovery(), null()), else_=func.left(func.pg_walfile_name(func.pg_current_wal_lsn()), 8)
)
# Whether the leases were taken on this server. Otherwise they came by replication, and lead to the other site.
HAS_OWN_LEASES = ~func.pg_is_in_recovery() & ~select(site).where(site.c.timeline != _TIMELINE).exists()


class NotActive(Unavailable):
    """This site may not change anything."""


class Role(StrEnum):
    SINGLE = "single"
    ACTIVE = "active"
    PAUSED = "paused"
    FENCED = "fenced"
    STANDBY = "standby"
    PROMOTING = "promoting"


@dataclass(frozen=True, slots=True)
class Record:
    installation: str
    term: int
    name: str
    since: datetime
    timeline: str
    has_standby: bool
    vouched_at: datetime
    draining_until: datetime | None = None
    owes_resume: bool = False
    fenced_by: str | None = None

    def supersedes(self, other: "Record") -> bool:
        return self.installation == other.installation and (self.term, self.since) > (other.term, other.since)


@dataclass(frozen=True, slots=True)
class Standing:
    now: datetime
    timeline: str | None  # A replica has none.
    record: Record | None

    @property
    def role(self) -> Role:
        if self.timeline is None:
            return Role.STANDBY
        if self.record is None:
            return Role.SINGLE
        if self.record.timeline != self.timeline:
            return Role.PROMOTING
        if self.record.fenced_by:
            return Role.FENCED
        has_lapsed = self.record.has_standby and self.now > self.record.vouched_at + PERMIT
        return Role.PAUSED if has_lapsed else Role.ACTIVE

    @property
    def refusal(self) -> str | None:
        """Why nothing may be changed here."""
        match self.role, self.record:
            case Role.STANDBY, _:
                return "This site is the standby. Use the active site, or take over with `rayflow site promote`."
            case Role.PROMOTING, _:
                return "This site's promotion is not finished. If it was interrupted, run `rayflow site promote` again."
            case Role.FENCED, Record(fenced_by=successor):
                return (
                    f"This site is fenced, because site {successor!r} has taken over. "
                    "Make it the standby with `rayflow site follow`."
                )
            case Role.PAUSED, _:
                return (
                    "This site is paused, because it cannot tell whether its standby has been promoted. "
                    "It goes on once it can. If the standby is gone, run `rayflow site go-alone`."
                )
        return None


def read(connection: Connection) -> Standing:
    """Only for PostgreSQL."""
    server = select(func.clock_timestamp().label("now"), _TIMELINE.label("own_timeline")).subquery()
    query = select(server, *(column for column in site.c if column.name != "id")).outerjoin_from(server, site, true())
    now, timeline, *fields = connection.execute(query).one()
    return Standing(now, timeline, Record(*fields) if fields[0] else None)


def require_active(connection: Connection) -> None:
    """In a transaction, the site is then not fenced before that has ended."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock_shared(_SITE_LOCK)))
        if refusal := read(connection).refusal:
            raise NotActive(refusal)


# Each of the following takes a connection from `Database.write`.


def enrol(connection: Connection, name: str) -> None:
    """Make a single site the first of two."""
    if _hold(connection).role is Role.SINGLE:
        _begin_term(connection, secrets.token_hex(8), 1, name)
        _revoke_leases(connection)


def claim(connection: Connection, name: str, term: int) -> None:
    """End a promotion. The leases go without a word to their shards, which are the other site's."""
    standing = _hold(connection)
    assert standing.record
    if standing.record.term < term:
        _resume(connection, standing.record)
        _begin_term(connection, standing.record.installation, term, name)
        connection.execute(delete(lease))


def adopt_timeline(connection: Connection) -> None:
    """After a failover between database servers of the active site itself."""
    connection.execute(update(site).values(timeline=_TIMELINE))


def vouch(connection: Connection, term: int, asked_at: datetime) -> None:
    """A witness that was asked at that time knew of a standby, and that it had not been promoted."""
    _spare_the_standby(connection)
    is_news = site.c.term == term, site.c.vouched_at < asked_at, site.c.fenced_by.is_(None)
    connection.execute(update(site).where(*is_news).values(has_standby=True, vouched_at=asked_at))


def enforce(connection: Connection) -> None:
    """Act on what has run out: the permit, or the drain of a switch-over that was given up."""
    standing = _hold(connection)
    if standing.role is Role.PAUSED:
        _revoke_leases(connection)
    elif standing.record and standing.record.draining_until and standing.record.draining_until < standing.now:
        drain(connection, None)


def drain(connection: Connection, span: timedelta | None) -> None:
    """Let no task start for that long, or with None let them start again."""
    standing = _hold(connection)
    assert standing.record
    if span is None:
        _resume(connection, standing.record)
    elif connection.execute(update(orders).where(orders.c.state == "running").values(state="draining")).rowcount:
        connection.execute(update(site).values(owes_resume=True))
    connection.execute(update(site).values(draining_until=span and standing.now + span))
    if bool(span) != bool(standing.record.draining_until):
        _revoke_leases(connection)  # Shards read their orders when they load, so none starts a task after this.


def fence(connection: Connection, term: int, by: str) -> None:
    """End a term for good. Once this is committed, so is every write that this database has acknowledged."""
    record = _hold(connection).record
    if record and record.term == term and not record.fenced_by:
        connection.execute(update(site).values(fenced_by=by, draining_until=None))
        _revoke_leases(connection)


def forget_standby(connection: Connection) -> None:
    _hold(connection)
    connection.execute(update(site).values(has_standby=False))


def dissolve(connection: Connection) -> None:
    """Make this a single site again."""
    if _hold(connection).role is Role.PROMOTING:
        connection.execute(delete(lease))
    connection.execute(delete(site))


def _hold(connection: Connection) -> Standing:
    _spare_the_standby(connection)
    connection.exec_driver_sql("SET LOCAL lock_timeout = '5s'")  # Every writer queues behind this lock.
    connection.execute(select(func.pg_advisory_xact_lock(_SITE_LOCK)))
    return read(connection)


def _resume(connection: Connection, record: Record) -> None:
    if record.owes_resume:
        connection.execute(update(orders).where(orders.c.state == "draining").values(state="running"))
        connection.execute(update(site).values(owes_resume=False))


def _spare_the_standby(connection: Connection) -> None:
    """Under synchronous replication, the commit would wait for the very site that it may be about the loss of."""
    connection.exec_driver_sql("SET LOCAL synchronous_commit = local")


def _begin_term(connection: Connection, installation: str, term: int, name: str) -> None:
    standing = read(connection)
    assert standing.timeline
    record = Record(installation, term, name, standing.now, standing.timeline, False, standing.now)
    connection.execute(delete(site))
    connection.execute(insert(site).values(id=1, **asdict(record)))


def _revoke_leases(connection: Connection) -> None:
    """The rows stay, because an idle shard would never notice: it must be found and told."""
    connection.execute(update(lease).where(lease.c.epoch != REVOKED).values(epoch=REVOKED))

"""Users' code speaks pendulum, and messages take only the standard library's own type."""

from datetime import UTC, datetime


def plain_time(moment: datetime) -> datetime:
    """The same instant in UTC. A naive time is taken to be in UTC."""
    t = moment if moment.tzinfo is None else datetime.astimezone(moment, UTC)
    return datetime(t.year, t.month, t.day, t.hour, t.minute, t.second, t.microsecond, UTC)

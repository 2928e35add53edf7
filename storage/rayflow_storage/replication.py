"""What a promotion asks of PostgreSQL."""

from sqlalchemy import Connection, Text, cast, func, select

from rayflow.errors import BadInput, Unavailable
from rayflow.states import TaskInstanceState as State
from rayflow_storage.tables.runs import instance, job, run

_LONGEST_REPLAY = 3600  # Seconds.


def check_may_promote(connection: Connection) -> None:
    if not connection.scalar(select(func.has_function_privilege("pg_promote(boolean, integer)", "execute"))):
        raise BadInput(
            "Rayflow's database user may not promote the replica. Promote it yourself, with `pg_ctl promote` or your "
            "provider's tools, and run this again. For next time: GRANT EXECUTE ON FUNCTION pg_promote TO that user."
        )


def promote(connection: Connection) -> None:
    """Let a replica replay all that it has received, and then take writes. A primary stays as it is."""
    is_replica = connection.scalar(select(func.pg_is_in_recovery()))
    if is_replica and not connection.scalar(select(func.pg_promote(True, _LONGEST_REPLAY))):
        raise Unavailable("PostgreSQL has not finished its promotion. See its log, and run this again.")


def replayed(connection: Connection) -> str | None:
    """How far a replica has come."""
    return connection.scalar(select(cast(func.pg_last_wal_replay_lsn(), Text)))


def busy_workers(connection: Connection) -> int:
    """The tasks and callbacks that are on record as running."""
    is_unfinished = instance.c.run_key.in_(select(run.c.key).where(run.c.ended_at.is_(None)))  # This has an index.
    tasks = select(func.count()).where(is_unfinished, instance.c.state.in_([State.RUNNING, State.RESTARTING]))
    callbacks = select(func.count()).where(job.c.worker_id.is_not(None))
    return connection.execute(tasks).scalar_one() + connection.execute(callbacks).scalar_one()

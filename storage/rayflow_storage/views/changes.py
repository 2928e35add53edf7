"""Cheap ways to tell that a page may be out of date."""

from contextlib import ExitStack
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, func, select

from rayflow_storage.database import Database
from rayflow_storage.tables.dags import dag
from rayflow_storage.tables.runs import instance, log_chunk, run


class Pulse:
    """Whether anything at all was committed. It keeps a connection, since SQLite's answer is that connection's own."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._stack = ExitStack()
        self._connection: Connection | None = None

    def take(self) -> object:
        """A value that differs from the last one after a commit."""
        self._connection = self._connection or self._stack.enter_context(self._database.read())
        query = "PRAGMA data_version" if self._database.is_sqlite else "SELECT CAST(pg_current_snapshot() AS text)"
        with self._database.reachable():
            return self._connection.exec_driver_sql(query).scalar()

    def close(self) -> None:
        self._connection = None
        self._stack.close()


@dataclass(frozen=True, slots=True)
class Subject:
    """What a page is about. With no DAG, it is about all runs."""

    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    map_index: int = -1


_ANY_RUN = select(*(select(func.max(each)).scalar_subquery() for each in run.c["key", "started_at", "ended_at"]))
_DAG = select(*dag.c["is_paused", "version_id", "is_pinned", "has_import_errors", "next_run_after"]).where(
    dag.c.dag_id == bindparam("dag_id")
)
_RUNS = select(*run.c["key", "state", "ended_at", "note"]).where(run.c.dag_id == bindparam("dag_id"))
_LATEST_RUNS = _RUNS.order_by(run.c.run_after.desc()).limit(30)
_RUN = _RUNS.where(run.c.run_id == bindparam("run_id"))
# The concatenation keeps SQLite from reading all of the DAG's runs, where there are few unfinished ones.
_UNFINISHED = select(run.c.key).where(run.c.ended_at.is_(None), run.c.dag_id.concat("") == bindparam("dag_id"))
_STATES = (
    select(instance.c.state, func.count(), func.sum(instance.c.try_number))
    .group_by(instance.c.state)
    .order_by(instance.c.state)
)
_STATES_OF_DAG = _STATES.where(instance.c.run_key.in_(_UNFINISHED))
_STATES_OF_RUN = _STATES.where(instance.c.run_key == bindparam("run_key"))
_LOG_ORDER = log_chunk.c["try_number", "stream", "position"]
_END_OF_LOG = (
    select(*_LOG_ORDER, log_chunk.c.size)
    .where(*(log_chunk.c[name] == bindparam(name) for name in ("run_key", "task_id", "map_index")))
    .order_by(*(each.desc() for each in _LOG_ORDER))
    .limit(1)
)


def stamp(connection: Connection, of: Subject) -> object:
    """A value that changes with the states of the subject's runs and tasks, and with a task's log."""
    names = {"dag_id": of.dag_id, "run_id": of.run_id, "task_id": of.task_id, "map_index": of.map_index}
    if of.dag_id is None:
        return connection.execute(_ANY_RUN).one()
    if of.run_id is None:
        return [connection.execute(query, names).all() for query in (_DAG, _LATEST_RUNS, _STATES_OF_DAG)]
    if (found := connection.execute(_RUN, names).first()) is None:
        return None
    queries = [_STATES_OF_RUN] * (not found.ended_at) + [_END_OF_LOG] * bool(of.task_id)
    return found, [connection.execute(query, names | {"run_key": found.key}).all() for query in queries]

"""A fault that one run or DAG brings out again at each load must not keep all the others of its shard from running."""

import logging
import traceback
from collections import Counter

from sqlalchemy import Connection

from rayflow_actors.shard.desk import now, storable
from rayflow_actors.shard.live import LiveRun
from rayflow_storage import dags, runs
from rayflow_storage.runs import RunRow

log = logging.getLogger(__name__)

_Culprit = tuple[str, int, int | None]  # A DAG, its version, and the key of a run.


class Blame:
    def __init__(self) -> None:
        self.set_aside: set[tuple[str, int]] = set()
        self._counts: Counter[_Culprit] = Counter()
        self._due: dict[_Culprit, str] = {}

    def hear(self, error: Exception) -> bool:
        """Tell whether the error has a culprit. The first time, loading again may be enough."""
        culprit = _culprit(error)
        if culprit is None:
            return False
        dag_id, version_id, run_key = culprit
        log.error("The scheduler failed at DAG %s, and loads its state again.", dag_id, exc_info=error)
        # A run that failed before its first commit has a new key each time.
        self._counts.update({culprit, (dag_id, version_id, None)})
        if run_key and self._counts[culprit] > 1:
            del self._counts[dag_id, version_id, None]
        elif self._counts[culprit := (dag_id, version_id, None)] < 3:
            return True
        self._due[culprit] = storable(f"The scheduler cannot go on with it: {type(error).__name__}: {error}")
        return True

    def act(self, connection: Connection) -> None:
        """Between two terms. A run fails, and a DAG gets no further runs until it has changed."""
        for (dag_id, version_id, run_key), cause in self._due.items():
            if run_key:
                runs.give_up(connection, run_key, cause, now())
            else:
                self.set_aside.add((dag_id, version_id))
                dags.note_schedule_error(connection, dag_id, cause)
        self._due.clear()


def _culprit(error: Exception) -> _Culprit | None:
    """What the innermost code had in hand. Finding that out afterwards costs the usual path nothing."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        for name in ("live", "row", "dag"):
            match frame.f_locals.get(name):
                case LiveRun(row=row) | (RunRow() as row):
                    return row.dag_id, row.version_id, row.key
                case dags.Dag() as dag:
                    return dag.dag_id, dag.version.id, None
    return None

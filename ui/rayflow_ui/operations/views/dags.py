"""A DAG over time."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from rayflow.spec import DagSpec
from rayflow_storage import metrics
from rayflow_storage.listings import dags, runs
from rayflow_storage.listings.paging import Record
from rayflow_storage.views import history, progress
from rayflow_storage.views.progress import Tallies
from rayflow_ui.operations.caller import Caller, Role, reads
from rayflow_ui.operations.dags import Dag, DagFilter, Dags, current_spec, get_dags

_MOST_WORK = 100_000  # In instances counted. Each task costs as much as this many more:
_WORK_PER_TASK = 15


@dataclass(frozen=True)
class Grid:
    runs: list[tuple[Record, Tallies]]  # Oldest first.
    older: str | None  # The id of the run before them.


@reads(Role.VIEWER)
def get_spec(caller: Caller, dag_id: str) -> DagSpec:
    """The one that new runs get."""
    return current_spec(caller, dag_id)


@reads(Role.VIEWER)
def get_dags_with_runs(caller: Caller, wanted: DagFilter, each: int) -> tuple[Dags, list[tuple[Dag, Sequence[Record]]]]:
    """A page of DAGs, and the latest runs of each, newest first."""
    found = get_dags(caller, wanted)
    with caller.read() as connection:
        return found, [(dag, history.latest(connection, dag.dag_id, each)) for dag in found.dags]


@reads(Role.VIEWER)
def get_latest_runs(caller: Caller, dag_id: str, limit: int) -> Sequence[Record]:
    with caller.read() as connection:
        return history.latest(connection, dags.get(connection, dag_id).dag_id, limit)


@reads(Role.VIEWER)
def get_grid(caller: Caller, dag_id: str, limit: int, until: str | None = None) -> Grid:
    """The latest runs, or those up to a given one. There are fewer than `limit` if they are very large."""
    with caller.read() as connection:
        found = history.latest(connection, dag_id, limit + 1, runs.get(connection, dag_id, until) if until else None)
        shown = tally_some(connection, found[:limit])
    return Grid(shown[::-1], found[len(shown)].run_id if len(found) > len(shown) else None)


@reads(Role.VIEWER)
def count_runs_between(caller: Caller, dag_id: str, edges: Sequence[datetime]) -> dict[int, Counter[str]]:
    """By the span in which they were due, and by state."""
    with caller.read() as connection:
        return in_spans(history.by_quarter(connection, dag_id, edges[0], edges[-1]), edges)


@reads(Role.VIEWER)
def get_metrics_over_runs(caller: Caller, dag_id: str) -> list[metrics.RunValue]:
    with caller.read() as connection:
        return metrics.over_runs(connection, dag_id, limit=3000)


def tally_some(connection: Connection, of: Iterable[Record]) -> list[tuple[Record, Tallies]]:
    """As many of the first runs as a page has time for."""
    found, work = [], 0
    for run in of:
        tallies = progress.tallies(connection, run.key)
        found.append((run, tallies))
        work += sum(each.total + _WORK_PER_TASK for each in tallies.values())
        if work >= _MOST_WORK:
            break
    return found


def in_spans(quarters: Iterable[Record], edges: Sequence[datetime]) -> dict[int, Counter[str]]:
    starts = [edge.timestamp() // history.QUARTER for edge in edges]
    found = defaultdict[int, Counter[str]](Counter)
    for quarter, state, count in quarters:
        found[bisect_right(starts, quarter) - 1][state] += count
    return found

"""One DAG's runs: which to fetch, what they become, and where its schedule goes on."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby, takewhile
from typing import Any

from msgspec.structs import replace

from rayflow.protocol.work import RunPlan
from rayflow.states import FINISHED, DagRunState, DagRunType
from rayflow.states import TaskInstanceState as State
from rayflow_actors import imported
from rayflow_actors.imported import Fate, ImportRuns, PastInstance, PastRun
from rayflow_ui.moving_in import source
from rayflow_ui.operations.caller import Caller, Role, changes

_RUNS_AT_ONCE = 100
_INSTANCES_PER_COMMIT = 2000  # The shard does nothing else meanwhile.
_NOT_IN_AN_ID = re.compile(r"[^\w.~:+-]|\.(?=\.)|^[.~]$")
_CUT_SHORT = "It was unfinished in Airflow when Rayflow took over."


@dataclass
class History:
    """Airflow's runs of a DAG, beside those that are here."""

    last: RunPlan | None
    unfinished: list[str]  # Their ids. They are left out.
    expected: Counter[Fate] = field(default_factory=Counter)
    # Runs whose instances must be read, under Airflow's ids and in groups of neighbours.
    wanted: list[dict[str, PastRun]] = field(default_factory=list)
    foreseen: Counter[Fate] = field(default_factory=Counter)  # The part of `expected` that is about those.


def compare(theirs: Sequence[source.Run], ours: Iterable[Any], *, fail_unfinished: bool) -> History:
    """`theirs` is oldest first, and `ours` is from `moving_in.runs_of`."""
    marks = {key: row.mark for row in ours for key in (row.run_id, row.logical_date) if key}
    runs = {run.dag_run_id: _past_run(run) for run in theirs}
    left_out = {run.dag_run_id for run in theirs if not (run.has_ended or fail_unfinished)}
    fates = {name: _fate(run, marks) for name, run in runs.items() if name not in left_out}
    # A task can be marked in Airflow with no trace on its run, and the next run here would wait for it.
    followed = _followed({name: runs[name] for name in fates})
    wanted = {name for name, fate in fates.items() if fate in ("added", "updated")}
    wanted |= {name for name in followed if fates[name] == "unchanged"}

    scheduled = (name for name, run in runs.items() if run.run_type is DagRunType.SCHEDULED)
    # Not past one that is left out: if the DAG is unpaused by hand, Rayflow then makes that run itself.
    settled = list(takewhile(lambda name: name not in left_out, scheduled))
    history = History(_plan(runs[settled[-1]]) if settled else None, [name for name in runs if name in left_out])
    history.expected.update(fates.values())
    history.foreseen.update(fates[name] for name in wanted)
    for is_wanted, group in groupby(runs, wanted.__contains__):
        names = list(group) if is_wanted else []
        for at in range(0, len(names), _RUNS_AT_ONCE):
            history.wanted.append({name: runs[name] for name in names[at : at + _RUNS_AT_ONCE]})
    return history


@changes(Role.ADMIN)
def import_history(caller: Caller, dag_id: str, airflow: source.Airflow, history: History) -> Counter[Fate]:
    """The schedule moves last, so an import that is cut short leaves no date that neither side has a run for."""
    details, fates = caller.change.entry.details, history.expected - history.foreseen
    del details["history"]
    details["airflow"] = airflow.url
    for group in history.wanted:
        for runs in _commits(_with_instances(airflow, dag_id, group)):
            fates.update(caller.send(dag_id, ImportRuns(dag_id=dag_id, runs=runs)))
    caller.send(dag_id, ImportRuns(dag_id=dag_id, last=history.last))
    details.update({str(fate): count for fate, count in fates.items()})
    return fates


def _fate(run: PastRun, marks: dict[Any, str | None]) -> Fate:
    """As far as the run alone tells."""
    key = run.run_id if run.run_id in marks else run.logical_date
    if key not in marks:
        return "added"
    if (mark := marks[key]) is None or not imported.is_mark(mark):
        return "kept"
    return "unchanged" if imported.has_ended_alike(run, mark) else "updated"


def _followed(runs: dict[str, PastRun]) -> set[str]:
    """Those that `depends_on_past` may look back to."""
    dated = sorted((run.logical_date, name) for name, run in runs.items() if run.logical_date)
    automatic = [each for each in dated if runs[each[1]].run_type is not DagRunType.MANUAL]
    return {name for _, name in dated[-1:] + automatic[-1:]}


def _plan(run: PastRun) -> RunPlan:
    start = run.data_interval_start or run.logical_date or run.run_after
    return RunPlan(run_after=run.run_after, data_interval_start=start, data_interval_end=run.data_interval_end or start)


def _past_run(run: source.Run) -> PastRun:
    began = run.start_date or run.queued_at or run.run_after
    return PastRun(
        run_id=_usable(run.dag_run_id),
        run_type=next((kind for kind in DagRunType if kind == run.run_type), DagRunType.MANUAL),
        state=DagRunState(run.state) if run.has_ended else DagRunState.FAILED,
        run_after=run.run_after,
        logical_date=run.logical_date,
        data_interval_start=run.data_interval_start,
        data_interval_end=run.data_interval_end,
        queued_at=run.queued_at or began,
        started_at=run.start_date,
        ended_at=run.end_date or began,
        conf=json.dumps(run.conf or {}),
        triggered_by=run.triggering_user_name or run.triggered_by,
        note=run.note,
        error=None if run.has_ended else _CUT_SHORT,
    )


def _usable(run_id: str) -> str:
    """Airflow can be set to allow any id. Here one is part of URLs."""
    plain = _NOT_IN_AN_ID.sub("_", run_id)
    return run_id if plain == run_id else f"{plain[:240]}_{hashlib.sha256(run_id.encode()).hexdigest()[:8]}"


def _with_instances(airflow: source.Airflow, dag_id: str, runs: dict[str, PastRun]) -> Iterator[PastRun]:
    found: dict[str, list[PastInstance]] = {name: [] for name in runs}
    times = [run.run_after for run in runs.values()]
    for instance in airflow.instances(dag_id, min(times), max(times)):
        if instance.dag_run_id in runs and instance.state != State.REMOVED:
            found[instance.dag_run_id].append(_past_instance(instance, runs[instance.dag_run_id]))
    return (replace(run, instances=tuple(found[name])) for name, run in runs.items())


def _past_instance(instance: source.Instance, run: PastRun) -> PastInstance:
    """Nothing is under way in a run that has ended. What never started in one that Airflow ended stays so."""
    is_settled = instance.state in FINISHED or (instance.state is None and run.error is None)
    return PastInstance(
        task_id=instance.task_id,
        map_index=instance.map_index,
        state=(State(instance.state) if instance.state else None) if is_settled else State.FAILED,
        try_number=instance.try_number,
        max_tries=instance.max_tries,
        scheduled_at=instance.scheduled_when,
        started_at=instance.start_date,
        ended_at=instance.end_date or (None if is_settled else datetime.now(UTC)),
        host=instance.hostname or None,
        error=None if is_settled else _CUT_SHORT,
        map_label=None if instance.rendered_map_index == str(instance.map_index) else instance.rendered_map_index,
        note=instance.note,
    )


def _commits(runs: Iterable[PastRun]) -> Iterator[tuple[PastRun, ...]]:
    some: list[PastRun] = []
    for run in runs:
        some.append(run)
        if sum(len(each.instances) + len(each.conf) // 1000 for each in some) >= _INSTANCES_PER_COMMIT:
            yield tuple(some)
            some = []
    if some:
        yield tuple(some)

"""How many times better than a peer Rayflow is meant to be, judged from the figures of one run."""

from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks import workloads
from benchmarks.measuring import Figure
from benchmarks.systems.airflow import Airflow
from benchmarks.systems.dbos import Dbos
from benchmarks.systems.rayflow import RayflowOnPostgres
from benchmarks.systems.temporal import Temporal
from benchmarks.tables import number, table, verdict

_Figures = Mapping[str, Mapping[str, Figure]]  # By system, then by label.
_AIRFLOW, _DBOS, _TEMPORAL = Airflow.title, Dbos.title, Temporal.title


@dataclass(frozen=True, slots=True)
class Target:
    label: str
    must_reach: Mapping[str, float]  # By peer.
    goal: Mapping[str, float]


TARGETS = [
    Target(workloads.LAG.format(50), {_TEMPORAL: 2}, {_AIRFLOW: 100}),
    Target(workloads.LAG.format(99), {_TEMPORAL: 2}, {_AIRFLOW: 100}),
    Target(workloads.FAN_OUT, {_TEMPORAL: 4, _AIRFLOW: 100}, {_TEMPORAL: 10}),
    Target(workloads.MAPPED, {_TEMPORAL: 4, _AIRFLOW: 100}, {_TEMPORAL: 10}),
    Target(workloads.MANY_RUNS, {_TEMPORAL: 2}, {_TEMPORAL: 5}),
    Target(workloads.TRIGGER.format(50), {_DBOS: 1}, {_DBOS: 2}),
]


def judged(figures: _Figures) -> str:
    """A table, or nothing if no target has both of its figures."""
    ours = figures.get(RayflowOnPostgres.title, {})
    rows = [
        [each.label, *(_cell(ours[each.label], wanted, figures) for wanted in (each.must_reach, each.goal))]
        for each in TARGETS
        if each.label in ours and any(each.label in figures.get(peer, {}) for peer in (*each.must_reach, *each.goal))
    ]
    return table(["Times better than a peer", "Must reach", "Goal"], rows) if rows else ""


def _cell(ours: Figure, wanted: Mapping[str, float], figures: _Figures) -> str:
    def against(peer: str, times: float) -> str:
        if not (theirs := figures.get(peer, {}).get(ours.label)):
            return f"{times}x {peer}: not measured"
        ratio = ours.times_better_than(theirs)
        return f"{times}x {peer}: {verdict(ratio >= times)}, {number(ratio)}x"

    return "; ".join(against(peer, times) for peer, times in wanted.items())

"""What is measured on the large installation. Each phase finds it stopped."""

import random
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import pairwise

import click
from sqlalchemy import func, select

from benchmarks import usage, workloads
from benchmarks.marks import Mark
from benchmarks.scale.fleet import Fleet, task_names
from benchmarks.scale.installation import PATIENCE, Installation, Small
from rayflow_actors.parser.timer import CPU_SHARE
from rayflow_storage.tables.dags import dag, import_error
from rayflow_storage.tables.runs import run
from tests.support.rest import checked
from tests.support.wait import until

_PROBES = 20  # DAGs that are due at a restart: enough that every shard has one.
_TIMER_STARTS = 35  # Seconds after a start by which the parser has begun to import unchanged files again.
_LEAST_BACKLOG = 2000  # Tasks.
_STALL = 600  # Seconds without a mark.
_EDITS = 15
_EDITED = """\
import bodies
from airflow.sdk import DAG, task

with DAG("edited", description="{name}"):
    task(bodies.mark)("{name}")
"""


@dataclass(frozen=True, slots=True)
class Plan:
    fleet: Fleet
    due: int
    tasks: int
    idle_seconds: float


@dataclass(frozen=True, slots=True)
class Line:
    label: str  # With its unit.
    value: float
    must_reach: float | None = None  # At most, and so is the goal.
    goal: float | None = None


def parse(site: Installation, plan: Plan) -> Iterator[Line]:
    site.start()
    progress = _Progress("DAGs", plan.fleet.dags)

    def is_parsed() -> bool:
        if site.count(import_error):
            raise RuntimeError(site.ask(select(import_error.c.traceback).limit(1)))
        return progress.reaches(site.count(dag) - len(site.flows))

    yield from progress.noted(lambda: until(is_parsed, PATIENCE, "every DAG", every=2))
    site.wait_for_plans()
    yield Line("From the start until every DAG is parsed and has its next run, s", _since(site.started_at), 600, 180)
    yield from _memory(site)
    yield from _by_part("CPU, s", usage.cpu_by_part(site.parts()))


def restart(site: Installation, plan: Plan) -> Iterator[Line]:
    numbers, when = _some(plan, _PROBES), _now()
    site.make_due(numbers, when)
    site.start()
    starts = _first_tasks(_one_run_each(site, numbers, when))
    yield Line(
        f"From the start until {len(numbers)} due DAGs have begun a task, s", max(starts) - site.started_at, 30, 10
    )
    yield Line("Until it is healthy and takes a login, s", site.start_seconds)


def idle(site: Installation, plan: Plan) -> Iterator[Line]:
    site.start()
    site.come_to_rest()
    time.sleep(max(0, min(_TIMER_STARTS, plan.idle_seconds) - _since(site.started_at)))
    before, start = usage.cpu_by_part(site.parts()), time.time()
    time.sleep(plan.idle_seconds)
    percent = {part: 100 * seconds / _since(start) for part, seconds in usage.cpu_since(before, site.parts()).items()}
    site.marks.take([])
    beside = usage.of_control_plane(percent) - min(percent["Parser"], 100 * CPU_SHARE)
    yield Line("Control plane's idle CPU beside the parse budget, % of a core", beside, 5, 1)
    yield from _by_part("CPU, % of a core", percent)
    yield from _memory(site)


def lag(site: Installation, plan: Plan) -> Iterator[Line]:
    empty = Small(site.sizes)
    try:
        empty.start()
        without = list(workloads.chain(empty))
    finally:
        empty.stop()
    site.start()
    site.come_to_rest()
    for alone, among in zip(without, workloads.chain(site), strict=True):
        yield Line(f"{alone.label}, empty", alone.value)
        yield Line(f"{among.label}, with all DAGs", among.value)
        # Repeats on one installation differ by some percent, so 5 is "the same".
        yield Line(f"p{among.percentile} against the empty one, % more", 100 * (among.value / alone.value - 1), 20, 5)


def edit(site: Installation, plan: Plan) -> Iterator[Line]:
    """Each edit makes a new snapshot of the whole folder, which the node must have before the next run."""
    site.start()
    site.come_to_rest()
    stored, begun = [], []
    for _ in range(_EDITS):
        name, saved_at = f"edit_{time.time_ns()}", time.time()
        (site.dags / "edited.py").write_text(_EDITED.format(name=name))
        until(partial(site.count, dag, dag.c.dag_id == "edited", dag.c.description == name), _STALL, "the edit")
        stored.append(_since(saved_at))
        asked_at, marks = site.run("edited", 1, [name])
        begun.append(marks[name].start - asked_at)
    yield Line("From saving a file until its version is stored, median, s", statistics.median(stored))
    yield Line("From a trigger after that to the first task, worst, s", max(begun))
    yield Line(f"The same, median of the last {_EDITS // 3} edits, s", statistics.median(begun[-_EDITS // 3 :]))


def due(site: Installation, plan: Plan) -> Iterator[Line]:
    if not site.start_seconds:  # To know how long a start takes.
        site.start()
        site.stop()
    numbers, when = _some(plan, plan.due), _now() + timedelta(seconds=round(2 * site.start_seconds + 5))
    site.make_due(numbers, when)
    site.start()
    if _now() >= when:
        raise RuntimeError("The start took over twice as long as the one before, and the DAGs were due already.")
    before = usage.cpu_by_part(site.parts())
    marks = _one_run_each(site, numbers, when)
    starts = [start - when.timestamp() for start in _first_tasks(marks)]
    last_run = site.ask(select(func.max(run.c.started_at)).where(run.c.run_after == when))
    started = (last_run - when).total_seconds()
    # "All started" can be said of the runs or of their first tasks, so both are judged.
    yield Line(f"{len(numbers):,} DAGs due in one second: until all runs are running, s", started, 30, 10)
    yield Line("Until half have begun a task, s", statistics.median(starts))
    yield Line("Until all have begun a task, s", max(starts), 30, 10)
    yield Line(
        f"Until all {len(marks):,} tasks have ended, s", max(mark.end for mark in marks.values()) - when.timestamp()
    )
    yield from _by_part("CPU, s", usage.cpu_since(before, site.parts()))


def day(site: Installation, plan: Plan) -> Iterator[Line]:
    """Every DAG is overdue and paused. A batch is unpaused whenever the backlog runs low, so the load stays even."""
    batches: dict[str, int] = {}  # Tasks by tag.
    numbers: list[int] = []
    for tag, its in plan.fleet.batches().items():
        if sum(batches.values()) < plan.tasks:
            batches[tag] = len(task_names(its))
            numbers += its
    site.make_due(numbers, when := _now(), paused=True)
    site.start()
    site.come_to_rest()

    released = sum(batches.values())
    progress = _Progress("tasks", released)

    def work_through() -> None:
        so_far = 0
        for tag, size in batches.items():
            _wait_for_marks(site, progress, so_far - max(size, _LEAST_BACKLOG))
            which = {"tags": tag, "limit": "1"}
            checked(site.rest.api.patch("/api/v2/dags", params=which, json={"is_paused": False}, timeout=_STALL))
            so_far += size
        _wait_for_marks(site, progress, released)

    before, own, start = usage.cpu_by_part(site.parts()), time.process_time(), time.time()
    yield from progress.noted(work_through)
    cpu = {**usage.cpu_since(before, site.parts()), "The benchmark itself": time.process_time() - own}

    ends = [start, *sorted(mark.end for mark in _checked_marks(site, numbers, when).values())]
    edges = [released * tenth // 10 for tenth in range(11)]
    rates = [(last - first) / (ends[last] - ends[first]) for first, last in pairwise(edges)]
    yield Line(f"{released:,} tasks of {len(numbers):,} DAGs, minutes", (ends[-1] - start) / 60, 30, 10)
    # The first tenth starts the workers, and would hide a slowing. Tenths differ by some percent anyway.
    slowing = 100 * (1 - statistics.mean(rates[-3:]) / statistics.mean(rates[1:4]))
    yield Line("Tenths 8 to 10 against 2 to 4, % slower", slowing, 10, 10)
    yield from (Line(f"Tenth {number}, tasks/s", rate) for number, rate in enumerate(rates, 1))
    yield from _by_part("CPU for each task, ms", {part: 1000 * seconds / released for part, seconds in cpu.items()})
    yield from _memory(site)
    yield Line("The database's size, MiB", site.ask(select(func.pg_database_size(func.current_database()))) / usage.MIB)


PHASES: dict[str, Callable[[Installation, Plan], Iterator[Line]]] = {
    phase.__name__: phase for phase in (parse, restart, idle, lag, edit, due, day)
}


class _Progress:
    """Tells of each tenth as it is reached, and gives up when nothing moves."""

    def __init__(self, what: str, total: int) -> None:
        self._what, self.total, self._count = what, total, 0
        self._start = self._moved_at = time.time()
        self._tenths: list[Line] = []

    def noted(self, work: Callable[[], object]) -> Iterator[Line]:
        """Do the work. Only if it is cut short, say how far it came."""
        try:
            work()
        except BaseException:
            yield from (*self._tenths, self._so_far(self._count))
            raise

    def _so_far(self, count: int) -> Line:
        return Line(f"{count:,} of {self.total:,} {self._what}, s", _since(self._start))

    def reaches(self, count: int, wanted: int | None = None) -> bool:
        if 10 * count // self.total > 10 * self._count // self.total:
            self._tenths.append(self._so_far(count))
            click.echo(f"{count:,} of {self.total:,} {self._what} after {_since(self._start):.0f} s", err=True)
        if count > self._count:
            self._count, self._moved_at = count, time.time()
        elif _since(self._moved_at) > _STALL:
            raise TimeoutError(f"Stuck at {count:,} of {self.total:,} {self._what}")
        return count >= (self.total if wanted is None else wanted)


def _wait_for_marks(site: Installation, progress: _Progress, wanted: int) -> None:
    until(lambda: progress.reaches(site.marks.count(), wanted), PATIENCE, f"{wanted:,} tasks", every=0.2)


def _one_run_each(site: Installation, numbers: list[int], when: datetime) -> dict[str, Mark]:
    progress = _Progress("tasks", len(task_names(numbers)))
    _wait_for_marks(site, progress, progress.total)
    return _checked_marks(site, numbers, when)


def _checked_marks(site: Installation, numbers: list[int], when: datetime) -> dict[str, Mark]:
    site.wait_for_runs()
    if (succeeded := site.count(run, run.c.run_after == when, run.c.state == "success")) != len(numbers):
        raise RuntimeError(f"{succeeded:,} runs succeeded, and {len(numbers):,} were due")
    return site.marks.take(task_names(numbers))


def _first_tasks(marks: Mapping[str, Mark]) -> list[float]:
    """When each DAG began."""
    latest_first = sorted(marks.items(), key=lambda pair: -pair[1].start)
    return list({name.partition("/")[0]: mark.start for name, mark in latest_first}.values())


def _memory(site: Installation) -> Iterator[Line]:
    mebibytes = {part: usage.memory_mib(processes) for part, processes in site.parts().items()}
    yield Line("Control plane's memory, MiB", usage.of_control_plane(mebibytes), 3 * 1024, 1024)
    yield from _by_part("memory, MiB", mebibytes)


def _by_part(what: str, values: Mapping[str, float]) -> Iterator[Line]:
    return (Line(f"{part}: {what}", value) for part, value in values.items())


def _some(plan: Plan, count: int) -> list[int]:
    return random.Random(0).sample(range(plan.fleet.dags), min(count, plan.fleet.dags))


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def _since(moment: float) -> float:
    return time.time() - moment

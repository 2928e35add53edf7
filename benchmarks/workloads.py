"""What is measured. A new workload is a function that yields figures, with a line in `WORKLOADS`."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise

from benchmarks import ml_workloads, usage
from benchmarks.marks import Mark
from benchmarks.measuring import Figure, Workload, hand_over, repeated, warmed
from benchmarks.systems.base import TIMEOUT, System
from benchmarks.systems.by_rest import RestSystem
from benchmarks.systems.rayflow import RayflowOnSqlite
from tests.support.server import Server
from tests.support.services import Web
from tests.support.stored import store_connections
from tests.support.wait import until

LAG = "Lag between chained tasks, p{}, ms"
FAN_OUT = "Fan-out, tasks/s"
MAPPED = "Mapped fan-out, tasks/s"
MANY_RUNS = "Runs of ten chained tasks at once, tasks/s"
TRIGGER = "Trigger to first task, p{}, ms"


def memory(system: System) -> Iterator[Figure]:
    system.settle()
    yield Figure("Memory just after start, MiB", [usage.memory_mib(system.processes())])


def chain(system: System) -> Iterator[Figure]:
    names = [f"step_{index}" for index in range(system.sizes.chain)]

    def lags() -> list[float]:
        _, marks = system.run("chain", len(names), names)
        return [1000 * lag for lag in _lags(marks, names)]

    samples = [lag for run in warmed(system, lags, system.sizes.repeats) for lag in run]
    return _percentiles(LAG, samples, f"{len(names)} tasks")


def fan_out(system: System) -> Iterator[Figure]:
    size = system.sizes.fan_out
    rates = _rates(system, lambda size: size / _spread(system, "fan_out", size), size, size, system.sizes.repeats)
    yield Figure(FAN_OUT, rates, more_is_better=True, note=f"{size:,} tasks")


def mapped(system: System) -> Iterator[Figure]:
    size, repeats = system.sizes.mapped, system.sizes.mapped_repeats
    rates = _rates(system, lambda size: size / _spread(system, "mapped", size), size // 20, size, repeats)
    yield Figure(MAPPED, rates, more_is_better=True, note=_note(f"{size:,} tasks", system.notes.get("mapped")))


def many_runs(system: System) -> Iterator[Figure]:
    def rate(count: int) -> float:
        chains = [[f"run_{run}_step_{index}" for index in range(10)] for run in range(count)]
        asked_at, marks = system.run("many_runs", count, [name for names in chains for name in names])
        for names in chains:
            _lags(marks, names)
        return len(marks) / (max(mark.end for mark in marks.values()) - asked_at)

    size = system.sizes.runs
    rates = _rates(system, rate, size // 20, size, system.sizes.runs_repeats)
    yield Figure(MANY_RUNS, rates, more_is_better=True, note=f"{size:,} runs")


def trigger(system: System) -> Iterator[Figure]:
    def delay() -> float:
        asked_at, marks = system.run("single", 1, ["only"])
        return 1000 * (marks["only"].start - asked_at)

    return _percentiles(TRIGGER, warmed(system, delay, system.sizes.trigger_repeats), system.notes.get("single"))


def array(system: System) -> Iterator[Figure]:
    size = system.sizes.array_megabytes
    flow, note = ("pass_array", "") if "pass_array" in system.flows else ("pass_file", "by a synced file")
    seconds = warmed(system, lambda: hand_over(system, flow, size), system.sizes.array_repeats)
    yield Figure(f"{size} MB array to the next task, durable, s", seconds, note=system.notes.get(flow, note))


def asset_event(system: System) -> Iterator[Figure]:
    assert isinstance(system, RestSystem)
    system.rest.unpause("asset_consumer")
    delays = warmed(system, lambda: 1000 * hand_over(system, "asset_event", 1), system.sizes.latency_repeats)
    yield Figure("Asset event to its consumer, ms", delays)


def first_run(system: System) -> Iterator[Figure]:
    samples = []
    for _ in range(system.sizes.start_repeats):
        system.prepare()
        start = time.monotonic()
        system.run_from_nothing()
        samples.append(time.monotonic() - start)
        system.stop()
    yield Figure("First run from an empty home, s", samples)


def mapped_growth(system: System) -> Iterator[Figure]:
    small, large = system.sizes.mapped // 10, system.sizes.mapped
    system.start()
    _spread(system, "mapped", system.sizes.fan_out)
    system.settle()
    seconds = {size: _spread(system, "mapped", size) for size in (small, large)}
    for size, taken in seconds.items():
        yield Figure(f"{size:,} mapped tasks, s", [taken])
    yield Figure(f"{large:,} mapped tasks against {small:,}, times as long", [seconds[large] / seconds[small]])
    peak = max(map(usage.peak_memory_mib, system.processes("Shard")))
    yield Figure(f"{large:,} mapped tasks, the shard's peak memory, MiB", [peak])


def _cpu_percent(system: System) -> float:
    cpu, start = usage.cpu_seconds(system.processes()), time.monotonic()
    time.sleep(system.sizes.watch_seconds)
    return 100 * (usage.cpu_seconds(system.processes()) - cpu) / (time.monotonic() - start)


def waits(system: System, flow: str, what: str, *, each_marks: bool) -> Iterator[Figure]:
    assert isinstance(system, RestSystem)
    size = system.sizes.waits
    system.start()
    _spread(system, "mapped", 4 * system.sizes.fan_out)  # Workers that any work would start are no cost of waiting.
    system.settle()
    idle, before = _cpu_percent(system), usage.memory_mib(system.processes())

    names = ["head", *_items(size if each_marks else 0)]
    run_id = system.trigger(flow, size)
    system.watch(flow, run_id, len(names))

    def all_deferred() -> bool:
        if system.has_succeeded(flow, run_id):
            raise RuntimeError(f"{flow} did not wait")
        return system.rest.count_instances(flow, run_id, "deferred") == size

    until(all_deferred, TIMEOUT, f"{size} deferred tasks", every=1)
    system.settle()
    share, after = _cpu_percent(system), usage.memory_mib(system.processes())
    system.marks.take(names)
    if not all_deferred():
        raise RuntimeError(f"Tasks of {flow} stopped waiting")
    yield Figure(f"{size:,} {what}, CPU of all processes, % of a core", [share])
    yield Figure(f"{size:,} {what}, the same just before, with nothing waiting", [idle])
    yield Figure(f"{size:,} {what}, added memory, MiB", [after - before])


def provider(system: System) -> Iterator[Figure]:
    assert isinstance(system, RestSystem)
    bare, steps = ([f"{kind}_{index}" for index in range(system.sizes.chain)] for kind in ("bare", "step"))

    def added() -> list[float]:
        _, marks = system.run("provider", len(steps), [*bare, *steps])
        own_work = statistics.median(marks[after].end - marks[before].end for before, after in pairwise(bare))
        return [1000 * (marks[after].end - marks[before].end - own_work) for before, after in pairwise(steps)]

    with Web() as web:
        web.routes["GET /ping"] = 200, "pong"
        system.prepare()
        system.launch(["provider"])
        assert isinstance(system.rest, Server)
        fields = {"conn_type": "http", "host": "127.0.0.1", "port": web.port, "login": "ada", "password": "pass-phrase"}
        store_connections(system.rest, {"bench": fields})
        samples = [sample for run in warmed(system, added, system.sizes.repeats) for sample in run]
    yield Figure("Added to an HttpOperator's own work, ms", samples, note=f"{len(steps)} tasks")


def _note(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))


def _percentiles(label: str, samples: list[float], note: str | None) -> Iterator[Figure]:
    yield Figure(label.format(50), samples, note=_note(note))
    few = f"worst of {len(samples)}" if len(samples) < 100 else None
    yield Figure(label.format(99), samples, 99, note=_note(few or note))


def _lags(marks: Mapping[str, Mark], names: Sequence[str]) -> list[float]:
    lags = [marks[after].start - marks[before].end for before, after in pairwise(names)]
    if min(lags) < 0:
        raise RuntimeError(f"The chain from {names[0]} ran out of order")
    return lags


def _rates(system: System, rate: Callable[[int], float], warm_up_size: int, size: int, repeats: int) -> list[float]:
    if system.sizes.warms_up_wide:
        rate(warm_up_size)
        system.settle()
    return repeated(partial(rate, size), repeats)


def _items(size: int) -> list[str]:
    return [f"item_{index}" for index in range(size)]


def _spread(system: System, flow: str, size: int) -> float:
    """Seconds from the end of the head to the start of the tail."""
    _, marks = system.run(flow, size, ["head", *_items(size), "tail"])
    head, tail = marks.pop("head"), marks.pop("tail")
    if not all(head.end <= mark.start and mark.end <= tail.start for mark in marks.values()):
        raise RuntimeError(f"Tasks of {flow} ran out of order")
    return tail.start - head.end


def _has(flow: str) -> Callable[[System], bool]:
    return lambda system: flow in system.flows


WORKLOADS = {
    "memory": Workload(memory),  # First, before any work has run.
    "chain": Workload(chain, _has("chain")),
    "fan-out": Workload(fan_out, _has("fan_out")),
    "many-runs": Workload(many_runs, _has("many_runs")),
    "array": Workload(array, lambda system: bool(system.flows & {"pass_array", "pass_file"})),
    "trigger": Workload(trigger, _has("single")),
    "mapped": Workload(mapped, _has("mapped")),  # Late, since PostgreSQL vacuums for a while after it.
    "asset-event": Workload(asset_event, _has("asset_event")),
    "scratch": Workload(ml_workloads.scratch, _has("pass_scratch")),
    "warm": Workload(ml_workloads.warm, _has("inference")),
    "cache": Workload(ml_workloads.cache, _has("cached")),
    "submit": Workload(ml_workloads.submit, lambda system: isinstance(system, RayflowOnSqlite)),
    "first-run": Workload(first_run, lambda system: isinstance(system, RestSystem), alone=True),
    "provider": Workload(provider, lambda system: isinstance(system, RayflowOnSqlite), alone=True),
    "mapped-growth": Workload(mapped_growth, lambda system: isinstance(system, RayflowOnSqlite), alone=True),
    "time-waits": Workload(
        partial(waits, flow="time_waits", what="time sensors", each_marks=False), _has("time_waits"), alone=True
    ),
    "trigger-waits": Workload(
        partial(waits, flow="trigger_waits", what="async triggers", each_marks=True), _has("trigger_waits"), alone=True
    ),
}
ANYWHERE = ["chain", "fan-out", "many-runs", "array", "trigger", "mapped"]  # These need only the marks.
SIDE_BY_SIDE = ["memory", *ANYWHERE]

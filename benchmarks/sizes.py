"""How large each workload is, and how often it is measured after its warm-up."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class Sizes:
    chain: int = 200
    fan_out: int = 1000
    mapped: int = 100_000
    runs: int = 500
    array_megabytes: int = 100
    scratch_megabytes: int = 1000
    model_megabytes: int = 200
    waits: int = 50_000
    repeats: int = 5
    mapped_repeats: int = 1
    runs_repeats: int = 3
    array_repeats: int = 5
    trigger_repeats: int = 100
    latency_repeats: int = 20
    start_repeats: int = 3
    warms_up_wide: bool = True  # Whether the workloads that give a rate have a warm-up of their own.
    settle_seconds: float = 1
    watch_seconds: float = 5


FULL = Sizes()
# For a peer that no rate is judged against.
BRIEF = replace(FULL, repeats=3, runs_repeats=1, array_repeats=3, settle_seconds=0.3)
# For one that takes a tenth of a second or more over each task. It starts a process for each task or run anyway.
SLOW = replace(
    BRIEF,
    chain=20,
    fan_out=40,
    mapped=40,
    runs=4,
    repeats=1,
    array_repeats=2,
    trigger_repeats=5,
    start_repeats=1,
    warms_up_wide=False,
)
QUICK = Sizes(
    chain=5,
    fan_out=10,
    mapped=10,
    runs=2,
    array_megabytes=1,
    scratch_megabytes=1,
    model_megabytes=1,
    waits=20,
    repeats=1,
    runs_repeats=1,
    array_repeats=1,
    trigger_repeats=2,
    latency_repeats=2,
    start_repeats=1,
    warms_up_wide=False,
    settle_seconds=0,
    watch_seconds=0.5,
)

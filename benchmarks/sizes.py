"""How large each workload is, and how often it is measured after its warm-up."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class Sizes:
    chain: int = 200
    fan_out: int = 1000
    array_megabytes: int = 100
    scratch_megabytes: int = 1000
    model_megabytes: int = 200
    mapped: int = 10_000  # And ten times as many.
    waits: int = 50_000
    repeats: int = 3
    array_repeats: int = 5
    latency_repeats: int = 20
    start_repeats: int = 3
    settle_seconds: float = 1.5
    watch_seconds: float = 5


FULL = Sizes()
# For a system that takes a tenth of a second or more over each task.
SLOW = replace(FULL, chain=20, fan_out=100, repeats=2, latency_repeats=8, start_repeats=1)
QUICK = Sizes(
    chain=5,
    fan_out=10,
    array_megabytes=1,
    scratch_megabytes=1,
    model_megabytes=1,
    mapped=10,
    waits=20,
    repeats=1,
    array_repeats=1,
    latency_repeats=2,
    start_repeats=1,
    settle_seconds=0,
    watch_seconds=0.5,
)

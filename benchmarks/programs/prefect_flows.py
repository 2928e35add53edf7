"""The flows in Prefect. Run as a program, it serves the deployment that "single" is triggered by."""

import time

import bodies
import prefect
from prefect.futures import wait

mark = prefect.task(bodies.mark)
produce = prefect.task(bodies.produce)
consume = prefect.task(bodies.consume)
rest = prefect.task(lambda: time.sleep(0.2), name="rest")


def start_pool():
    """Each run has a new pool, whose processes start with their first tasks."""
    wait([rest.submit(), rest.submit()])


@prefect.flow
def single():
    mark("only")


@prefect.flow
def pooled(flow, size):
    match flow:
        case "chain":
            start_pool()
            for index in range(size):
                mark.submit(f"step_{index}").result()
        case "many_runs":
            for name in bodies.short_chain(size):
                mark.submit(name).result()
        case "fan_out" | "mapped":
            start_pool()
            mark.submit("head").result()
            names = [f"item_{index}" for index in range(size)]
            for item in mark.map(names) if flow == "mapped" else [mark.submit(name) for name in names]:
                item.result()
            mark.submit("tail").result()
        case "pass_array":
            start_pool()
            consume.submit(produce.submit(size), size).result()


if __name__ == "__main__":
    prefect.serve(single.to_deployment("bench"), query_seconds=0.1)

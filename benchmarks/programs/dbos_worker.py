"""The flows as DBOS workflows, and the process that runs them. The argument is how tasks run: queue or steps."""

import os
import signal
import sys

import bodies
from dbos import DBOS

AS_STEPS = sys.argv[1] == "steps"
BODIES = {
    "mark": bodies.mark,
    "produce": lambda size: bodies.save(bodies.produce(size)),
    "consume": lambda path, size: bodies.consume(bodies.load(path), size),
}


@DBOS.workflow()
def queued(body, *args):
    return BODIES[body](*args)


@DBOS.step()
def step(body, *args):
    return BODIES[body](*args)


@DBOS.workflow(name="flow")
def run(flow, size, polling):
    def call(*args):
        if AS_STEPS:
            return step(*args)
        return DBOS.enqueue_workflow("tasks", queued, *args).get_result(polling_interval_sec=polling)

    match flow:
        case "single":
            step("mark", "only")  # The run itself has come through the queue.
        case "chain":
            for index in range(size):
                call("mark", f"step_{index}")
        case "many_runs":
            for name in bodies.short_chain(size):
                call("mark", name)
        case "fan_out" | "mapped":
            call("mark", "head")
            for item in [DBOS.enqueue_workflow("tasks", queued, "mark", f"item_{index}") for index in range(size)]:
                item.get_result(polling_interval_sec=polling)
            call("mark", "tail")
        case "pass_file":
            call("consume", call("produce", size), size)


if __name__ == "__main__":
    DBOS(config={"name": "bench", "system_database_url": os.environ["BENCH_DATABASE_URL"], "log_level": "WARNING"})
    DBOS.launch()
    DBOS.register_queue("tasks", polling_interval_sec=0.001)
    print("The worker is ready.", flush=True)
    signal.pause()

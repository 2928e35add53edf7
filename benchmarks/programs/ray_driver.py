"""The flows as plain Ray tasks. Nothing is recorded, so this is the floor that Rayflow builds on."""

import sys

import bodies
import driver

from rayflow_actors.local_ray import connect, local_ray


def main():
    import ray  # Not sooner: `local_ray` sets variables that Ray reads as it is imported.

    ray.cloudpickle.register_pickle_by_value(bodies)  # Other nodes do not have it.

    @ray.remote
    def step(name, *_upstream):
        bodies.mark(name)

    @ray.remote
    def produce(size):
        array = bodies.produce(size)
        bodies.save(array)
        return array

    consume = ray.remote(bodies.consume)

    def chain(names):
        last = None
        for name in names:
            last = step.remote(name, last)
        return last

    def fan_out(size):
        head = step.remote("head")
        return step.remote("tail", *[step.remote(f"item_{index}", head) for index in range(size)])

    def mapped(size):
        ray.get(step.remote("head"))
        ray.get([step.remote(f"item_{index}") for index in range(size)])
        return step.remote("tail")

    flows = {
        "single": lambda _: step.remote("only"),
        "chain": lambda size: chain(f"step_{index}" for index in range(size)),
        "fan_out": fan_out,
        "mapped": mapped,
        "many_runs": lambda size: [chain(bodies.short_chain(run)) for run in range(size)],
        "pass_array": lambda size: consume.remote(produce.remote(size), size),
    }
    driver.serve(lambda flow, size: ray.get(flows[flow](size)))


if __name__ == "__main__":
    if address := sys.argv[1:]:
        connect(*address, namespace="bench")
        main()
    else:
        with local_ray():
            main()

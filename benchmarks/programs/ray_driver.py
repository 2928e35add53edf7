"""The flows as plain Ray tasks. Nothing is recorded, so this is the floor that Rayflow builds on."""

import bodies
import driver

from rayflow_actors.local_ray import local_ray


def main():
    import ray  # Not sooner: `local_ray` sets variables that Ray reads as it is imported.

    @ray.remote
    def step(name, *_upstream):
        bodies.mark(name)

    @ray.remote
    def produce(size):
        array = bodies.produce(size)
        bodies.save(array)
        return array

    consume = ray.remote(bodies.consume)

    def chain(size):
        last = None
        for index in range(size):
            last = step.remote(f"step_{index}", last)
        return last

    def fan_out(size):
        head = step.remote("head")
        return step.remote("tail", *[step.remote(f"item_{index}", head) for index in range(size)])

    flows = {
        "single": lambda _: step.remote("only"),
        "chain": chain,
        "fan_out": fan_out,
        "pass_array": lambda size: consume.remote(produce.remote(size), size),
    }
    driver.serve(lambda flow, size: ray.get(flows[flow](size)))


if __name__ == "__main__":
    with local_ray():
        main()

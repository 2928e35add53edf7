"""The flows as a Temporal workflow with one activity for each task, and the worker that runs them."""

import asyncio
import sys
import uuid
from datetime import timedelta

import bodies
import driver
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker


@activity.defn
async def step(name: str) -> None:
    bodies.mark(name)


@activity.defn
async def produce(size: int) -> str:
    return bodies.save(bodies.produce(size))


@activity.defn
async def consume(path: str, size: int) -> None:
    bodies.consume(bodies.load(path), size)


def call(body, *args):
    once = RetryPolicy(maximum_attempts=1)
    return workflow.execute_activity(body, args=args, start_to_close_timeout=timedelta(minutes=1), retry_policy=once)


@workflow.defn
class Flow:
    @workflow.run
    async def run(self, flow: str, size: int) -> None:
        match flow:
            case "single":
                await call(step, "only")
            case "chain":
                for index in range(size):
                    await call(step, f"step_{index}")
            case "fan_out":
                await call(step, "head")
                await asyncio.gather(*[call(step, f"item_{index}") for index in range(size)])
                await call(step, "tail")
            case "pass_file":
                await call(consume, await call(produce, size), size)


async def main(address):
    client = await Client.connect(address)
    loop = asyncio.get_running_loop()

    def run(*args):
        ended = client.execute_workflow(Flow.run, args=args, id=uuid.uuid4().hex, task_queue="bench")
        asyncio.run_coroutine_threadsafe(ended, loop).result()

    async with Worker(
        client,
        task_queue="bench",
        workflows=[Flow],
        activities=[step, produce, consume],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        await asyncio.to_thread(driver.serve, run)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))

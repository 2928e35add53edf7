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

PART = 500  # A workflow may have 2,000 pending activities and 51,200 events, so a wide one needs children.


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
class Items:
    @workflow.run
    async def run(self, start: int, stop: int) -> None:
        await asyncio.gather(*[call(step, f"item_{index}") for index in range(start, stop)])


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
            case "mapped":
                await call(step, "head")
                parts = [(start, min(start + PART, size)) for start in range(0, size, PART)]
                await asyncio.gather(*[workflow.execute_child_workflow(Items.run, args=part) for part in parts])
                await call(step, "tail")
            case "many_runs":
                for name in bodies.short_chain(size):
                    await call(step, name)
            case "pass_file":
                await call(consume, await call(produce, size), size)


async def main(address):
    client = await Client.connect(address)
    loop = asyncio.get_running_loop()

    async def run_all(flow, size):
        starts = [
            client.start_workflow(Flow.run, args=[flow, each], id=uuid.uuid4().hex, task_queue="bench")
            for each in driver.runs_of(flow, size)
        ]
        for handle in await asyncio.gather(*starts):
            await handle.result()

    def run(flow, size):
        asyncio.run_coroutine_threadsafe(run_all(flow, size), loop).result()

    async with Worker(
        client,
        task_queue="bench",
        workflows=[Flow, Items],
        activities=[step, produce, consume],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        await asyncio.to_thread(driver.serve, run)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))

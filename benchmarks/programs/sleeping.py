"""A user's own trigger, which a triggerer has to keep running."""

import asyncio

import bodies
from airflow.triggers.base import BaseTrigger, TriggerEvent


class SleepingTrigger(BaseTrigger):
    def __init__(self, index):
        super().__init__()
        self.index = index

    def serialize(self):
        return "sleeping.SleepingTrigger", {"index": self.index}

    async def run(self):
        bodies.mark(f"item_{self.index}")
        await asyncio.sleep(24 * 3600)
        yield TriggerEvent(self.index)

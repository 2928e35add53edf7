"""The client that enqueues the workflows of dbos_worker.py."""

import os
import time

import driver
from dbos import DBOSClient

# Seconds between polls of the queue, and of a task's result. Quick polls cut the lag, but cost the CPU that rates need.
QUICK = 0.001, 0.001
POLLING = {"fan_out": (0.05, 0.05), "mapped": (0.05, 0.05), "many_runs": (0.05, 0.25)}


class Runner:
    def __init__(self):
        self.client = DBOSClient(system_database_url=os.environ["BENCH_DATABASE_URL"])
        self.queue_polling = QUICK[0]

    def __call__(self, flow, size):
        queue_polling, result_polling = POLLING.get(flow, QUICK)
        if queue_polling != self.queue_polling:
            self.client.retrieve_queue("tasks").set_polling_interval_sec(queue_polling)
            self.queue_polling = queue_polling
        options = {"queue_name": "tasks", "workflow_name": "flow"}
        runs = [self.client.enqueue(options, flow, each, result_polling) for each in driver.runs_of(flow, size)]
        time.sleep(0.02)  # To ask now would compete with what is being timed.
        for run in runs:
            run.get_result(polling_interval_sec=0.05)


if __name__ == "__main__":
    driver.serve(Runner())

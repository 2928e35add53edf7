"""Runs the flows of prefect_flows.py."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import prefect
import prefect_flows
from prefect.deployments import run_deployment
from prefect.task_runners import ProcessPoolTaskRunner

runners = []  # One runs only while the deployment is in use, since its polling would slow the other flows.


def start_runner():
    runner = subprocess.Popen([sys.executable, prefect_flows.__file__], stdin=subprocess.DEVNULL, stdout=sys.stderr)
    with prefect.get_client(sync_client=True) as client:
        while not client.read_deployments():
            assert runner.poll() is None, "The runner has ended"
            time.sleep(0.2)
    runners.append(runner)


def run(flow, size):
    def one(each):
        pool = ProcessPoolTaskRunner(max_workers=1 if flow == "many_runs" else 2)
        prefect_flows.pooled.with_options(task_runner=pool)(flow, each)

    if flow == "single":
        if not runners:
            start_runner()
        assert run_deployment("single/bench", poll_interval=0.25).state.is_completed()
    else:
        if runners:
            runners.pop().kill()
        runs = driver.runs_of(flow, size)
        with ThreadPoolExecutor(len(runs)) as threads:
            list(threads.map(one, runs))


if __name__ == "__main__":
    import driver  # Not in the pool's processes, since it takes over standard output.

    driver.serve(run)

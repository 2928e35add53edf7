"""What task bodies write down for themselves, past Rayflow. Each line is one write, so it is whole or absent."""

import fcntl
import functools
import json
import os
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from airflow.sdk import get_current_context

FOLDER = Path(os.environ["CHAOS_LEDGER"])
POOL_SLOTS = 2


def write(event, **more):
    context = get_current_context()
    ti = context["ti"]
    whose = {"dag": ti.dag_id, "run": ti.run_id, "task": ti.task_id, "index": ti.map_index, "attempt": str(ti.id)}
    with open(FOLDER / "ledger", "ab", buffering=0) as file:
        file.write(
            json.dumps({"event": event, "at": time.time(), "try": ti.try_number, **whose, **more}).encode() + b"\n"
        )


def recorded(body):
    @functools.wraps(body)
    def run(*arguments, **named):
        write("start")
        result = body(*arguments, **named)
        write("end")
        return result

    return run


@contextmanager
def in_pool():
    """A lock for each slot. The kernel frees that of a process that dies."""
    with ExitStack() as stack:
        for slot in range(POOL_SLOTS):
            try:
                fcntl.flock(stack.enter_context(open(FOLDER / f"slot{slot}", "w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                continue
        else:
            write("overfull")
        yield


def large(seed):
    """Well past what goes into a commit."""
    return seed * (100_000 // len(seed))

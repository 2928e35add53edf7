"""The task bodies that every system runs. Each appends its name, start and end to the marks."""

import os
import socket
import tempfile
import time

from bench_settings import COLLECTOR, MARKS  # The harness writes that module.


def mark(name, start=None):
    start = start or time.time()
    if COLLECTOR:
        return send(name, time.time() - start)
    descriptor = os.open(MARKS, os.O_WRONLY | os.O_APPEND)
    os.write(descriptor, f"{name} {start!r} {time.time()!r}\n".encode())
    os.close(descriptor)


def send(name, seconds):
    """To benchmarks/collector.py, from a machine that has no way to the file."""
    host, port, token = COLLECTOR
    message = f"{token} {os.urandom(8).hex()} {name} {seconds!r}".encode()
    with socket.socket(type=socket.SOCK_DGRAM) as link:
        link.settimeout(0.2)
        link.connect((host, port))
        for _ in range(50):
            link.send(message)
            try:
                link.recv(16)
                return
            except TimeoutError:
                continue
    raise TimeoutError(f"The benchmark does not answer at {host}:{port} (UDP)")


def short_chain(run):
    """The names of the tasks in one run of "many_runs"."""
    return [f"run_{run}_step_{index}" for index in range(10)]


def produce(megabytes):
    import numpy as np

    array = np.arange(megabytes * 10**6 // 8, dtype=np.int64)
    mark("producer")
    return array


def consume(array, megabytes):
    start = time.time()
    count = megabytes * 10**6 // 8
    if array.sum() != count * (count - 1) // 2:
        raise ValueError("The array changed on its way")
    mark("consumer", start)


def save(array):
    """Make an array durable, for a system that will not."""
    import numpy as np

    # On another machine nothing would remove it later.
    with tempfile.NamedTemporaryFile() if COLLECTOR else open(f"{MARKS}.{time.time_ns()}.npy", "wb") as file:
        np.save(file, array)
        file.flush()
        os.fsync(file.fileno())
    return file.name


def load(path):
    import numpy as np

    return np.load(path)

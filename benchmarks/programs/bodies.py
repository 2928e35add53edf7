"""The task bodies that every system runs. Each appends its name, start and end to the file in BENCH_MARKS."""

import os
import time


def mark(name, start=None):
    start = start or time.time()
    descriptor = os.open(os.environ["BENCH_MARKS"], os.O_WRONLY | os.O_APPEND)
    os.write(descriptor, f"{name} {start!r} {time.time()!r}\n".encode())
    os.close(descriptor)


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

    path = f"{os.environ['BENCH_MARKS']}.{time.time_ns()}.npy"
    with open(path, "wb") as file:
        np.save(file, array)
        file.flush()
        os.fsync(file.fileno())
    return path


def load(path):
    import numpy as np

    return np.load(path)

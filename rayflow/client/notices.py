"""How the processes of one home folder find each other.

A notice is a private file that its process keeps locked. So one that a dead process has left is never believed, and no
code goes to whoever has its port now.
"""

import fcntl
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

API = "api.json"  # The web server's address, and a token that lasts as long as its process.
EMBEDDED = "embedded.json"  # The process that `connect()` started. It was last used when this file last changed.
TURN = "embedded.lock"  # For starting that process, stopping it, and learning that it is there.
SUCCESSOR = "successor.json"  # A `rayflow standalone` that takes that process's place. A busy one removes it.


def post(path: Path, **fields: object) -> None:
    """It stands until this process ends."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".notice-")
    os.write(descriptor, json.dumps(fields).encode())
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    os.replace(draft, path)


def read(path: Path) -> dict[str, Any] | None:
    try:
        with open(path) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return dict(json.load(file))
    except FileNotFoundError:
        pass
    return None


@contextmanager
def alone(path: Path) -> Iterator[None]:
    with open(path, "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not let go if another thread had forked meanwhile.

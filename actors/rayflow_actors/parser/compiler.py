"""How an API server has documents compiled: in children that hold no secret, and that are killed if they hang.

Unlike a Python file, a document cannot change the process that reads it, so a child serves one request after another.
"""

import atexit
import os
import select
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

import msgspec

from rayflow.documents.faults import Fault, fault
from rayflow.errors import Unavailable
from rayflow.protocol.work import Message

MAX_AT_ONCE = 1000
_CHILDREN = 4
_START_SECONDS = 30


class Compile(Message, frozen=True, kw_only=True, tag=True):
    text: str
    dag_id: str | None  # None takes any number of DAGs, each with its id.
    allowed: list[str]
    queues: list[str]
    foreign_pools: list[str]


class Describe(Message, frozen=True, kw_only=True, tag=True):
    allowed: list[str] | None  # None asks for the schema of documents.
    operator: str | None = None


class Compiled(Message, frozen=True, kw_only=True):
    text: str
    spec: str
    spec_digest: str


class Answer(Message, frozen=True, kw_only=True):
    compiled: list[Compiled] = []
    faults: list[Fault] = []
    described: dict[str, Any] = {}
    outage: str | None = None


_turns = threading.Semaphore(_CHILDREN)
_idle: list[subprocess.Popen[bytes]] = []


def ask(request: Compile | Describe, timeout: float) -> Answer:
    """Any thread may call it."""
    with _turns:
        child, is_new = _borrow()
        assert child.stdin and child.stdout
        try:
            child.stdin.write(msgspec.json.encode(request) + b"\n")
            child.stdin.flush()
            waiting = select.poll()
            waiting.register(child.stdout, select.POLLIN)
            if not waiting.poll(1000 * (timeout + _START_SECONDS * is_new)):
                raise fault((), f"Checking this took more than {timeout:g} s (parse_timeout).")
            answer = msgspec.json.decode(child.stdout.readline(), type=Answer)
            if answer.outage:
                raise Unavailable(answer.outage)
        except BaseException as error:
            _end(child)
            if isinstance(error, BrokenPipeError | msgspec.DecodeError):
                raise Unavailable("The process that checks pipelines ended. The server's log may say why.") from None
            raise
        _idle.append(child)
        return answer


@atexit.register
def close() -> None:
    """The next request starts a new child, which sees the packages and plugins as they are then."""
    with suppress(IndexError):
        while True:
            _end(_idle.pop())


def _borrow() -> tuple[subprocess.Popen[bytes], bool]:
    with suppress(IndexError):
        while (child := _idle.pop()).poll() is not None:
            _end(child)
        return child, False
    command = [sys.executable, "-P", "-m", "rayflow_actors.parser.compiling"]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, env=child_environment(), start_new_session=True), True


def child_environment() -> dict[str, str]:
    # A fixed seed gives sets the same order in every import, and so a file the same spec.
    return {"PYTHONHASHSEED": "0"} | {
        name: value for name, value in os.environ.items() if not name.upper().startswith(("RAYFLOW_", "RAY_AUTH"))
    }


def _end(child: subprocess.Popen[bytes]) -> None:
    child.kill()
    with suppress(BrokenPipeError), child:  # This closes its pipes, and waits for it.
        pass

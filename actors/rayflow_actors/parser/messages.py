"""What the parser and the processes that import files say to each other, as lines of JSON."""

from collections.abc import Iterable
from datetime import datetime

from rayflow.protocol.work import Message, RunPlan

ABSENT = "absent"  # In the place of a digest.


class Preview(Message, frozen=True, kw_only=True):
    dag_id: str | None
    now: datetime
    count: int


class Job(Message, frozen=True, kw_only=True, tag=True):
    """Import a file. Any import of it that is under way is ended, and gets no report."""

    number: int
    folder: str
    file: str  # Relative to the folder.
    timeout: float
    queues: tuple[str, ...]
    background: bool
    lookups: tuple[str, str]  # The address and the secret of whoever has the variables and connections.
    may_share: bool = False  # It is one of many, and may have a process in which others have left no trace.
    preview: Preview | None = None
    allowed: list[str] | None = None  # What a YAML file may name, if its team has a list.


class Problem(Message, frozen=True, kw_only=True):
    file: str  # Absolute.
    line: int | None = None
    message: str
    traceback: str = ""

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"


class Read(Message, frozen=True, kw_only=True, tag=True):
    """The import is about to read a file of the folder or, if the path ends in a slash, to list a folder."""

    path: str
    digest: str | None  # None takes it back: the import writes to this file.


class Outcome(Message, frozen=True, kw_only=True, tag=True):
    specs: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    runs: tuple[RunPlan, ...] = ()


class Started(Message, frozen=True, kw_only=True, tag=True):
    number: int
    pid: int


class Report(Message, frozen=True, kw_only=True, tag=True):
    number: int
    outcome: Outcome
    inputs: dict[str, str] = {}  # Digests by path.
    seconds: float = 0
    cpu_seconds: float = 0
    timed_out: bool = False


def is_code(path: str) -> bool:
    return path.endswith((".py", ".so"))


def listing_text(names: Iterable[str]) -> bytes:
    """What is hashed for a folder. Editors and Python come and go with the names that it leaves out."""
    return ascii(sorted(name for name in names if not name.startswith(".") and name != "__pycache__")).encode()


def storable(text: str) -> str:
    """PostgreSQL takes no NUL, and UTF-8 has no lone surrogates."""
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\0")

"""Where `logging` goes while tasks run: to standard output, beside what they print."""

import io
import logging
import sys
from typing import Any


class _ToStandardOutput(logging.StreamHandler):  # type: ignore[type-arg]
    """Follows `sys.stdout`, which a task or a test may replace."""

    @property
    def stream(self) -> Any:
        return sys.stdout

    @stream.setter
    def stream(self, _: Any) -> None:
        pass


def route_logging() -> None:
    """A program that has set up logging for itself, such as pytest, keeps its own handlers."""
    if not logging.root.handlers:
        handler = _ToStandardOutput()
        handler.setFormatter(logging.Formatter("%(levelname)s - %(message)s"))
        # Rayflow's own storage is reached from that thread, and what its libraries chat about is not the task's.
        handler.addFilter(lambda record: record.levelno > logging.INFO or record.threadName != "fsspecIO")
        logging.root.addHandler(handler)
    if logging.root.level > logging.INFO:
        logging.root.setLevel(logging.INFO)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True)  # So that a crash loses no line that was printed.

"""A run's progress, on standard error."""

import sys
import time
from collections.abc import Mapping
from typing import Protocol

from rayflow.spec import DagSpec
from rayflow.states import FINISHED
from rayflow_storage.listings.instances import Counts
from rayflow_ui.cli import output

States = Mapping[str | None, int]

# The first of these that any instance has stands for its task.
COLOURS: dict[str | None, str] = {
    "running": "cyan",
    "restarting": "cyan",
    "up_for_retry": "yellow",
    "deferred": "magenta",
    "up_for_reschedule": "magenta",
    "scheduled": "blue",
    "failed": "red",
    None: "white",
    "upstream_failed": "yellow",
    "success": "green",
    "skipped": "white",
}


def leading_state(states: States) -> str | None:
    return next((state for state in COLOURS if state in states), None)


def describe(states: States) -> str:
    if sum(states.values()) == 1:
        return leading_state(states) or "waiting"
    return ", ".join(f"{states[state]:,} {state or 'waiting'}" for state in COLOURS if state in states)


class Display(Protocol):
    def show(self, counts: Counts, reasons: Mapping[str, str]) -> None: ...

    def note(self, text: str) -> None: ...

    def close(self) -> None: ...


def display(spec: DagSpec) -> Display:
    if not sys.stderr.isatty():
        return Lines()
    from rayflow_ui.cli.live import LiveTable  # Only a terminal is worth importing rich for.

    return LiveTable(spec)


class Lines:
    """For a log: a line when a task changes, and now and then for a mapped task that is under way."""

    def __init__(self) -> None:
        self._said: dict[str, tuple[str, float]] = {}

    def show(self, counts: Counts, reasons: Mapping[str, str]) -> None:
        now, lines = time.monotonic(), []
        for task_id, states in counts.items():
            if states.keys() == {None} and task_id not in reasons:
                continue
            line = f"{task_id}: {describe(states)}" + (f" ({reasons[task_id]})" if task_id in reasons else "")
            said, when = self._said.get(task_id, ("", 0))
            is_chatty = said and now < when + 5 and sum(states.values()) > 1 and not states.keys() <= FINISHED
            if line != said and not is_chatty:
                self._said[task_id] = line, now
                lines.append(line)
        if lines:
            self.note("\n".join(lines))

    def note(self, text: str) -> None:
        output.note(text)

    def close(self) -> None:
        pass

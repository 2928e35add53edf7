"""A run's progress, in a notebook, on a terminal or in a log."""

import html
import sys
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from rayflow.states import FINISHED

_NOTEBOOK_ROWS = 30
_CHATTER_SECONDS = 5
# The first of these that any instance has stands for its task.
_COLOURS = {"running": "blue", "failed": "red", "up_for_retry": "orange", "success": "green"}


class _Row(NamedTuple):
    task_id: str
    states: Mapping[str, int]
    reason: str

    @property
    def text(self) -> str:
        if sum(self.states.values()) == 1:
            return next(iter(self.states))
        return ", ".join(f"{count:,} {state}" for state, count in sorted(self.states.items()))

    @property
    def colour(self) -> str:
        return next((colour for state, colour in _COLOURS.items() if state in self.states), "gray")

    @property
    def urgency(self) -> int:
        """Where not all fit: those at work or failed, then those that wait, then those that are done."""
        return 2 if self.states.keys() <= FINISHED - {"failed"} else int(self.states.keys() == {"waiting"})


def instance_name(task_id: str, map_index: int) -> str:
    return task_id if map_index < 0 else f"{task_id}[{map_index}]"


def choose(dag_id: str) -> "Display":
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return _Notebook(dag_id)
    return _Terminal(dag_id) if sys.stderr.isatty() else _Lines(dag_id)


class Display:
    """This one shows nothing."""

    def __init__(self, dag_id: str = "") -> None:
        self._dag_id = dag_id
        self._began = time.monotonic()

    def show(self, progress: Mapping[str, Any]) -> None:
        reasons = {each["task_id"]: each["reason"] for each in progress["waiting"]}
        rows = [_Row(task_id, states, reasons.get(task_id, "")) for task_id, states in progress["tasks"].items()]
        total = sum(sum(row.states.values()) for row in rows)
        done = sum(count for row in rows for state, count in row.states.items() if state in FINISHED)
        seconds = time.monotonic() - self._began
        head = f"{self._dag_id}: {progress['state']}, {done:,} of {total:,} tasks done, {seconds:.1f} s"
        self._draw(head, rows, progress["is_over"])

    def close(self) -> None:
        pass

    def _draw(self, head: str, rows: list[_Row], is_over: bool) -> None:
        pass


def _fitting(rows: list[_Row], room: int) -> list[_Row]:
    if len(rows) <= room:
        return rows
    return [*sorted(rows, key=lambda row: row.urgency)[: room - 1], _Row(f"and {len(rows) - room + 1:,} more", {}, "")]


class _Lines(Display):
    """A line when a task changes, and now and then for a mapped task that is under way."""

    def __init__(self, dag_id: str) -> None:
        super().__init__(dag_id)
        self._said: dict[str, tuple[str, float]] = {}

    def _draw(self, head: str, rows: list[_Row], is_over: bool) -> None:
        now = time.monotonic()
        for row in rows:
            line = f"{row.task_id}: {row.text}" + (f" ({row.reason})" if row.reason else "")
            said, when = self._said.get(row.task_id, ("", -_CHATTER_SECONDS))
            is_chatty = now < when + _CHATTER_SECONDS and len(row.states) > 1 and not row.states.keys() <= FINISHED
            if line != said and not is_chatty:
                self._said[row.task_id] = line, now
                print(line, file=sys.stderr, flush=True)
        if is_over:
            print(head, file=sys.stderr, flush=True)


class _Terminal(Display):
    def __init__(self, dag_id: str) -> None:
        from rich.console import Console
        from rich.live import Live

        super().__init__(dag_id)
        self._live = Live(console=Console(stderr=True), auto_refresh=False, redirect_stdout=False)

    def close(self) -> None:
        self._live.stop()

    def _draw(self, head: str, rows: list[_Row], is_over: bool) -> None:
        from rich.console import Group
        from rich.table import Table
        from rich.text import Text

        table = Table.grid(padding=(0, 2))
        for row in _fitting(rows, max(self._live.console.height - 3, 2)):
            colour = {"orange": "yellow", "gray": "dim"}.get(row.colour, row.colour)
            table.add_row(Text(f"  {row.task_id}"), Text(row.text, colour), Text(row.reason, "dim"))
        self._live.start()
        self._live.update(Group(Text(head, "bold"), table), refresh=True)


class _Notebook(Display):
    _handle: Any = None

    def _draw(self, head: str, rows: list[_Row], is_over: bool) -> None:
        rows, left = _fitting(rows, _NOTEBOOK_ROWS), '<td style="text-align: left; color: {}">{}</td>'
        cells = (zip(("inherit", row.colour, "gray"), (row.task_id, row.text, row.reason), strict=True) for row in rows)
        body = "".join(f"<tr>{''.join(left.format(c, html.escape(text)) for c, text in row)}</tr>" for row in cells)
        shown = {
            "text/html": f"<b>{html.escape(head)}</b><table>{body}</table>",
            "text/plain": "\n".join([head, *(f"  {row.task_id}  {row.text}  {row.reason}".rstrip() for row in rows)]),
        }
        if self._handle is None:
            self._handle = sys.modules["IPython.display"].display(shown, raw=True, display_id=True)
        else:
            self._handle.update(shown, raw=True)

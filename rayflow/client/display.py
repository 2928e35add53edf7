"""A run's progress, in a notebook, on a terminal or in a log. `run.wait()` and `rayflow run` both show it."""

import html
import sys
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from rayflow.client.terminal import COLOURS, harmless
from rayflow.states import FINISHED

_NOTEBOOK_ROWS = 30
_CHATTER_SECONDS = 5
_RANKS = {state: rank for rank, state in enumerate(COLOURS)}
_ON_A_PAGE = {"cyan": "teal", "yellow": "orange", "white": "gray"}  # A notebook may be light.


class Row(NamedTuple):
    task_id: str
    states: Mapping[str, int]
    reason: str

    @property
    def leading_state(self) -> str:
        return next((state for state in COLOURS if state in self.states), "waiting")

    @property
    def colour(self) -> str:
        return COLOURS[self.leading_state]

    @property
    def text(self) -> str:
        if sum(self.states.values()) == 1:
            return self.leading_state
        return ", ".join(f"{self.states[state]:,} {state}" for state in COLOURS if state in self.states)


def rows_of(
    task_ids: Iterable[str], counts: Mapping[str, Mapping[str | None, int]], reasons: Mapping[str, str]
) -> list[Row]:
    """A row for each of the tasks that has instances, in the order given."""
    return [
        Row(each, {state or "waiting": count for state, count in counts[each].items()}, reasons.get(each, ""))
        for each in task_ids
        if each in counts
    ]


def instance_name(task_id: str, map_index: int) -> str:
    return task_id if map_index < 0 else f"{task_id}[{map_index}]"


def choose(dag_id: str, *, transient: bool = False) -> "Display":
    """If it is `transient`, a terminal's table is erased at the end."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return _Notebook(dag_id)
    return _Terminal(dag_id, transient) if sys.stderr.isatty() else _Lines(dag_id)


class Display:
    """This one shows no progress."""

    def __init__(self, dag_id: str = "") -> None:
        self._dag_id = dag_id
        self._began = time.monotonic()

    def show(self, progress: Mapping[str, Any]) -> None:
        """What the API says of a run."""
        reasons = {each["task_id"]: each["reason"] for each in progress["waiting"]}
        self.show_rows(rows_of(progress["tasks"], progress["tasks"], reasons), progress["state"], progress["is_over"])

    def show_rows(self, rows: list[Row], state: str = "running", is_over: bool = False) -> None:
        total = sum(sum(row.states.values()) for row in rows)
        done = sum(count for row in rows for each, count in row.states.items() if each in FINISHED)
        seconds = time.monotonic() - self._began
        self._draw(f"{self._dag_id}: {state}, {done:,} of {total:,} tasks done, {seconds:.1f} s", rows, is_over)

    def note(self, text: str) -> None:
        print(harmless(text), file=sys.stderr, flush=True)

    def close(self) -> None:
        pass

    def _draw(self, head: str, rows: list[Row], is_over: bool) -> None:
        pass


def _fitting(rows: list[Row], room: int) -> list[Row]:
    """If they do not all fit, those at work come first."""
    if len(rows) <= room:
        return rows
    ranked = sorted(rows, key=lambda row: _RANKS[row.leading_state])
    return [*ranked[: room - 1], Row(f"and {len(rows) - room + 1:,} more", {}, "")]


class _Lines(Display):
    """A line when a task changes, and now and then for a mapped task that is under way."""

    def __init__(self, dag_id: str) -> None:
        super().__init__(dag_id)
        self._said: dict[str, tuple[str, float]] = {}

    def _draw(self, head: str, rows: list[Row], is_over: bool) -> None:
        now, lines = time.monotonic(), []
        for row in rows:
            if row.states.keys() == {"waiting"} and not row.reason:
                continue
            line = f"{row.task_id}: {row.text}" + (f" ({row.reason})" if row.reason else "")
            said, when = self._said.get(row.task_id, ("", -_CHATTER_SECONDS))
            is_chatty = now < when + _CHATTER_SECONDS and len(row.states) > 1 and not row.states.keys() <= FINISHED
            if line != said and not is_chatty:
                self._said[row.task_id] = line, now
                lines.append(line)
        if is_over:
            lines.append(head)
        if lines:
            self.note("\n".join(lines))


class _Terminal(Display):
    def __init__(self, dag_id: str, transient: bool) -> None:
        from rich.console import Console  # Only a terminal is worth importing rich for.
        from rich.live import Live

        super().__init__(dag_id)
        self._live = Live(console=Console(stderr=True), auto_refresh=False, redirect_stdout=False, transient=transient)

    def note(self, text: str) -> None:
        self._live.console.print(harmless(text), markup=False, highlight=False, emoji=False)

    def close(self) -> None:
        self._live.stop()

    def _draw(self, head: str, rows: list[Row], is_over: bool) -> None:
        from rich.console import Group
        from rich.table import Table
        from rich.text import Text

        table = Table.grid(padding=(0, 2))
        for _ in Row._fields:
            table.add_column(no_wrap=True, overflow="ellipsis")  # A table taller than the screen cannot be redrawn.
        for row in _fitting(rows, max(self._live.console.height - 3, 2)):
            reason = harmless(row.reason, keep="")
            table.add_row(Text(f"  {row.task_id}"), Text(row.text, row.colour), Text(reason, "dim"))
        self._live.start()
        self._live.update(Group(Text(head, "bold"), table), refresh=True)


class _Notebook(Display):
    _handle: Any = None

    def _draw(self, head: str, rows: list[Row], is_over: bool) -> None:
        rows = _fitting(rows, _NOTEBOOK_ROWS)
        shown = {
            "text/html": f"<b>{html.escape(head)}</b><table>{''.join(map(_as_html, rows))}</table>",
            "text/plain": "\n".join([head, *(f"  {row.task_id}  {row.text}  {row.reason}".rstrip() for row in rows)]),
        }
        if self._handle is None:
            self._handle = sys.modules["IPython.display"].display(shown, raw=True, display_id=True)
        else:
            self._handle.update(shown, raw=True)


def _as_html(row: Row) -> str:
    cells = ("inherit", row.task_id), (_ON_A_PAGE.get(row.colour, row.colour), row.text), ("gray", row.reason)
    cell = '<td style="text-align: left; color: {}">{}</td>'
    return f"<tr>{''.join(cell.format(colour, html.escape(text)) for colour, text in cells)}</tr>"

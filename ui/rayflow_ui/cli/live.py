"""A run's progress, redrawn in place on a terminal."""

import time
from collections.abc import Mapping

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rayflow.spec import DagSpec
from rayflow.states import FINISHED
from rayflow_storage.listings.instances import Counts
from rayflow_ui.cli.output import harmless
from rayflow_ui.cli.progress import COLOURS, describe, leading_state


class LiveTable:
    def __init__(self, spec: DagSpec) -> None:
        self._spec = spec
        self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True)
        self._began = time.monotonic()

    def show(self, counts: Counts, reasons: Mapping[str, str]) -> None:
        total = sum(sum(states.values()) for states in counts.values())
        done = sum(count for states in counts.values() for state, count in states.items() if state in FINISHED)
        head = Table.grid(padding=(0, 2))
        head.add_row(
            Text(self._spec.dag_id, "bold"),
            ProgressBar(total, done, width=30),
            Text(f"{done:,}/{total:,}  {time.monotonic() - self._began:.0f} s"),
        )
        table = Table.grid(padding=(0, 2))
        for _ in range(3):
            table.add_column(no_wrap=True, overflow="ellipsis")
        shown = self._fitting(counts)
        for task_id in shown:
            states = counts[task_id]
            state = Text(describe(states), COLOURS[leading_state(states)])
            table.add_row(Text(f"  {task_id}"), state, Text(harmless(reasons.get(task_id, "")), "dim"))
        if hidden := len(counts) - len(shown):
            table.add_row(Text(f"  and {hidden:,} more", "dim"))
        self._live.start()
        self._live.update(Group(head, table), refresh=True)

    def _fitting(self, counts: Counts) -> list[str]:
        """The tasks in the DAG's order. If they do not all fit, those at work come first."""
        task_ids = [task.task_id for task in self._spec.tasks if task.task_id in counts]
        room = max(self._live.console.height - 4, 1)
        if len(task_ids) > room:
            rank = {state: position for position, state in enumerate(COLOURS)}
            task_ids.sort(key=lambda task_id: rank[leading_state(counts[task_id])])
        return task_ids[:room]

    def note(self, text: str) -> None:
        self._live.console.print(Text(text))

    def close(self) -> None:
        self._live.stop()

"""An engine that lives as long as the command that needs it, unless another serves this home already."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Self

import click

from rayflow.errors import Conflict, Unavailable
from rayflow_actors.children import Child
from rayflow_ui.interrupts import Interrupts

if TYPE_CHECKING:  # The engine is started before anything slow is imported.
    from rayflow_actors.gateway import Gateway


class OnDemandEngine:
    def __init__(self) -> None:
        self.interrupts = Interrupts()
        self.is_ours = False
        self._child = Child("rayflow_actors.engine", on_demand=True)

    def wait_until_ready(self) -> None:
        try:
            self._child.wait_until_ready()
        except Conflict:
            return
        self.is_ours = True

    def start_again(self) -> None:
        self._child.stop()
        self._child.start()

    def close_when_idle(self, gateway: "Gateway", dag_id: str = "") -> None:
        """Wait for whatever else uses our engine: tasks that are being stopped, triggered runs, a `rayflow run`."""
        from rayflow_actors.commands import CloseIfIdle

        self.interrupts.is_patient = False
        explain_at: float | None = time.monotonic() + 2
        with suppress(Unavailable, KeyboardInterrupt):
            while self.is_ours and not gateway.send(dag_id, CloseIfIdle()):
                if explain_at and time.monotonic() > explain_at:
                    click.echo("Waiting for other tasks and runs on this engine. Ctrl-C stops them.", err=True)
                    explain_at = None
                time.sleep(0.01 if explain_at else 0.1)

    @property
    def has_died(self) -> bool:
        return self.is_ours and self._child.exit_code() is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.stop()

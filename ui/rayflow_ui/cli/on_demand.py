"""The engine of `rayflow run`: one that lives as long as the command, unless another serves this home already."""

from typing import Self

from rayflow.errors import Conflict
from rayflow_actors.children import Child
from rayflow_ui.cli.interrupts import Interrupts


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

    @property
    def has_died(self) -> bool:
        return self.is_ours and self._child.exit_code() is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.stop()

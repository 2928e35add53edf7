"""`SmoothOperator`, Airflow's joke task."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rayflow.sdk.operator import BaseOperator

if TYPE_CHECKING:
    from rayflow.sdk.context import Context


class SmoothOperator(BaseOperator):
    def execute(self, context: Context) -> None:
        self.log.info("Now playing: Sade, Smooth Operator")

"""What is open while a DAG file runs: its `with` blocks, and the DAGs it has made so far."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rayflow.sdk.dag import DAG
    from rayflow.sdk.setup_teardown import SetupScope
    from rayflow.sdk.task_group import TaskGroup

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Building(threading.local):
    def __init__(self) -> None:
        self.file: str | None = None
        self.only: str | None = None
        self.has_postponed = False  # Some of the tasks of other DAGs than that one.
        self.registered: list[DAG] = []
        self.dags: list[DAG] = []
        self.groups: list[TaskGroup] = []
        self.scopes: list[SetupScope] = []

    @contextmanager
    def reading(self, file: str, only: str | None) -> Iterator[list[DAG]]:
        """Start clean for one file, and collect the DAGs that it registers."""
        before = dict(vars(self))
        vars(self).update(vars(Building()), file=file, only=only)
        try:
            yield self.registered
        finally:
            vars(self).update(before)

    def place(self, dag: DAG | None, group: TaskGroup | None) -> tuple[DAG | None, TaskGroup | None]:
        """Where a new task or group belongs, given what its arguments say."""
        if group is not None:
            return dag or group.dag, group
        groups = self.groups
        if dag is None:
            dag = self.dags[-1] if self.dags else groups[-1].dag if groups else None
        if dag is None:
            return None, None
        return dag, groups[-1] if groups and groups[-1].dag is dag else dag.task_group

    def current_file(self) -> str:
        """The file being loaded, or else the one that called into Rayflow."""
        if self.file is not None:
            return self.file
        frame = sys._getframe(1)
        while frame.f_code.co_filename.startswith(PACKAGE_FOLDER) and frame.f_back is not None:
            frame = frame.f_back
        return frame.f_code.co_filename

    def current_line(self, file: str) -> int | None:
        if self.only is not None:  # Workers report no lines, and Python finds one by scanning the file's line table.
            return None
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code.co_filename != file:
            frame = frame.f_back
        return None if frame is None else frame.f_lineno


building = Building()

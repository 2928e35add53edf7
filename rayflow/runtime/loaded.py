"""A DAG file as executed for one run, and the process as that file expects to find it."""

from __future__ import annotations

import contextvars
import decimal
import gc
import os
import random
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from rayflow.documents import is_document
from rayflow.errors import NotFound
from rayflow.loading import load_file
from rayflow.protocol.requests import ScratchLost
from rayflow.protocol.work import Code
from rayflow.runtime import reports, usercode
from rayflow.runtime.leftovers import Leftovers
from rayflow.runtime.patches import Patches
from rayflow.runtime.process import Change, ProcessState, redo, undo
from rayflow.runtime.reach import Reach, shared_with_copies
from rayflow.runtime.usercode import UserCode
from rayflow.sdk.configuration import conf
from rayflow.sdk.dag import DAG

T = TypeVar("T")

# Work that is too slow for every attempt is done when the code that a task can reach uses one of these names.
_LOGGERS = {
    *("addFilter", "addHandler", "removeHandler", "setLevel", "dictConfig", "fileConfig"),
    *("disabled", "filters", "handlers", "propagate"),
}
_THREADS = {"Thread", "Timer", "start_new_thread"}
_OTHER_TASKS = {
    *("get_task", "task_dict", "tasks", "roots", "leaves"),
    *("upstream_list", "downstream_list", "get_direct_relatives", "get_flat_relatives"),
}

_ERRORS_KEPT = 10
_OBJECTS_OF_A_FILE = 50_000  # They all live until it ends, so a collection before then would find nothing.
_DAG_PARTS = (
    *("params", "default_args", "user_defined_macros", "user_defined_filters"),
    *("deadline", "on_running_callback", "on_success_callback", "on_failure_callback", "sla_miss_callback"),
)
_AIRFLOW_3_IMPORT = re.compile(rb"^\s*(from|import)\s+(airflow\.sdk|rayflow)\b", re.MULTILINE)


class Loaded:
    dag: DAG

    def __init__(self, source: Code, code: UserCode) -> None:
        self.source = source
        self.code = code
        self.stale = False  # The next attempt needs the file executed again.
        self.littered = False  # Threads or children of its code live on.
        self.run_names: dict[str, Any] | None = None  # The part of the context that all of the run's tasks share.
        self.is_live = code.folder is None
        self.errors: list[str] = []  # The latest from `logging_errors`.
        self.process = os.getpid()
        self._setup: list[Change] = []  # What executing the file did to the process.
        self._variables = _private_copy(contextvars.copy_context())
        self._shared: dict[int, Reach] = {}
        self._reaches: dict[str | None, Reach] = {}

    @classmethod
    def live(cls, dag: DAG, source: Code) -> Loaded:
        """A DAG that the caller made. Its module is left as it is, so that a test's mocks and globals hold."""
        loaded = cls(source, UserCode())
        loaded.dag = dag
        for name, module in list(sys.modules.items()):
            if getattr(module, "__dict__", {}).get("__file__") == dag.fileloc:
                loaded.code.modules[name] = module
        return loaded

    def execute(self, dag_id: str, guard: Callable[[Callable[[], Any]], Any]) -> None:
        folder = Path(self.code.folder or "")
        leftovers, state, patches = Leftovers(), ProcessState(every_logger=True), Patches(self.code)
        outer, thresholds = self._enter(), gc.get_threshold()
        gc.set_threshold(_OBJECTS_OF_A_FILE)
        try:
            file = self._variables.run(guard, lambda: load_file(folder / self.source.file, folder, only=dag_id))
            self.code.modules[file.module.__name__] = file.module
        finally:
            gc.set_threshold(*thresholds)
            self.code.adopt_imports()
            self._setup = [*state.changes(), *patches.finish()]
            self._leave(outer, [])
            self.littered = leftovers.any(self.code, starts_threads=False)
        if dag_id not in file.dags:
            raise NotFound(f"{self.source.file} no longer makes DAG {dag_id!r} when it is executed.")
        self.dag = file.dags[dag_id]

    @cached_property
    def has_airflow_2_names(self) -> bool:
        """Files written for Airflow 3 must not find `execution_date` and its kin in their context."""
        path = Path(self.code.folder or self.source.origin, self.source.file)
        return not is_document(path.name) and path.is_file() and not _AIRFLOW_3_IMPORT.search(path.read_bytes())

    def describe(self, error: BaseException) -> str:
        return reports.describe_error(error, self.code.folder, self.source.origin)

    def for_people(self, text: str) -> str:
        return reports.for_people(text, self.code.folder, self.source.origin)

    @contextmanager
    def logging_errors(self) -> Iterator[None]:
        """For users' code whose failure changes nothing, such as a callback."""
        try:
            yield
        except (Exception, SystemExit, ScratchLost) as error:
            if os.getpid() != self.process:
                raise
            self.errors = [*self.errors[-_ERRORS_KEPT:], self.describe(error)]
            reports.log(self.errors[-1])

    def reach(self, task_id: str | None) -> Reach:
        """What a task could change, or with None, the DAG's own callbacks and macros."""
        reach = self._reaches.get(task_id)
        if reach is None:
            reach = self._reaches[task_id] = self._follow(task_id)
        return reach

    def visit(self, reach: Reach, work: Callable[[], T], prepared: list[Change]) -> tuple[T, list[Change]]:
        """Do `work` with the file's modules and settings in place, then put everything back.

        Returns what `work` did to the process as well. Given back as `prepared`, that lets a callback go on from there.
        """
        leftovers = Leftovers()
        outer = self._enter()
        known = dict(self.code.modules)
        state = ProcessState(every_logger=not _LOGGERS.isdisjoint(reach.used))
        patches = Patches(self.code) if reach.assigned else None
        if patches:
            patches.watch(reach.installed, reach.words)
        redo(prepared)
        loop = _new_event_loop() if "get_event_loop" in reach.used else None
        try:
            result = _private_copy(self._variables).run(work)
        finally:
            reports.flush_output()
            if loop:
                loop.close()
            if "seed" in reach.used:
                random.seed()
            changes = [*state.changes(), *(patches.finish() if patches else ())]
            self.code.adopt_imports()
            self._leave(outer, changes)
            # A helper imported just now is dropped, but it may have changed the helpers that were there before.
            if (len(self.code.modules) > len(known) > 1) or reach.changed():
                self.stale = True
                self._shared, self._reaches = {}, {}
            self.littered |= leftovers.any(self.code, starts_threads=not _THREADS.isdisjoint(reach.used))
            self.code.modules = known
        return result, changes

    def _enter(self) -> UserCode:
        if self.code.folder:
            conf.use_folder(self.code.folder)
        outer, usercode.active = usercode.active, self.code
        self.code.install()
        redo(self._setup)
        return outer

    def _leave(self, outer: UserCode, changes: list[Change]) -> None:
        undo(changes)
        undo(self._setup)
        usercode.active = outer
        if not self.is_live:
            for name in self.code.modules:
                sys.modules.pop(name, None)

    def _follow(self, task_id: str | None) -> Reach:
        dag = self.dag
        if task_id is None:
            return Reach([getattr(dag, name) for name in _DAG_PARTS], self.code)
        reach = Reach(shared_with_copies(dag.task_dict[task_id]), self.code, self._shared)
        reach.include(self.reach(None))
        if not _OTHER_TASKS.isdisjoint(reach.used):
            if id(dag) not in self._shared:
                self._shared[id(dag)] = Reach(dag.tasks, self.code, self._shared)
            reach.include(self._shared[id(dag)])
        if reach.assigned:
            reach.installed.append(dag)
        return reach


def _private_copy(variables: contextvars.Context) -> contextvars.Context:
    """The settings of `decimal` are the one common context variable that is changed in place."""
    copy = variables.copy()
    copy.run(lambda: decimal.setcontext(decimal.getcontext().copy()))
    return copy


def _new_event_loop() -> Any:
    """A new process makes one on demand, but not once `asyncio.run` has been called in it."""
    import asyncio

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop

"""One attempt at a task with `cache=`: its key, the look-up, and the storing of its result.

The key has two stages. The first covers the code, the environment and the arguments. If the task read anything more as
it ran, that key leads to a list of those reads, and the result lies under a second key that covers their values too.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property
from typing import Any

from rayflow.protocol.ml import Cached, GetCached, PutCached
from rayflow.protocol.work import Value
from rayflow.runtime import origins, reads, reports
from rayflow.runtime.fingerprint import Unsure, fingerprint
from rayflow.runtime.task_instance import TaskInstance
from rayflow.runtime.xcoms import LazyValues, Several, XComs, load
from rayflow.sdk.context import OWN_CONTEXT_KEYS
from rayflow.sdk.templating import LiteralValue
from rayflow.sdk.xcom_arg import PlainXComArg

_GPUS = "environment variable", "CUDA_VISIBLE_DEVICES"


def is_bypassed(ti: TaskInstance) -> bool:
    """A later try follows a clear, which asks for the work to be done again, or a failure, which follows a miss."""
    return ti.try_number > 1 or ti.dag_run.conf.get(reads.BYPASS) is False


class CachedCall:
    def __init__(self, ti: TaskInstance, xcoms: XComs) -> None:
        self._ti, self._task, self._xcoms = ti, ti.task, xcoms
        self._reads = reads.Reads()
        self._modules: set[str] = set()
        lifetime = self._task._cache
        self._lifetime = lifetime.total_seconds() if isinstance(lifetime, timedelta) else None

    def hold_inputs(self) -> None:
        """Before rendering: take other tasks' results, but of a large one only the digest."""
        task = self._task
        if task._pre_execute_hook or task.on_execute_callback:
            return  # They come before the look-up, and may want to see the arguments.
        context = {**self._ti.context, "ti": self._ti.without_loading()}

        def hold(argument: object) -> object:
            if not isinstance(argument, PlainXComArg):
                return argument
            found = argument.resolve(context)
            return LiteralValue(Several(found) if isinstance(found, LazyValues) else found)

        self._change_arguments(hold)

    def _change_arguments(self, change: Any) -> None:
        task = self._task
        if isinstance(task.op_args, list | tuple):
            task.op_args = tuple(map(change, task.op_args))
        if isinstance(task.op_kwargs, dict):
            task.op_kwargs = {name: change(argument) for name, argument in task.op_kwargs.items()}

    @cached_property
    def _key(self) -> str | None:
        """Worked out before the task runs, since that may change what it covers."""
        task = self._task
        code = task.python_callable, task._post_execute_hook
        arguments = task.op_args, task.op_kwargs, task.templates_dict
        added = sorted(self._ti.context.keys() - reads.CONTEXT_KEYS - OWN_CONTEXT_KEYS)
        form = bool(task.do_xcom_push), bool(task.multiple_outputs), sorted(task.expanded_keys)
        environment = sys.version_info[:3], task.dag.runtime_env, task._resource_requests.get("runtime_env")
        try:
            return fingerprint((code, arguments, added, form, environment, origins.packages()), self._modules)
        except Unsure as error:
            self._reads.distrust(str(error))
            return None

    def look_up(self, *, is_probe: bool = False) -> Cached | None:
        if self._key is None or is_bypassed(self._ti):
            return None
        found = self._get(self._key)
        if found is None or not found.reads:
            return found
        if is_probe and _GPUS in found.reads:
            return None  # It sees none here, and would take the result of a run that had none.
        try:
            return self._get(self._full_key((read, reads.repeat(*read, self._ti)) for read in found.reads))
        except Exception:  # The task will meet the same error, if it still makes that read.
            return None

    def _get(self, key: str) -> Cached | None:
        return self._xcoms.link.call(GetCached(key=key, queue=self._task.queue, lifetime=self._lifetime))

    def _full_key(self, digests: Iterable[tuple[tuple[str, str], str]]) -> str:
        return fingerprint((self._key, sorted(digests)))

    @contextmanager
    def running(self) -> Iterator[Any]:
        """Gives the context for the task to use."""
        self._change_arguments(load)
        self._xcoms.pushed = {}
        with self._reads.watching(self._ti.context, self._modules) as context:
            yield context

    def store(self, returned: dict[str, Value]) -> None:
        ti, seen = self._ti, self._reads
        xcoms = (self._xcoms.pushed or {}) | returned
        if self._task.outlets:
            seen.distrust("it returns an asset")
        if ti.has_used_checkpoints:
            place = self._xcoms.checkpoint_url.removeprefix("file://").encode()
            if any(place in (value.data or b"") for value in xcoms.values()):
                seen.distrust("its result names a checkpoint, which goes when this run is deleted")
        if seen.doubt or self._key is None:
            return reports.log(f"The result is not cached, because {seen.doubt}.")
        index = f"[{ti.map_index}]" if ti.map_index >= 0 else ""
        result = Cached(xcoms=xcoms, lengths=self._xcoms.lengths, source=f"{ti.dag_id}/{ti.run_id}/{ti.task_id}{index}")
        entries = {self._key: result}
        if seen.digests:
            entries = {self._key: Cached(reads=tuple(seen.digests)), self._full_key(seen.digests.items()): result}
        self._xcoms.link.call(PutCached(entries=entries, queue=self._task.queue, lifetime=self._lifetime))

"""What a cached task looks up while it runs, beside its arguments.

Each read has a kind and a name, by which it can be repeated before a later run to see whether it gives the same. What
cannot be repeated is a doubt, and the result is then not stored.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager, suppress
from functools import cache
from pkgutil import resolve_name
from typing import Any

from rayflow.protocol import lookups, ml
from rayflow.protocol.requests import Link, Reply, Request
from rayflow.runtime import origins, tagged_json, usercode
from rayflow.runtime.fingerprint import Unsure, fingerprint
from rayflow.runtime.link import current_link, swap_process_link
from rayflow.runtime.task_instance import TaskInstance
from rayflow.runtime.xcoms import load
from rayflow.sdk.connection import Connection
from rayflow.sdk.context import AIRFLOW_2_CONTEXT_KEYS, KNOWN_CONTEXT_KEYS, Context, use_context
from rayflow.secrets import sources

BYPASS = "rayflow_cache"  # A run with this set to false in its conf takes nothing from the cache.
CONTEXT_KEYS = KNOWN_CONTEXT_KEYS | AIRFLOW_2_CONTEXT_KEYS

_ABSENT = ...
_SEEN_ELSEWHERE = frozenset({"var", "conn", "checkpoint_dir"})
_BEYOND_THE_RUN = frozenset(
    """asset_state_store conf dag inlet_events macros outlet_events outlets task task_state_store
    triggering_asset_events triggering_dataset_events""".split()  # noqa: SIM905
)
_OBJECTS = {"ti": "ti", "task_instance": "ti", "dag_run": "dag_run"}
_HARMLESS = (lookups.GetVariable, lookups.GetConnection, ml.RecordMetrics, ml.RecentMetric)
_MAPPING_MODULES = ("os", "_collections_abc", "collections.abc", __name__)


def repeat(kind: str, name: str, ti: TaskInstance) -> str:
    """The digest that the read would have now."""
    value: Any
    match kind:
        case "context":
            value = ti.context.get(name, _ABSENT)
        case "ti" | "dag_run":
            value = getattr(ti.context[kind], name, _ABSENT)
        case "xcom":
            args, kwargs = tagged_json.loads(name.encode())
            value = ti.without_loading().xcom_pull(*args, **kwargs)
        case "variable":
            value = sources.variable(name)
        case "connection":
            value = Connection.find(name)
        case "unpickled":
            value = resolve_name(name)
        case _:
            value = os.environ.get(name, _ABSENT)
    return _digest(name, value)


def _digest(name: str, value: object) -> str:
    if name in ("params", "conf") and isinstance(value, dict):  # A run that bypasses the cache renews its entries.
        value = {key: item for key, item in value.items() if key != BYPASS}
    return fingerprint(value)


_watchers: list[Reads] = []  # The innermost is last.


class Reads:
    def __init__(self) -> None:
        self.digests: dict[tuple[str, str], str] = {}
        self.doubt: str | None = None  # It goes on from "because".
        self.unpickled: set[tuple[str, str]] = set()  # Classes and functions, by module and name.

    def note(self, kind: str, name: str, value: object) -> None:
        is_in_memory = kind in ("context", "ti", "dag_run")
        if is_in_memory and (kind, name) in self.digests:
            return  # Only the task itself can have changed it since.
        try:
            digest = _digest(name, value)
        except Unsure:
            return self.distrust(f"it uses {kind}.{name}, which cannot be compared between runs")
        self._keep(kind, name, digest)

    def _keep(self, kind: str, name: str, digest: str) -> None:
        if self.digests.setdefault((kind, name), digest) != digest:
            self.distrust(f"the {kind} {name} changed while it ran")

    def distrust(self, reason: str) -> None:
        self.doubt = self.doubt or reason

    def still_hold(self, ti: TaskInstance) -> bool:
        try:
            return all(repeat(*read, ti) == digest for read, digest in self.digests.items())
        except Exception:  # Whoever makes the read again will meet the same error.
            return False

    def pass_on(self) -> None:
        """The code that is being watched now depends on these too, though it did not make them."""
        for outer in _watchers[-1:]:
            for (kind, name), digest in self.digests.items():
                outer._keep(kind, name, digest)
            if self.doubt:
                outer.distrust(self.doubt)

    @contextmanager
    def watching(self, context: Context, covered: set[str]) -> Iterator[Any]:
        """Gives the context for the task to use. The key has `covered` these modules, which the task may import."""
        imported = set(sys.modules)
        link = swap_process_link(_WatchedLink(current_link(), self))
        witness, sources.witness = sources.witness, self.note
        plain = type(os.environ)
        os.environ.__class__ = _watched_environment(plain, self)
        _watchers.append(self)
        _hear_unpickling()
        try:
            with use_context(watched := _WatchedContext(context, self)):  # type: ignore[arg-type]
                yield watched
        finally:
            _watchers.pop()
            os.environ.__class__, sources.witness = plain, witness
            swap_process_link(link)
        usercode.active.adopt_imports()
        for name in sorted(usercode.active.modules.keys() - imported - covered):
            self.distrust(f"it imports {name} by a name that is not in its code")
        # What `torch.load` gives runs the code of classes that the task need not name.
        for module, name in sorted(self.unpickled):
            if module in sys.modules and not origins.is_library(module):
                with suppress(AttributeError, ValueError):  # The unpickling has failed too.
                    self.note("unpickled", f"{module}:{name}", resolve_name(f"{module}:{name}"))


@cache  # A hook cannot be taken away again.
def _hear_unpickling() -> None:
    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "pickle.find_class" and _watchers:
            _watchers[-1].unpickled.add(arguments)

    sys.addaudithook(hear)


class _WatchedContext(MutableMapping[str, Any]):
    """No dict, because C code reads a dict's subclasses without asking them."""

    def __init__(self, context: Context, reads: Reads) -> None:
        self.unwatched, self._reads = context, reads
        self._own: set[str] = set()
        self._objects = {
            "ti": _WatchedInstance("ti", context["ti"], reads),
            "dag_run": _Watched("dag_run", context["dag_run"], reads),
        }

    def __getitem__(self, name: str) -> Any:
        if name in self._own or name in _SEEN_ELSEWHERE:
            return self.unwatched[name]
        if name in _OBJECTS:
            return self._objects[_OBJECTS[name]]
        if name in _BEYOND_THE_RUN and name in self.unwatched:
            self._reads.distrust(f"it uses `{name}` from the context")
        elif name in CONTEXT_KEYS or name in self.unwatched:
            self._reads.note("context", name, self.unwatched.get(name, _ABSENT))
        return self.unwatched[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._own.add(name)
        self.unwatched[name] = value

    def __delitem__(self, name: str) -> None:
        del self.unwatched[name]

    def __iter__(self) -> Iterator[str]:
        self._reads.distrust("it takes the whole context, as **kwargs does. Name the parts that it needs")
        return iter(self.unwatched)

    def __len__(self) -> int:
        return len(self.unwatched)

    def copy(self) -> Context:
        return dict(self)


class _Watched:
    def __init__(self, kind: str, target: Any, reads: Reads) -> None:
        self._kind, self._target, self._reads = kind, target, reads

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            self._reads.note(self._kind, name, getattr(self._target, name, _ABSENT))
        return getattr(self._target, name)

    def __repr__(self) -> str:
        self.run_id  # noqa: B018  # The text has it.
        return repr(self._target)

    def __reduce__(self) -> Any:
        self._reads.distrust(f"it passes on the whole of {self._kind}")
        return self._target.__reduce__()


class _WatchedInstance(_Watched):
    def xcom_push(self, key: str, value: Any) -> None:
        self._target.xcom_push(key, value)

    def xcom_pull(self, *args: Any, **kwargs: Any) -> Any:
        found = self._target.without_loading().xcom_pull(*args, **kwargs)
        try:
            self._reads.note("xcom", tagged_json.dumps([args, kwargs]).decode(), found)
        except tagged_json.NotJson:
            self._reads.distrust("it gives xcom_pull an argument that is not JSON")
        return load(found)


class _WatchedLink:
    def __init__(self, link: Link, reads: Reads) -> None:
        self._link, self._reads = link, reads

    def call(self, request: Request[Reply], /) -> Reply:
        if not isinstance(request, _HARMLESS):
            self._reads.distrust(f"it reads or changes what Rayflow stores ({type(request).__name__})")
        return self._link.call(request)


def _watched_environment(plain: Any, reads: Reads) -> Any:
    """Libraries read many variables that differ from one process to the next, so only the user's own reads count."""

    def get(environment: Any, name: str) -> Any:
        try:
            value = plain.__getitem__(environment, name)
        except KeyError:
            value = _ABSENT
        if _is_for_the_user():
            reads.note("environment variable", name, value)
        return plain.__getitem__(environment, name)

    def iterate(environment: Any) -> Any:
        if _is_for_the_user():
            reads.distrust("it reads the whole environment")
        return plain.__iter__(environment)

    return type(plain.__name__, (plain,), {"__getitem__": get, "__iter__": iterate})


def _is_for_the_user() -> bool:
    frame = sys._getframe(1)
    while frame.f_globals.get("__name__") in _MAPPING_MODULES and frame.f_back:
        frame = frame.f_back
    return not origins.is_installed(frame.f_code.co_filename)

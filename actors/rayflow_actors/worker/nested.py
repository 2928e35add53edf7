"""Tasks that use Ray themselves."""

import importlib
import inspect
import os
import secrets
from collections.abc import Callable
from functools import partial, wraps
from types import ModuleType
from typing import Any

import ray
from ray.actor import ActorClass
from ray.cloudpickle import cloudpickle
from ray.remote_function import RemoteFunction

from rayflow.runtime import usercode
from rayflow_actors.worker.remote import GROUP_PREFIX


class NestedRay:
    """Notices what a task starts on Ray. Its tasks and actors end with this process; the dispatcher ends the rest."""

    def __init__(self) -> None:
        self.worker_id: str | None = None  # Between shifts, Ray may lend the process to another task's children.
        self.dispatcher = ""  # The name of the one that owns the shift.
        self.was_used = False
        # Ray is running here already, and a task that shut it down would end its own worker.
        ray.init = partial(ray.init, ignore_reinit_error=True)
        ray.shutdown = lambda *args, **kwargs: None
        groups: Any = importlib.import_module("ray.util.placement_group")
        groups.placement_group = ray.util.placement_group = self._outliving_the_job(groups.placement_group)
        for kind in (RemoteFunction, ActorClass):
            kind._remote = self._noticing(kind._remote)  # type: ignore[method-assign]
        # No other process has the DAG's folder on its path, so what that defines must travel by value.
        is_registered: Callable[[ModuleType], bool] = cloudpickle._is_registered_pickle_by_value
        cloudpickle._is_registered_pickle_by_value = lambda module: _is_users(module) or is_registered(module)
        self._pid = os.getpid()

    def _outliving_the_job(self, make: Callable[..., Any]) -> Any:
        """Ray ends a task's placement group with the engine's job, which the task outlives. So the dispatcher does."""

        @wraps(make)
        def made(*arguments: Any, **options: Any) -> Any:
            given = inspect.signature(make).bind(*arguments, **options).arguments
            if not self.worker_id or given.get("lifetime"):
                return make(**given)
            name = given.get("name") or f"{GROUP_PREFIX}{self.worker_id}/{secrets.token_hex(4)}"
            return self._noticing(make, is_group=True)(**given | {"name": name, "lifetime": "detached"})

        return made

    def _noticing(self, start: Callable[..., Any], is_group: bool = False) -> Any:
        @wraps(start)
        def noticed(*arguments: Any, **options: Any) -> Any:
            started = start(*arguments, **options)
            if self.worker_id and os.getpid() == self._pid and (is_group or not self.was_used):
                self.was_used = True
                group = started.id.binary() if is_group else None
                ray.get(ray.get_actor(self.dispatcher).uses_ray.remote(self.worker_id, group))
            return started

        return noticed


def _is_users(module: ModuleType) -> bool:
    return usercode.active.holds(getattr(module, "__file__", None))

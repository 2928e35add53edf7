"""The named actors of one installation: how to find them, and how to start those that are missing."""

import asyncio
import importlib
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import psutil
import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayflow.errors import Stale, Unavailable
from rayflow_actors import storage_login
from rayflow_actors.children import configure_logging
from rayflow_actors.crews import Crew
from rayflow_actors.withheld import withhold

COORDINATOR, DISPATCHER, TRIGGERER = "coordinator", "dispatcher", "triggerer"
_CONTROL_NAME = re.compile(rf"({COORDINATOR}|{DISPATCHER}|{TRIGGERER}|shard-\d+)/[0-9a-f]{{8}}")
_LONGEST_TURN = 300  # Loading or expanding a million instances takes well under that.
_PULSE = 2
# Ray reuses an idle process only for the same environment. So no shard gets one in which a task has run.
# The other actors cannot have it: workers would inherit it from the dispatcher, and that from the coordinator.
_OWN_PROCESSES = {"env_vars": {"RAYFLOW_CONTROL": "1"}}


def shard_name(index: int) -> str:
    return f"shard-{index}"


@dataclass(frozen=True, slots=True)
class Site:
    """What every process may know. Workers get it, so it has no way into the database."""

    crew: Crew
    storage_url: str
    node_folder: Path  # For checkouts and output in progress, on whichever node.
    control_node: str
    queue_limits: dict[str, int]
    is_fixed: bool  # No node will ever be added.
    public_url: str | None

    @property
    def secret(self) -> str:
        return self.crew.secret

    def actor(self, role: str) -> ActorHandle[Any]:
        """This crew's. `ValueError` if there is none just now."""
        return ray.get_actor(self.crew.name(role))

    @property
    def control_log(self) -> Path:
        """The actors append to it, and the engine prints what they add. Ray's own logs reach nobody."""
        return self.node_folder / "control.log"

    def prepare_process(self) -> None:
        """For one that runs users' code."""
        if self.public_url:
            os.environ.setdefault("AIRFLOW__API__BASE_URL", self.public_url)  # Where links in messages lead.
        environment = ray.get_runtime_context().runtime_env
        given = environment.get("env_vars", ())
        withhold(but=given)  # Whoever started a cluster's Ray may have had them set.
        # In a container of the task's own, the given variables are all that there is.
        storage_login.protect(self.storage_url, () if "image_uri" in environment else given)


# Ray is given these shells instead of the real classes. It imports an actor's class in whoever starts or looks up the
# actor, and the shard's would bring SQLAlchemy into every worker. The names are what `ps` shows.


class Role:
    """Runs `module.serve(ready, *arguments)` on an event loop of its own, and ends the process if that ever ends."""

    module: str
    frozen_after = 6.5  # Seconds without an answer.

    def __init__(self, site: Site, *arguments: object) -> None:
        configure_logging()
        site.control_log.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        forwarded = logging.FileHandler(site.control_log)
        forwarded.setFormatter(logging.root.handlers[0].formatter)
        for name in ("rayflow_actors", "asyncio"):
            logging.getLogger(name).addHandler(forwarded)
        with suppress(OSError):  # Ray marks all its workers as the kernel's first victims when memory runs out.
            Path("/proc/self/oom_score_adj").write_text("0")
        self._address, self._is_ready = "", threading.Event()
        self._implementation = importlib.import_module(self.module)
        serving = self._implementation.serve(self._ready, site, *arguments)
        self._pulse = time.monotonic()
        threading.Thread(target=_run_or_die, args=[self._with_pulse(serving)], daemon=True).start()

    # Ray runs all calls on one event loop, so none may block.

    async def address(self) -> str | None:
        """Where it listens, once it does. Also the sign of life."""
        if time.monotonic() - self._pulse > _LONGEST_TURN:
            raise Unavailable(f"Its event loop has been stuck for {_LONGEST_TURN} seconds.")
        for _ in range(100):
            if self._is_ready.is_set():
                return self._address
            await asyncio.sleep(0.01)
        return None

    async def pulse(self) -> str | None:
        """The same after a while, so that whoever watches always has a call open, which fails if this process dies."""
        await asyncio.sleep(_PULSE)
        return await self.address()

    async def _with_pulse(self, serving: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(serving)
        while not task.done():
            self._pulse = time.monotonic()
            await asyncio.wait([task], timeout=10)
        await task

    def _ready(self, address: str) -> None:
        self._address = address
        self._is_ready.set()


class Shard(Role):
    module = "rayflow_actors.shard.service"


class Coordinator(Role):
    module = "rayflow_actors.coordinator"


class Triggerer(Role):
    module = "rayflow_actors.triggerer"


class Dispatcher(Role):
    module = "rayflow_actors.dispatcher.service"
    frozen_after = 30  # To replace it ends every running task.

    def hold(self, path: str, reference: list[Any], size: int, dag_id: str) -> None:
        self._implementation.shelf.put(path, reference, size, dag_id)

    def held(self, path: str) -> Any:
        return self._implementation.shelf.get(path)

    def uses_ray(self, worker_id: str, group: bytes | None) -> None:
        self._implementation.offspring.note(worker_id, group)


def _run_or_die(serving: Coroutine[Any, Any, None]) -> None:
    try:
        asyncio.run(serving)
    except Stale as news:
        logging.getLogger(__name__).warning("%s", news)
    except BaseException:
        logging.getLogger(__name__).exception("The actor has failed, and is replaced.")
    os._exit(1)


def ensure(
    role: type[Role], name: str, site: Site, *arguments: object, is_first_start: bool = False
) -> ActorHandle[Any]:
    """The actor with this name, started if there is none. At the first start of a new Ray, any process will do."""
    # Not `max_restarts`: Ray's memory monitor would then kill the control plane before the task that eats the memory.
    options = {
        "name": name,
        "get_if_exists": True,
        "lifetime": "detached",
        "num_cpus": 0,
        "scheduling_strategy": NodeAffinitySchedulingStrategy(site.control_node, soft=False),
        "runtime_env": _OWN_PROCESSES if role is Shard and not is_first_start else None,
    }
    return cast(ActorHandle[Any], ray.remote(role).options(**options).remote(site, *arguments))


def end_process(actor: ActorHandle[Any]) -> None:
    """Of a control actor, from the same node. Ray gives a frozen one five more seconds, for which its callers wait."""
    with suppress(KeyError, psutil.Error):
        process = psutil.Process(ray._private.state.actors(actor._actor_id.hex())["Pid"] or os.getpid())
        if process.pid != os.getpid() and process.name().startswith("ray::"):
            process.kill()


def control_actors() -> list[str]:
    """The names of those of any crew. Tasks may have named actors of their own beside them."""
    names = cast(list[str], ray.util.list_named_actors())
    return [name for name in names if _CONTROL_NAME.fullmatch(name)]


def predecessors(crew: Crew) -> list[str]:
    """The names of other crews' dispatchers."""
    return [name for name in control_actors() if name.startswith(DISPATCHER) and name != crew.name(DISPATCHER)]


def address_of(find: Callable[[], ActorHandle[Any]]) -> str:
    """Where an actor listens. Blocks for a few seconds at most."""
    try:
        address = cast(str | None, ray.get(find().address.remote(), timeout=5))
    except (RayError, ValueError) as error:
        raise Unavailable(f"The actor does not answer: {error}") from error
    if address is None:
        raise Unavailable("The actor is not ready.")
    return address


def own_host() -> str:
    return str(ray.util.get_node_ip_address())  # type: ignore[no-untyped-call]

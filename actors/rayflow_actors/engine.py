"""The engine's process: it starts or joins Ray, starts the control actors, and keeps their coordinator alive."""

import fcntl
import hashlib
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from rayflow.errors import BadInput, Conflict, Unavailable
from rayflow.settings import Settings, load_settings
from rayflow_actors import local_ray
from rayflow_actors.children import Parent, serve

# What would let a task into the database, or act as a user.
_WITHHELD = (
    "RAYFLOW_DATABASE_URL",
    "RAYFLOW_ADMIN_PASSWORD",
    "RAYFLOW_API_TOKEN",
    "RAYFLOW_FERNET_KEY",
    "RAYFLOW_OIDC",
)
_FALSE_STARTS = 3


def main(parent: Parent, on_demand: bool) -> None:
    settings = load_settings()
    for name in _WITHHELD:
        os.environ.pop(name, None)
    with _sole_engine(settings.home), ExitStack() as stack, ThreadPoolExecutor(1) as beside:
        # Starting Ray is mostly waiting, so the database is made ready meanwhile.
        prepared = beside.submit(_prepare, settings)
        stack.enter_context(_joined(settings) if settings.ray_address else _own_ray(settings))
        _supervise(parent, settings, prepared.result(), on_demand)


@contextmanager
def _sole_engine(home: Path) -> Iterator[None]:
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = open(home / "engine.lock", "w")  # noqa: SIM115
    except OSError as error:
        raise BadInput(f"Cannot use {home} as Rayflow's home folder: {error.strerror}") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(f"Another Rayflow is running in {home}.") from None
        yield


def _prepare(settings: Settings) -> str:
    """Make the database and the storage ready, and return the secret for the wire."""
    from rayflow_actors.gateway import Gateway
    from rayflow_storage import leases, pools, schema
    from rayflow_storage.database import Database
    from rayflow_storage.files import Files

    database = Database(settings.database_url.get_secret_value())
    try:
        schema.prepare(database)
        Files(settings.storage_url).check()
        is_served = any(Gateway(database).statuses())
        if is_served and not settings.ray_address:
            raise Conflict("Another Rayflow is scheduling from this database.")
        with database.write() as connection:
            pools.set_slots(connection, settings.pools)
            # On a shared Ray the actors outlive this process, and are taken over as they are.
            return leases.current(connection)[0].secret if is_served else secrets.token_hex(32)
    finally:
        database.close()


@contextmanager
def _own_ray(settings: Settings) -> Iterator[None]:
    # The link leads people to Ray's logs, and the next start to what a killed one left behind.
    link = settings.home / "ray"
    if link.is_symlink() and link.readlink().name.startswith("rayflow-"):
        shutil.rmtree(link.readlink(), ignore_errors=True)
    link.unlink(missing_ok=True)
    link.symlink_to(folder := local_ray.new_folder())
    try:
        with local_ray.local_ray(
            num_cpus=settings.num_cpus, num_gpus=settings.num_gpus, resources=settings.resources, folder=folder
        ):
            yield
    finally:
        link.unlink()
        from rayflow_actors.worker.remains import end_all_remains

        end_all_remains(settings.home / "node")


@contextmanager
def _joined(settings: Settings) -> Iterator[None]:
    installation = hashlib.sha256(settings.database_url.get_secret_value().encode()).hexdigest()[:12]
    try:
        local_ray.connect(str(settings.ray_address), namespace=f"rayflow-{installation}")
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise Unavailable(f"Cannot reach Ray at {settings.ray_address}: {error}") from error
    import ray

    try:
        yield
    finally:
        for name in sorted(ray.util.list_named_actors()):  # The coordinator first, or it would bring the others back.
            ray.kill(ray.get_actor(name))


def _supervise(parent: Parent, settings: Settings, secret: str, on_demand: bool) -> None:
    import ray

    from rayflow_actors import cluster, coordinator

    shared_ray = Path(tempfile.gettempdir(), f"rayflow-node-{os.getuid()}")
    site = cluster.Site(
        secret=secret,
        storage_url=settings.storage_url,
        node_folder=shared_ray if settings.ray_address else settings.home / "node",
        control_node=ray.get_runtime_context().get_node_id(),
        queue_limits={name: q.max_running for name, q in settings.queues.items() if q.max_running is not None},
        is_fixed=not settings.ray_address,
        public_url=settings.public_url,
    )
    crew = coordinator.crew(site, settings, on_demand=on_demand)
    site.node_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    site.control_log.write_text("")
    # For one run, a process just to watch the others would only slow the start.
    watched = crew if on_demand else [coordinator.Member(cluster.Coordinator, cluster.COORDINATOR, site, settings)]
    keeper = coordinator.Keeper(watched)
    starting = coordinator.Keeper(crew)
    if on_demand:
        from rayflow_actors.worker import remote

        starting.look(patience=0)
        remote.warm_up.remote()
    while not starting.look(patience=0.5):
        if parent.wants_stop.is_set():
            return
        _print_news(site.control_log)
        if broken := next((member for member in crew if member.false_starts >= _FALSE_STARTS), None):
            raise Unavailable(f"Cannot start {broken.name}: {broken.last_cause}")
    keeper.look(patience=0)
    parent.ready()
    own_ray = psutil.Process().children()
    while not parent.wants_stop.wait(coordinator.INTERVAL):
        if any(process.status() == psutil.STATUS_ZOMBIE for process in own_ray):
            raise Unavailable("Ray has stopped.")  # The next engine starts a new one, and goes on from the database.
        keeper.look(patience=0)
        _print_news(site.control_log)


def _print_news(log: Path) -> None:
    with suppress(FileNotFoundError), open(log, "r+", errors="replace") as file:
        if news := file.read():
            file.truncate(0)
            print(news, end="", file=sys.stderr, flush=True)


if __name__ == "__main__":
    serve(main)

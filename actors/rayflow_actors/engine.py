"""The engine's process: it starts or joins Ray, starts a crew of control actors, and keeps their coordinator alive."""

import fcntl
import hashlib
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rayflow.errors import BadInput, Conflict, Unavailable
from rayflow.settings import Settings, load_settings
from rayflow_actors import local_ray
from rayflow_actors.children import Parent, serve
from rayflow_actors.withheld import withhold


def main(parent: Parent, on_demand: bool, stays: bool = False) -> None:
    """With `stays`, the control actors and their tasks outlive this process, for the next one to take over."""
    settings = load_settings()
    withhold()
    with _sole_engine(settings.home), ExitStack() as stack, ThreadPoolExecutor(1) as beside:
        # Starting Ray is mostly waiting, so the database is made ready meanwhile.
        prepared = beside.submit(_prepare, settings, on_demand)
        if settings.ray_address:
            join(settings)
        else:
            stack.enter_context(_own_ray(settings))
        from rayflow_actors.leading import lead

        lead(parent, settings, served_by=prepared.result(), on_demand=on_demand, stays=stays)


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


def _prepare(settings: Settings, on_demand: bool) -> str | None:
    """Make the database and the storage ready. If shards are serving it already, return their secret."""
    from rayflow_actors.gateway import Gateway
    from rayflow_storage import leases, pools, schema, sites, tenancy
    from rayflow_storage.database import Database
    from rayflow_storage.files import Files

    database = Database(settings.database_url.get_secret_value())
    try:
        schema.prepare(database)
        (files := Files(settings.storage_url)).check()
        is_served = any(Gateway(database).statuses())
        if is_served and (on_demand or not settings.ray_address):
            raise Conflict("Another Rayflow is scheduling from this database.")
        with database.write() as connection:
            if on_demand:
                sites.require_active(connection)
            pools.set_slots(connection, settings.pools)
            tenancy.announce(files, tenancy.own_id(connection))
            return leases.current(connection)[0].secret if is_served else None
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


def join(settings: Settings) -> None:
    """Connect to the Ray at `ray_address`, in this installation's namespace."""
    from sqlalchemy import make_url

    # Not the user or the password, which change while the installation stays the same.
    url = make_url(settings.database_url.get_secret_value())
    installation = hashlib.sha256(f"{url.host}:{url.port}/{url.database}".encode()).hexdigest()[:12]
    try:
        local_ray.connect(str(settings.ray_address), namespace=f"rayflow-{installation}")
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise Unavailable(f"Cannot reach Ray at {settings.ray_address}: {error}") from error


if __name__ == "__main__":
    serve(main)

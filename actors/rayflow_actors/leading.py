"""What the engine does once it is on Ray: it puts a crew in place, and another whenever the shard count changes."""

import logging
import os
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import ray

from rayflow.errors import BadInput, Conflict, Unavailable
from rayflow.settings import Settings
from rayflow_actors import cluster, coordinator, crews, survey
from rayflow_actors.children import Parent
from rayflow_actors.crews import Crew
from rayflow_actors.worker import remote
from rayflow_storage import orders
from rayflow_storage.database import Database
from rayflow_storage.files import Files

log = logging.getLogger(__name__)

_FALSE_STARTS = 3
_LOOK = 0.25
_TAKEN = "Another Rayflow is scheduling from this database."


def lead(parent: Parent, settings: Settings, *, served_by: str | None, on_demand: bool, stays: bool) -> None:
    if settings.ray_address:
        _refuse_if_unsafe(settings, served_by)
    wishes = _Wishes(settings, on_demand)
    own_ray = psutil.Process().children()

    def goes_on(site: cluster.Site) -> bool:
        _print_news(site.control_log)
        if any(process.status() == psutil.STATUS_ZOMBIE for process in own_ray):
            raise Unavailable("Ray has stopped.")  # The next engine starts a new one, and goes on from the database.
        return not (parent.wants_stop.is_set() or wishes.stop or wishes.shards != site.crew.shards)

    try:
        while not (parent.wants_stop.is_set() or wishes.stop):
            earlier = crews.current()
            site = _site(settings, Crew.after(earlier, wishes.shards))
            members = coordinator.members(site, settings, on_demand=on_demand)
            crews.appoint(site.crew)
            if earlier:
                log.info("Taking over with %d shards. Running tasks go on.", site.crew.shards)
                _dismiss(but=cluster.DISPATCHER)
            is_first_start = site.is_fixed and not earlier
            starting = coordinator.Keeper(members, is_first_start=is_first_start)
            starting.look(patience=0)
            if on_demand:
                remote.warm_up.remote()
            while not starting.look(_LOOK) and goes_on(site):
                if crews.current() != site.crew:
                    break
                if broken := next((member for member in members if member.false_starts >= _FALSE_STARTS), None):
                    raise Unavailable(f"Cannot start {broken.name}: {broken.last_cause}")
            if crews.current() != site.crew:  # Two were started at the same moment.
                raise Conflict(_TAKEN)
            # For one run, a process just to watch the others would only slow the start.
            chief = [coordinator.Member(cluster.Coordinator, cluster.COORDINATOR, site, settings)]
            keeper = starting if on_demand else coordinator.Keeper(chief)
            parent.ready()
            while goes_on(site):
                keeper.look(patience=0 if on_demand else _LOOK)
                parent.wants_stop.wait(_LOOK if on_demand else 0)
    except Exception as error:
        if settings.ray_address and not (stays or isinstance(error, Conflict)):
            _dismiss()
        raise
    if settings.ray_address and (wishes.stop or not stays):
        _dismiss()


class _Wishes:
    """What operators have asked for. It is read beside the engine's loop, which must not wait for the database."""

    def __init__(self, settings: Settings, on_demand: bool) -> None:
        self.shards, self.stop = 1, False
        if not on_demand:
            database = Database(settings.database_url.get_secret_value())
            with database.write() as connection:
                self.shards = orders.begin(connection, settings.shards).shards
            threading.Thread(target=self._follow, args=[database], daemon=True).start()

    def _follow(self, database: Database) -> None:
        while True:
            time.sleep(1)
            with suppress(Unavailable), database.read() as connection:
                if found := orders.read(connection):
                    self.shards, self.stop = found.shards, found.state == "stopping"


def _refuse_if_unsafe(settings: Settings, served_by: str | None) -> None:
    earlier = crews.current()
    if (earlier and earlier.has_engine) or served_by not in (None, earlier and earlier.secret):
        raise Conflict(_TAKEN)
    if Files(settings.storage_url).is_folder:
        for node, fault in survey.faults(settings.storage_url, folders_only=True).items():
            if fault and fault.startswith(survey.NOT_SHARED):
                advice = "Set storage_url to a bucket, or to a folder that every node has mounted."
                raise BadInput(f"Node {node} cannot run tasks: {fault}. {advice}")


def _site(settings: Settings, crew: Crew) -> cluster.Site:
    shared_ray = Path(tempfile.gettempdir(), f"rayflow-node-{os.getuid()}")
    site = cluster.Site(
        crew=crew,
        storage_url=settings.storage_url,
        node_folder=shared_ray if settings.ray_address else settings.home / "node",
        control_node=ray.get_runtime_context().get_node_id(),
        queue_limits={name: q.max_running for name, q in settings.queues.items() if q.max_running is not None},
        is_fixed=not settings.ray_address,
        public_url=settings.public_url,
    )
    site.node_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    site.control_log.write_text("")
    return site


def _dismiss(but: str | None = None) -> None:
    # Twice, since a coordinator or a shard may start another actor until it has gone.
    for _ in range(2):
        for name in sorted(cluster.control_actors()):
            if name.partition("/")[0] != but:
                with suppress(ValueError):
                    ray.kill(ray.get_actor(name))


def _print_news(log: Path) -> None:
    with suppress(FileNotFoundError):
        if log.stat().st_size:
            with open(log, "r+", errors="replace") as file:
                news = file.read()
                file.truncate(0)
            print(news, end="", file=sys.stderr, flush=True)
